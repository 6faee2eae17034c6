#pragma once

#include <cstdint>
#include <optional>

#include "data/sample_order.hpp"
#include "data/table.hpp"

// How a table's storage decides its shuffle, and what memory that takes.
namespace baton::detail {

/// Completes `order` with the table's parts and strata. Without a budget, each keeps the strata
/// that it has in `stored`, if that is not null.
void plan_shuffle(SampleOrder& order, const Table& table, std::optional<std::int64_t> budget,
                  const SampleOrder* stored);

/// The decoded blocks that a rank must hold to decode none twice, if it takes at most `own_size`
/// samples of each batch.
std::int64_t bytes_to_hold(const SampleOrder& order, const Table& table,
                           std::optional<std::int64_t> budget, std::int64_t own_size);

}  // namespace baton::detail
