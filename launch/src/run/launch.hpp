#pragma once

#include <chrono>
#include <optional>
#include <string>
#include <vector>

#include "run/console.hpp"
#include "run/error_stream.hpp"
#include "run/launcher_process.hpp"
#include "run/output_copy.hpp"
#include "run/rank_channel.hpp"
#include "run/scratch_folder.hpp"

namespace baton::launch {

/// One start of the job, from the launcher's start until it and all that it has left are gone.
class Launch {
 public:
  /// What all launches have in common.
  struct Job {
    Launcher launcher;
    RunOptions options;
    std::vector<std::string> program;
    Variables variables;  ///< For the ranks, with the token that marks events.
  };

  /// A standby waits at the start of `fit`. Until it is released it adds nothing to the news, and
  /// its output waits in the pipes.
  Launch(const Job& job, bool is_standby, Console& console, News& news);

  /// For a standby. It is readable when `keep_waiting` has work.
  [[nodiscard]] int descriptor() const { return channel_.descriptor(); }
  /// Admits its ranks. False if it has ended, and then its errors have been shown.
  bool keep_waiting();
  void release();
  /// Ends one that is not needed.
  void dismiss();

  /// Carries the output, the news and any stop for a while: at most until the `other` descriptor is
  /// readable, or for `patience`. Returns the exit code once the ranks have ended.
  std::optional<int> advance(int other, std::chrono::milliseconds patience);
  /// Follows that, and waits for the launcher. The next launch may be released before.
  void finish();

  [[nodiscard]] Hosts hosts() const { return channel_.hosts(); }
  /// Whether it was ended by force, because of a signal.
  [[nodiscard]] bool was_cut_short() const { return was_cut_short_; }

 private:
  using Clock = std::chrono::steady_clock;

  void carry_output();
  void show_errors(const std::string& text);
  void drain();
  void suspend();
  void press_for_stop(const Console::Request& request);
  void end_once_ranks_have();
  /// The exit code, once a rank has been lost and the others have had time for their rescue.
  std::optional<int> see_to_loss();
  void end_launcher();

  Launcher::Kind kind_;
  ScratchFolder scratch_;
  RankChannel channel_;
  Console& console_;
  News& news_;
  ErrorStream errors_;
  OutputCopy copy_;
  std::string copy_file_;
  LauncherProcess process_;

  std::optional<Clock::time_point> outside_fit_since_;
  Clock::time_point next_signal_;
  Clock::time_point last_error_;
  std::optional<Clock::time_point> resumed_;
  std::optional<Clock::time_point> ranks_gone_since_;
  std::optional<int> ranks_code_;  ///< If the launcher had to be ended after the ranks.
  std::optional<Clock::time_point> lost_rank_at_;
  std::optional<Clock::time_point> killed_;
  bool was_cut_short_ = false;
};

}  // namespace baton::launch
