#include "run/supervisor.hpp"

#include <baton/error.hpp>

#include <fmt/core.h>
#include <sysexits.h>

#include <csignal>
#include <cstdio>
#include <cstring>
#include <fstream>
#include <utility>

#include "core/process.hpp"
#include "core/terminal.hpp"
#include "program_path.hpp"
#include "run/error_stream.hpp"
#include "run/launcher.hpp"
#include "run/launcher_process.hpp"
#include "run/progress_screen.hpp"
#include "run/restart_policy.hpp"
#include "run/scratch_folder.hpp"
#include "run/signal_queue.hpp"

namespace baton::launch {
namespace {

using namespace std::chrono_literals;
using Clock = std::chrono::steady_clock;

/// How long a job that has not reached `fit` gets to do so after a stop request. It has nothing to
/// save.
constexpr auto kStartUpGrace = 3s;
/// The same, for a program that goes on after `fit` has returned.
constexpr auto kWindDownGrace = 10s;
/// How long a launcher gets to take its ranks down.
constexpr auto kLauncherGrace = 5s;

void write_error_text(std::string_view text) {
  static_cast<void>(std::fwrite(text.data(), 1, text.size(), stderr));
}

std::string describe_failure(int code) {
  const char* name = code > 128 && code < 160 ? ::sigabbrev_np(code - 128) : nullptr;
  return name != nullptr ? fmt::format("the job was killed by SIG{}", name)
                         : fmt::format("the job failed with exit code {}", code);
}

class Supervisor {
 public:
  Supervisor(const RunOptions& options, const std::vector<std::string>& program)
      : options_(options),
        program_(program),
        variables_(rank_environment(options)),
        launcher_(Launcher::find(options)) {
    if (options.ranks == 0 && launcher_.kind != Launcher::Kind::srun) {
      throw Refusal("-n must give the number of ranks, as in: baton run -n 4 -- ./train");
    }
    if (options.hosts.empty() && options.host_file.empty()) find_program(program[0], "the program");
    variables_[detail::kSupervisorVariable] = token_;
    erase_bar_ = share_terminal(options, variables_);
  }

  int run() {
    RestartPolicy policy{options_.max_restarts};
    while (true) {
      const auto [code, news] = launch_once();
      // A job that starts over each time saves, but gets no further.
      const bool went_further = news.saved && news.saved != std::exchange(last_saved_, news.saved);
      if (const auto final_code = settled_exit_code(code, news)) return *final_code;

      const RestartPolicy::Decision decision = policy.after_failure(went_further);
      if (!decision.delay) {
        detail::say(detail::Style::bad, fmt::format("{}. Giving up, since {}.",
                                                    describe_failure(code), decision.why_not));
        return 1;
      }
      detail::say(
          detail::Style::warning,
          fmt::format(
              "{}. Restart {}{}.", describe_failure(code), policy.restarts(),
              *decision.delay > 0s ? fmt::format(" in {:g} s", decision.delay->count()) : ""));
      const auto until = Clock::now() + *decision.delay;
      do {
        take_signals(-1, Clock::now() < until ? 50ms : 0ms);
      } while (!requested_at_ && Clock::now() < until);
      if (requested_at_) return stop_code();
    }
  }

 private:
  struct Outcome {
    int code = 0;
    News news{};
  };

  void show(const std::string& text) const {
    if (!text.empty()) write_error_text(std::string{erase_bar_} + text);
  }

  [[nodiscard]] int stop_code() const {
    return last_saved_ ? EX_TEMPFAIL : options_.unsaved_exit_code;
  }

  /// Nothing for a failure that a restart may cure. Rank 0's word counts for more than the
  /// launcher's, which may be that of a rank that it killed on the way out.
  [[nodiscard]] std::optional<int> settled_exit_code(int code, const News& news) const {
    if (code == 0 && !killed_) return 0;
    if (news.has_stop_command)
      return news.ending && news.ending->status == Status::failed ? 1 : options_.stopped_exit_code;
    if (news.ending && news.ending->status == Status::preempted) return stop_code();
    if (code == 2 || (news.ending && news.ending->status == Status::refused)) return 2;
    if (code == EX_TEMPFAIL) return stop_code();
    if (!requested_at_) return std::nullopt;
    if (news.ending && news.ending->status == Status::failed) return 1;
    detail::say(detail::Style::warning,
                news.ending ? "stopped the program after its last fit. Run it again to go on."
                            : "stopped without a new checkpoint. Run it again to go on.");
    return stop_code();
  }

  Outcome launch_once() {
    const ScratchFolder scratch;
    std::ifstream events;
    if (!scratch.path().empty()) {
      const std::string& path = variables_[detail::kSupervisorFileVariable] =
          scratch.path() / "events";
      std::ofstream{path}.close();
      events.open(path);
    }
    LauncherProcess process{
        launch_command(launcher_, options_, variables_, scratch.path(), program_)};
    ErrorStream errors{token_};
    const auto read_events = [&] {
      for (std::string line; std::getline(events, line);) errors.take_event(line);
      events.clear();
    };
    std::optional<int> code;
    while (!code) {
      const bool is_busy = errors.holds_text() || requested_at_;
      take_signals(process.error_pipe(), is_busy ? 50ms : 10s);
      const std::string bytes = process.read_errors();
      read_events();
      show(bytes.empty() ? errors.flush() : errors.feed(bytes));
      if (requested_at_) press_for_stop(process, errors.news());
      code = process.exit_code();
    }
    read_events();
    // A process that is left behind may write for ever, so only what the pipe can hold is read.
    for (int i = 0; i < 16; ++i) show(errors.feed(process.read_errors()));
    show(errors.flush());
    write_error_text(erase_bar_);  // A rank that was killed could not.
    return {*code, errors.news()};
  }

  void take_signals(int descriptor, std::chrono::milliseconds timeout) {
    for (const int number : signals_.wait(descriptor, timeout)) {
      if (number == SIGCHLD || number == SIGPIPE) continue;
      if (!requested_at_) {
        requested_at_ = Clock::now();
        if (number != SIGQUIT) {
          write_error_text(erase_bar_);
          detail::say(detail::Style::bold,
                      fmt::format("SIG{}: saving and stopping{}", ::sigabbrev_np(number),
                                  number == SIGINT ? ". Ctrl-\\ quits at once." : ""));
        }
      }
      must_quit_ = must_quit_ || number == SIGQUIT;
      is_urgent_ = is_urgent_ || (number != SIGUSR1 && number != SIGUSR2);
    }
  }

  /// mpirun gives ranks 2 s to live after SIGTERM, but forwards the user signals with no deadline.
  /// They are sent again and again, since ranks ignore them outside `fit`.
  void press_for_stop(const LauncherProcess& process, const News& news) {
    const auto now = Clock::now();
    const bool is_in_fit = news.fits > 0 && !news.ending;
    if (is_in_fit) outside_fit_since_.reset();
    if (!is_in_fit && !outside_fit_since_) outside_fit_since_ = now;
    const bool is_overdue = !is_in_fit && now - outside_fit_since_.value_or(now) >
                                              (news.ending ? kWindDownGrace : kStartUpGrace);
    if (killed_) {
      if (now - *killed_ > kLauncherGrace) process.signal(SIGKILL);
    } else if (must_quit_ || (is_urgent_ && is_overdue)) {
      process.signal(SIGTERM);
      killed_ = now;
    } else if (now >= next_signal_ && !news.ending) {
      // Hydra forwards only the first of the two.
      process.signal(is_urgent_ && launcher_.kind != Launcher::Kind::hydra ? SIGUSR2 : SIGUSR1);
      next_signal_ = now + (is_in_fit ? 2s : 100ms);
    }
  }

  SignalQueue signals_;
  const RunOptions& options_;
  const std::vector<std::string>& program_;
  Variables variables_;
  Launcher launcher_;
  std::string token_ = detail::random_token().substr(0, 12);
  std::string_view erase_bar_;

  std::optional<Clock::time_point> requested_at_;
  bool is_urgent_ = false;  ///< The stop_timeout runs.
  bool must_quit_ = false;
  std::optional<News::Progress> last_saved_;
  std::optional<Clock::time_point> outside_fit_since_;
  Clock::time_point next_signal_;
  std::optional<Clock::time_point> killed_;
};

}  // namespace

int supervise(const RunOptions& options, const std::vector<std::string>& program) {
  if (program.empty())
    throw Refusal("no program was given. Put it after --, as in: baton run -n 4 -- ./train");
  return Supervisor{options, program}.run();
}

}  // namespace baton::launch
