#pragma once

// Trackers by name. These keep no state, so any thread may call them.

#include <baton/tracker.hpp>

#include <initializer_list>
#include <memory>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "core/file_system.hpp"

namespace baton::detail {

using Trackers = std::vector<std::shared_ptr<Tracker>>;

bool is_built_in_tracker(const std::string& name);

/// For each name, the program's own tracker of that name, or else the built-in one with no options.
/// Throws Refusal for a name that is neither.
Trackers choose_trackers(const std::vector<std::string>& names, const Trackers& own);

/// Throws Refusal for a null tracker, a bad name, or one that two have.
void check_tracker_names(const Trackers& trackers);

/// The command that completes a built-in tracker, ready for a shell.
std::string sync_command(const Path& trial_dir, const Tracker& tracker);

/// One of each, with no options.
Trackers built_in_trackers();

/// What `baton sync`, and the messages that suggest it, need of a built-in tracker. Such a tracker
/// knows which scores it holds, so it is offered all of them after each `open`.
class Syncable {
 public:
  virtual ~Syncable() = default;

  /// The words that have `baton sync` feed the same run in the same place. They hold no secret.
  /// From any thread.
  [[nodiscard]] virtual std::vector<std::string> sync_flags() const = 0;

  /// Before `open`: this process is not the job, so its death says nothing about the run.
  virtual void feed_from_outside() {}

  /// Before `check`, for one with no options: it feeds the run that it fed with these `sync_flags`,
  /// or throws if it cannot reach that from here. It starts no other.
  virtual void feed_as_before(const std::vector<std::string>& /*flags*/, const Path& /*python*/) {}

  /// Another process may feed it from now on, so nothing of this one's may go on doing so.
  virtual void let_go() noexcept {}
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
