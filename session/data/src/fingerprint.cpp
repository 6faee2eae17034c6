#include <baton/error.hpp>

#include <fmt/core.h>

#include <algorithm>

#include "core/checksum.hpp"
#include "core/text.hpp"
#include "data/table.hpp"

namespace baton::detail {

Metrics fingerprint_of(const Table& table) {
  // These decide which rows stored fingerprints cover, so they must never change.
  constexpr std::size_t kMostColumns = 16;
  constexpr std::int64_t kMostRows = 32;
  constexpr std::size_t kMostBytes = std::size_t{4} << 20;
  Metrics sums;
  for (std::size_t i = 0; i < std::min(table.columns().size(), kMostColumns); ++i) {
    const Column& column = table.columns()[i];
    if (column.type == ElementType::long_double || !is_utf8(column.name)) continue;
    const auto fitting =
        static_cast<std::int64_t>(kMostBytes / std::max<std::size_t>(column.sample_bytes(), 1));
    const std::int64_t count =
        std::min(table.size(), std::clamp<std::int64_t>(fitting, 2, kMostRows));
    Checksummer sum;
    std::vector<std::byte> sample(column.sample_bytes());
    try {
      for (std::int64_t k = 0; k < count; ++k) {
        const std::int64_t last = table.size() - 1;
        const std::int64_t gaps = std::max<std::int64_t>(count - 1, 1);
        const std::int64_t row = (last / gaps * k) + (last % gaps * k / gaps);
        table.read(i, {&row, 1}, sample);
        sum.add(sample);
      }
    } catch (const Error&) {
      continue;
    }
    sums.set(fmt::format("{}:{}", column.name, to_string(column.type)),
             fmt::format("{:016x}", sum.finish()));
  }
  return sums;
}

std::string differing_column(const Metrics& a, const Metrics& b) {
  for (const auto& [key, sum] : a) {
    if (b.contains(key) && b.at(key) != sum) return key.substr(0, key.rfind(':'));
  }
  return {};
}

}  // namespace baton::detail
