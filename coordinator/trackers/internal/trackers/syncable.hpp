#pragma once

#include <initializer_list>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

namespace baton::detail {

/// What `baton sync`, and the messages that suggest it, need of a built-in tracker with options.
class Syncable {
 public:
  virtual ~Syncable() = default;

  /// The words that have `baton sync` feed the same run in the same place. They hold no secret.
  /// From any thread.
  [[nodiscard]] virtual std::vector<std::string> sync_flags() const = 0;

  /// Before `open`: this process is not the job, so its death says nothing about the run.
  virtual void feed_from_outside() {}
};

/// Each flag that has a value, followed by that value.
inline std::vector<std::string> flags_with_values(
    std::initializer_list<std::pair<std::string_view, std::string_view>> flags) {
  std::vector<std::string> words;
  for (const auto& [flag, value] : flags) {
    if (value.empty()) continue;
    words.emplace_back(flag);
    words.emplace_back(value);
  }
  return words;
}

}  // namespace baton::detail
