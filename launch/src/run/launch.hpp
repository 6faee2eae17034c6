#pragma once

#include <chrono>
#include <optional>
#include <string>

#include "run/console.hpp"
#include "run/error_stream.hpp"
#include "run/launcher_process.hpp"
#include "run/rank_channel.hpp"

namespace baton::launch {

/// One start of the job, from the launcher's start until it and all that it has left are gone.
class Launch {
 public:
  /// `command` must give the ranks the channel's invitation, and the `token` that marks events.
  Launch(const Command& command, Launcher::Kind kind, std::string_view token, RankChannel& channel,
         Console& console, News& news);

  /// Carries the output, the news and any stop until the job has ended. Returns its exit code.
  int run();
  /// Whether it was ended by force, because of a signal.
  [[nodiscard]] bool was_cut_short() const { return was_cut_short_; }

 private:
  using Clock = std::chrono::steady_clock;

  void carry_output();
  void suspend();
  void press_for_stop(const Console::Request& request);
  void end_once_ranks_have();
  void end_launcher();

  Launcher::Kind kind_;
  RankChannel& channel_;
  Console& console_;
  News& news_;
  ErrorStream errors_;
  LauncherProcess process_;

  std::optional<Clock::time_point> outside_fit_since_;
  Clock::time_point next_signal_;
  Clock::time_point last_error_;
  std::optional<Clock::time_point> resumed_;
  std::optional<Clock::time_point> ranks_gone_since_;
  std::optional<int> ranks_code_;  ///< If the launcher had to be ended after the ranks.
  std::optional<Clock::time_point> killed_;
  bool was_cut_short_ = false;
};

}  // namespace baton::launch
