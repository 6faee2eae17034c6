#pragma once

#include <baton/checkpoint.hpp>
#include <baton/error.hpp>

#include <atomic>
#include <chrono>
#include <future>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "checkpoint/format/state_file.hpp"
#include "checkpoint/snapshot/snapshot.hpp"
#include "checkpoint/snapshot/warm_up.hpp"
#include "checkpoint/storage/store.hpp"
#include "checkpoint/storage/writer_thread.hpp"
#include "session/channel/channel.hpp"
#include "session/controller.hpp"
#include "session/run_context.hpp"
#include "session/save/node_pool.hpp"

namespace baton::detail {

/// Thrown on every rank at once, so the program may catch it and go on.
class SaveFailure : public Error {
 public:
  using Error::Error;
};

/// Takes each rank's share of a checkpoint to the disk. One save is in flight at a time, so memory
/// stays at one copy however slow the disk is. All calls but the getters are collective.
class Saver {
 public:
  /// `controller` is null except on rank 0.
  Saver(Channel& channel, const RunContext& run, Controller* controller);
  Saver(const Saver&) = delete;
  Saver& operator=(const Saver&) = delete;
  ~Saver() { cancelled_ = true; }

  /// These return once the program's memory or files are free. The last save must be settled.
  /// If it `overlaps`, large arrays are free only once the copy that it returns has finished.
  std::shared_ptr<PendingCopy> save(const Summary& summary, const State& state, bool overlaps);
  void save(const Summary& summary, const std::optional<Checkpoint>& directory);

  /// Waits until the save in flight is durable. Throws SaveFailure if it has failed.
  void settle(Call::Kind call);

  /// Whether this rank's part of the save in flight has failed.
  [[nodiscard]] bool has_failed_here() const { return failed_here_; }
  /// Why the last save that was settled failed. Empty if it did not.
  [[nodiscard]] const std::string& last_failure() const { return last_failure_; }

  /// Waits for the pruning that follows a commit. Not collective.
  void drain();

 private:
  struct Offer;
  struct Assignment;

  [[nodiscard]] Offer make_offer(const State& state) const;
  Assignment take_offers(std::vector<Offer>& offers);
  [[noreturn]] void refuse_other_state(const State& state, int rank);
  void check_unjoined_slices();
  std::string relay_rank_files(const std::vector<int>& ranks);
  void begin(const Summary& summary);
  void launch(std::string failure);
  void write(const std::string& failure);
  std::string await_own_part();

  Channel& channel_;
  const RunContext& run_;
  Controller* controller_;
  CheckpointStore store_;

  // The writer thread owns these while a save is in flight.
  Snapshot snapshot_;
  NodePool node_pool_;
  std::shared_ptr<PendingCopy> pending_;
  std::vector<std::vector<std::string>> gathered_;
  FileContents rank_file_;
  FileContents state_file_;
  StateFileWriter rank_file_writer_;
  StateFileWriter state_file_writer_;
  Path staging_;

  std::chrono::steady_clock::time_point began_;
  bool is_in_flight_ = false;
  bool holds_only_copy_ = false;  ///< Of files that the program has reported.
  std::future<void> own_part_;
  std::atomic<bool> failed_here_ = false;
  std::atomic<bool> cancelled_ = false;
  std::string last_failure_;
  WarmUp warm_up_;
  WriterThread writer_;
};

}  // namespace baton::detail
