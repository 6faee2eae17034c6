#include <baton/error.hpp>

#include <fmt/core.h>

#include <algorithm>

#include "core/checksum.hpp"
#include "core/text.hpp"
#include "data/table.hpp"

namespace baton::detail {

namespace {

// These decide which rows stored fingerprints cover, so they must never change.
constexpr std::size_t kMostFingerprintedColumns = 16;
constexpr std::int64_t kMostFingerprintedRows = 32;
constexpr std::size_t kMostFingerprintedBytes = std::size_t{4} << 20;

std::uint64_t checksum_of_rows(const Table& table, std::size_t column) {
  const auto fitting = static_cast<std::int64_t>(
      kMostFingerprintedBytes / std::max<std::size_t>(table.columns()[column].sample_bytes(), 1));
  const std::int64_t count =
      std::min(table.size(), std::clamp<std::int64_t>(fitting, 2, kMostFingerprintedRows));
  const std::int64_t last = table.size() - 1;
  const std::int64_t gaps = std::max<std::int64_t>(count - 1, 1);
  Checksummer sum;
  for (std::int64_t k = 0; k < count; ++k) {
    const std::int64_t row = (last / gaps * k) + (last % gaps * k / gaps);
    sum.add(table.read(column, {&row, 1}).bytes);
  }
  return sum.finish();
}

}  // namespace

Metrics fingerprint_of(const Table& table) {
  Metrics sums;
  for (const MixedTable& part : table.mixture()) {
    for (const auto& [key, sum] : fingerprint_of(*part.table)) sums.set(part.name + "/" + key, sum);
  }
  if (!table.mixture().empty()) return sums;
  for (std::size_t i = 0; i < std::min(table.columns().size(), kMostFingerprintedColumns); ++i) {
    const Column& column = table.columns()[i];
    if (column.type == ElementType::long_double || !is_utf8(column.name)) continue;
    try {
      const std::optional<std::uint64_t> digest = table.digest(i);
      sums.set(fmt::format("{}:{}", column.name, to_string(column.type)),
               fmt::format("{:016x}", digest ? *digest : checksum_of_rows(table, i)));
    } catch (const Error&) {
      continue;
    }
  }
  return sums;
}

std::string differing_column(const Metrics& a, const Metrics& b, std::string_view part) {
  for (const auto& [key, sum] : a) {
    if (is_within(key, part) && b.contains(key) && b.at(key) != sum)
      return key.substr(0, key.rfind(':'));
  }
  return {};
}

}  // namespace baton::detail
