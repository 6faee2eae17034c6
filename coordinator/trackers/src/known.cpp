#include "trackers/known.hpp"

#include <baton/trackers.hpp>

#include <fmt/core.h>

#include <algorithm>
#include <array>
#include <set>

#include "core/shell.hpp"
#include "core/text.hpp"

namespace baton::detail {
namespace {

struct BuiltInTracker {
  std::string_view name;
  std::shared_ptr<Tracker> (*make)();
};

constexpr auto kBuiltInTrackers = std::to_array<BuiltInTracker>({
    {"tensorboard", [] { return trackers::tensorboard(); }},
    {"mlflow", [] { return trackers::mlflow(); }},
    {"wandb", [] { return trackers::wandb(); }},
    {"comet", [] { return trackers::comet(); }},
});

std::shared_ptr<Tracker> tracker_named(const std::string& name, const Trackers& own) {
  std::set<std::string> names;
  for (const auto& tracker : own) {
    if (tracker->name() == name) return tracker;
    names.insert(tracker->name());
  }
  for (const auto& [known, make] : kBuiltInTrackers) {
    if (known == lower_case(name)) {
      return known == name ? make() : tracker_named(std::string{known}, own);
    }
    names.emplace(known);
  }
  throw Refusal(fmt::format("trackers: {} is not \"none\" or one of {}", quote(name),
                            quote_list({names.begin(), names.end()})));
}

}  // namespace

bool is_built_in_tracker(const std::string& name) {
  return std::ranges::count(kBuiltInTrackers, name, &BuiltInTracker::name) > 0;
}

Trackers built_in_trackers() {
  Trackers all;
  for (const BuiltInTracker& one : kBuiltInTrackers) all.push_back(one.make());
  return all;
}

Trackers choose_trackers(const std::vector<std::string>& names, const Trackers& own) {
  Trackers chosen;
  for (const std::string& name : names) chosen.push_back(tracker_named(name, own));
  return chosen;
}

void check_tracker_names(const Trackers& trackers) {
  constexpr std::size_t kLongest = 64;
  std::set<std::string> names;
  for (const auto& tracker : trackers) {
    if (!tracker) throw Refusal("trackers has a null pointer");
    const std::string name = tracker->name();
    if (name.empty() || name.size() > kLongest || !is_made_of(name, "-_")) {
      throw Refusal(fmt::format(R"(the tracker name {} is not 1 to {} letters, digits, "-" or "_")",
                                quote(name), kLongest));
    }
    if (!names.insert(name).second) {
      throw Refusal(
          fmt::format("trackers has two named {}, which would share one cursor", quote(name)));
    }
  }
}

std::string sync_command(const Path& trial_dir, const Tracker& tracker) {
  std::string command =
      fmt::format("baton sync {} --to {}", shell_word(trial_dir.string()), tracker.name());
  if (const auto* syncable = dynamic_cast<const Syncable*>(&tracker)) {
    for (const std::string& word : syncable->sync_flags()) command += " " + shell_word(word);
  }
  return command;
}

}  // namespace baton::detail
