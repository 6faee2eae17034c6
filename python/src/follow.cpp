// What is behind baton.follow and Checkpoint.add_metrics.

#include <fmt/core.h>

#include "bindings.hpp"
#include "checkpoint/storage/stored_checkpoint.hpp"
#include "trackers/tracking.hpp"
#include "trial/checkpoint_follower.hpp"
#include "trial/idle_trial.hpp"
#include "trial/scores.hpp"

namespace baton::python {
namespace {

Checkpoint with_added_metrics(const Checkpoint& checkpoint, nb::handle mapping) {
  const Metrics metrics = to_metrics(mapping);
  const detail::StoredCheckpoint* const stored = detail::CheckpointAccess::stored(checkpoint);
  if (stored == nullptr) throw Refusal("cannot add metrics to a folder that has not been reported");
  for (const auto& [key, value] : metrics) {
    if (std::holds_alternative<Reduced>(value))
      throw Refusal(
          fmt::format("add_metrics combines no ranks, so give \"{}\" as a plain number", key));
  }
  if (metrics.empty()) return checkpoint;
  return without_gil(
      [&] { return detail::CheckpointAccess::wrap(detail::add_metrics(*stored, metrics)); });
}

/// `python` feeds the trackers that need an SDK.
void end_following(const std::filesystem::path& trial, const std::filesystem::path& python) {
  detail::prune_after_follower(trial);
  detail::send_scores(trial, python);
}

}  // namespace

void bind_follow(nb::module_& module) {
  using Follower = detail::CheckpointFollower;
  nb::class_<Follower::News>(module, "FollowerNews")
      .def_ro("checkpoint", &Follower::News::checkpoint, nb::rv_policy::copy)
      .def_ro("skipped", &Follower::News::skipped)
      .def_prop_ro("status", [](const Follower::News& news) { return to_string(news.status); });
  nb::class_<Follower>(module, "Follower")
      .def(nb::init<const std::filesystem::path&, const std::string&, std::int64_t>(), WithoutGil{})
      .def("next", &Follower::next, WithoutGil{});
  module.def("awaits_first_job", &detail::awaits_first_job, WithoutGil{});
  module.def("end_following", &end_following, WithoutGil{});
  module.def("add_metrics", &with_added_metrics);
}

}  // namespace baton::python
