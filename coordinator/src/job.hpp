#pragma once

#include <baton/result.hpp>
#include <baton/run_config.hpp>

#include <functional>
#include <memory>

#include "coordinator.hpp"
#include "coordinator/settings/settings.hpp"
#include "coordinator/supervisor_link.hpp"
#include "data/shards.hpp"
#include "session/channel/channel.hpp"
#include "session/resume.hpp"
#include "session/run_context.hpp"
#include "trackers/tracking.hpp"
#include "trial/mirror.hpp"
#include "trial/trial.hpp"

namespace baton::detail {

/// One call of `fit` on one rank, and the owner of all that lasts as long. All ranks take the same
/// steps in the same order, and whatever can refuse the run comes before the first step that
/// changes the trial.
class Job {
 public:
  /// Collective.
  explicit Job(const RunConfig& config);
  Job(const Job&) = delete;
  Job& operator=(const Job&) = delete;
  ~Job() { set_log_file({}); }

  /// Collective.
  Result run(const std::function<void()>& train);

 private:
  static Status status_of(const Ending& ending);
  void agree_on_settings();
  [[nodiscard]] Ending set_up_failure() const;
  Result conclude();
  void close_mirror(Result& result);

  // In job_datasets.cpp.
  void open_datasets();
  void resume_datasets(const Summary& start, const Path& checkpoint);
  void check_contents();

  // In job_trial.cpp.
  void open_trial();
  void find_start();
  /// Null if there is none.
  std::shared_ptr<const StoredCheckpoint> find_recovery_point();
  [[nodiscard]] std::shared_ptr<NodeFolder> node_folder(const std::string& trial_id) const;
  void begin_attempt();
  int begin_on_root();

  const RunConfig& config_;
  Coordinator::Clock::time_point began_ = Coordinator::Clock::now();
  Attempt attempt_;
  KeeperAlert keeper_alert_;
  Channel channel_;
  RunContext context_;
  Path recovery_root_;
  std::unique_ptr<Shards> shards_;
  std::unique_ptr<ReadableCheckpoint> readable_;

  // On rank 0 only.
  Settings settings_;
  std::unique_ptr<Mirror> mirror_;  ///< Null unless the trial is in a bucket.
  std::optional<bucket::LongWait> long_wait_;
  std::unique_ptr<Trial> trial_;
  std::unique_ptr<Coordinator> coordinator_;
  std::unique_ptr<Tracking> tracking_;
};

}  // namespace baton::detail
