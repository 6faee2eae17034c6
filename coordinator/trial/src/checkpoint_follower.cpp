#include "trial/checkpoint_follower.hpp"

#include <fmt/core.h>

#include <algorithm>

#include "checkpoint/storage/store.hpp"
#include "core/address.hpp"
#include "core/files.hpp"
#include "core/shell.hpp"
#include "core/text.hpp"
#include "follower_record.hpp"
#include "trial/bucket_lease.hpp"
#include "trial/lease.hpp"
#include "trial/trial_view.hpp"

namespace baton::detail {

struct CheckpointFollower::Impl {
  Impl(const TrialView& view, const std::string& name)
      : trial(view.folder),
        folder(trial / kFollowersFolder / name),
        catalog(trial, view.record.id) {}

  void take_lease() {
    if (is_address(folder)) {
      bucket_lease.emplace(folder, nullptr);
      return;
    }
    make_directories(folder);
    lease.emplace(folder);
  }

  void write_record() {
    if (lease) lease->check();
    if (bucket_lease) bucket_lease->log().check();
    record.write(folder);
  }

  /// Null if there is none. What it gives is still on the disk.
  std::shared_ptr<const StoredCheckpoint> oldest_unfinished(int attempt) {
    // A later attempt may have saved another checkpoint under a name that is cached.
    if (std::exchange(last_attempt, attempt) != attempt)
      catalog = CheckpointCatalog{trial, record.trial_id};
    file_system().refresh(catalog.store().folder());
    const auto oldest = [this]() -> std::shared_ptr<const StoredCheckpoint> {
      for (const auto& [iteration, checkpoint] : catalog.cached()) {
        if (save_point_of(checkpoint->summary()) > record.done) return checkpoint;
      }
      return nullptr;
    };
    // Listing them all for each one would take time that grows with their square.
    if (auto known = oldest(); known && catalog.exists(known->summary().iteration)) return known;
    catalog.refresh();
    return oldest();
  }

  /// If not, the job may have begun to prune it before it saw the record.
  [[nodiscard]] bool was_held(std::int64_t iteration) const {
    file_system().refresh(catalog.store().folder());
    const Iterations now = catalog.list();
    return now.contains(iteration) &&
           std::distance(now.find(iteration), now.end()) <= record.backlog;
  }

  Path trial;
  Path folder;
  CheckpointCatalog catalog;
  std::optional<Lease> lease;
  std::optional<BucketLease> bucket_lease;
  FollowerRecord record;
  int last_attempt = 0;
  bool is_handed_out = false;
};

bool awaits_first_job(const Path& trial) {
  file_system().refresh(trial);
  file_system().refresh(trial / kRunFile);
  if (path_exists(trial / kRunFile)) return false;
  const auto is_hidden = [](const std::string& name) { return name.starts_with('.'); };
  return file_system().status(trial).type != FileType::regular &&
         (std::ranges::all_of(list_if_present(trial), is_hidden) || find_live_owner(trial));
}

CheckpointFollower::CheckpointFollower(const Path& trial, const std::string& name,
                                       std::int64_t backlog) {
  if (name.empty() || name.size() > 100 || name.starts_with('.') || !is_made_of(name, "-_.")) {
    throw Refusal(fmt::format(
        R"({} cannot name a follower. Use up to 100 letters, digits, "-", "_" and ".".)",
        quote(name)));
  }
  if (backlog < 1) throw Refusal(fmt::format("backlog is {}. Give 1 or more.", backlog));
  impl_ = std::make_unique<Impl>(view_trial(trial), name);
  try {
    impl_->take_lease();
  } catch (const Refusal&) {
    const auto file = find_live_owner(impl_->folder);
    if (!file) throw;
    throw Refusal(fmt::format(
        "{} is followed under the name {} by {}. Give this follower another name.", trial.string(),
        quote(name), Owner::decode(file->text).value_or(Owner{}).describe()));
  }
  impl_->record = FollowerRecord::read(impl_->folder, impl_->catalog.trial_id());
  impl_->record.backlog = backlog;
  impl_->record.in_hand = {};
  impl_->write_record();
}

CheckpointFollower::~CheckpointFollower() = default;

CheckpointFollower::News CheckpointFollower::next() {
  FollowerRecord& record = impl_->record;
  if (std::exchange(impl_->is_handed_out, false)) {
    record.done = record.in_hand;
    impl_->write_record();
  }
  // First, so that a run that has ended can have saved nothing that the listing lacks.
  const TrialView view = view_trial(impl_->trial);
  if (view.record.id != record.trial_id)
    throw Refusal(fmt::format("{} has been replaced by another trial while it was followed.",
                              impl_->trial.string()));
  const AttemptRecord& last = view.record.attempts.back();
  const auto checkpoint = impl_->oldest_unfinished(last.number);
  if (!checkpoint) return view.owner ? News{} : News{.status = last.status};

  const SavePoint point = save_point_of(checkpoint->summary());
  if (record.in_hand != point) {
    record.in_hand = point;
    impl_->write_record();
    if (view.owner && !impl_->was_held(point.iteration)) return {};
  }
  News news;
  try {
    // Opened anew, since scores may have been added since it was listed.
    news.checkpoint = Checkpoint::open(checkpoint->folder());
  } catch (const Error&) {
    file_system().refresh(impl_->catalog.store().folder());
    if (impl_->catalog.list().contains(point.iteration)) throw;
    return {};
  }
  for (const SavePoint skipped : read_skipped(impl_->folder)) {
    if (record.done < skipped && skipped < point) news.skipped.push_back(skipped.iteration);
  }
  impl_->is_handed_out = true;
  return news;
}

}  // namespace baton::detail
