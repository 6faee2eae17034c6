#pragma once

#include <cstddef>
#include <cstdint>
#include <map>
#include <vector>

#include "data/permutation.hpp"
#include "data/sample_order.hpp"
#include "data/table.hpp"
#include "interleaving.hpp"

namespace baton::detail {

/// Finds the samples of any batch in an order. For one thread at a time.
class Sampler {
 public:
  /// `table` is the one that `order` was planned for.
  Sampler(SampleOrder order, const Table& table);

  [[nodiscard]] std::vector<std::int64_t> indices(std::int64_t step, BatchPart part);

 private:
  /// The dataset, or a part of a mixture.
  struct Source {
    std::int64_t first_row;
    std::int64_t size;
    std::uint64_t seed;
    std::int64_t strata;
    std::vector<std::int64_t> block_ends;
    std::map<std::int64_t, StratifiedPermutation> recent{};  ///< By epoch.
  };

  struct Pick {
    std::size_t source;
    std::int64_t epoch;
    std::int64_t place;
    double key = 0;  ///< Where in its batch it belongs.
  };

  [[nodiscard]] std::vector<Pick> picks(std::int64_t step, BatchPart part) const;
  /// Puts a whole batch in an order that gives a rank the same few strata at every step, on any
  /// number of ranks. It then decodes only their blocks.
  void group_by_stratum(std::vector<Pick>& batch) const;
  std::int64_t stratified_row(const Pick& pick);

  SampleOrder order_;
  Interleaving interleaving_;
  std::vector<Source> sources_;
};

}  // namespace baton::detail
