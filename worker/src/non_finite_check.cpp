#include "non_finite_check.hpp"

#include <baton/error.hpp>

#include <fmt/core.h>

#include <algorithm>
#include <cmath>

#include "checkpoint/state/state.hpp"
#include "core/text.hpp"

namespace baton::detail {
namespace {

std::map<std::string, std::int64_t> non_finite_by_name(const State& parts) {
  std::map<std::string, std::int64_t> counts;
  for (const auto& [name, entry] : StateAccess::entries(parts)) {
    if (!name.starts_with("model/") || !entry.binding.memory) continue;
    counts[name] = count_non_finite(entry.binding.type, entry.binding.memory());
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
