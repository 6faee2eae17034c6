#include "non_finite_check.hpp"

#include <baton/error.hpp>

#include <fmt/core.h>

#include <algorithm>
#include <cmath>

#include "checkpoint/state/state.hpp"
#include "core/text.hpp"

namespace baton::detail {
namespace {

template <typename T>
std::int64_t count_non_finite(std::span<const std::byte> bytes) {
  const std::span values{reinterpret_cast<const T*>(bytes.data()), bytes.size() / sizeof(T)};
  return std::ranges::count_if(values, [](T value) {
    if constexpr (std::is_floating_point_v<T>) {
      return !std::isfinite(value);
    } else {
      return !std::isfinite(value.to_float());
    }
  });
}

std::map<std::string, std::int64_t> non_finite_by_name(const State& parts) {
  std::map<std::string, std::int64_t> counts;
  for (const auto& [name, entry] : StateAccess::entries(parts)) {
    if (!name.starts_with("model/") || !entry.binding.memory) continue;
    const auto bytes = entry.binding.memory();
    const ElementType type = entry.binding.type;
    if (type == ElementType::float32) counts[name] = count_non_finite<float>(bytes);
    if (type == ElementType::float64) counts[name] = count_non_finite<double>(bytes);
    if (type == ElementType::float16) counts[name] = count_non_finite<Float16>(bytes);
    if (type == ElementType::bfloat16) counts[name] = count_non_finite<BFloat16>(bytes);
  }
  return counts;
}

}  // namespace

NonFiniteCheck::NonFiniteCheck(const State& parts) : allowed_(non_finite_by_name(parts)) {}

void NonFiniteCheck::check(const State& parts, std::int64_t step) const {
  for (const auto& [name, count] : non_finite_by_name(parts)) {
    if (count <= allowed_.at(name)) continue;
    throw Error(
        fmt::format("{} has values that are not finite after step {}. It was not saved, so the "
                    "last checkpoint is the one to resume.",
                    quote(name), step));
  }
}

}  // namespace baton::detail
