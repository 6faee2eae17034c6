#include "params.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <set>

#include "core/json.hpp"
#include "core/text.hpp"

namespace baton::detail {
namespace {

/// Compared as they are stored, NaN equals NaN; and 1 equals 1.0.
std::string stored_form(const Metrics& params, const std::string& key) {
  if (!params.contains(key)) return "not set";
  std::string text = to_json_text(params.at(key));
  if (text.ends_with(".0")) text.resize(text.size() - 2);
  return text;
}

}  // namespace

std::vector<std::string> changed_params(const Metrics& before, const Metrics& now,
                                        const std::vector<std::string>& may_change) {
  std::set<std::string> keys;
  for (const auto& entry : before) keys.insert(entry.key);
  for (const auto& entry : now) keys.insert(entry.key);

  // Through JSON, since that is where `before` comes from, and it replaces bytes that are not
  // UTF-8.
  const Metrics stored_now = stored_metrics(now);
  std::vector<std::string> changes;
  for (const std::string& key : keys) {
    const auto covers = [&](const std::string& free) {
      return key == free || key.starts_with(free + "/");
    };
    const std::string was = stored_form(before, key);
    const std::string is = stored_form(stored_now, key);
    if (was != is && std::ranges::none_of(may_change, covers)) {
      changes.push_back(fmt::format("{} was {} and is now {}", quote(key), was, is));
    }
  }
  return changes;
}

}  // namespace baton::detail
