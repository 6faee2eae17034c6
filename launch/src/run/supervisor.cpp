#include "run/supervisor.hpp"

#include <baton/error.hpp>

#include <fmt/core.h>
#include <sysexits.h>

#include <algorithm>
#include <csignal>
#include <memory>
#include <utility>

#include "core/process.hpp"
#include "core/text.hpp"
#include "program_path.hpp"
#include "recorded_command.hpp"
#include "run/console.hpp"
#include "run/hosts.hpp"
#include "run/launch.hpp"
#include "run/launcher.hpp"
#include "run/progress_screen.hpp"
#include "run/restart_policy.hpp"

namespace baton::launch {
namespace {

using namespace std::chrono_literals;

std::string describe_failure(int code) {
  const std::string_view name = signal_name(code - 128);
  return name.empty() ? fmt::format("the job failed with exit code {}", code)
                      : fmt::format("the job was killed by {}", name);
}

class Supervisor {
 public:
  Supervisor(const RunOptions& options, const std::vector<std::string>& program, Console& console)
      : job_{.launcher{},
             .options = options,
             .program = program,
             .variables = rank_environment(options)},
        console_(console) {
    job_.launcher = Launcher::find(options);
    if (options.ranks == 0 && job_.launcher.kind != Launcher::Kind::srun) {
      throw Refusal("-n must give the number of ranks, as in: baton run -n 4 -- ./train");
    }
    if (options.ranks > 0 && options.min_ranks > options.ranks) {
      throw Refusal(fmt::format("--min-ranks is {}, but the job has only {} ranks",
                                options.min_ranks, options.ranks));
    }
    if (options.min_ranks > 0) parse_hosts(options.hosts);
    if (options.hosts.empty() && options.host_file.empty()) find_program(program[0], "the program");
    job_.variables[detail::kSupervisorVariable] = detail::random_token().substr(0, 12);
    job_.variables[detail::kCommandVariable] = recorded_command();
    console_.set_erase_bar(share_terminal(options, job_.variables));
  }
  Supervisor(const Supervisor&) = delete;
  Supervisor& operator=(const Supervisor&) = delete;
  ~Supervisor() { dismiss_standby(); }

  int run() {
    RestartPolicy policy{job_.options.max_restarts};
    auto launch = std::make_unique<Launch>(job_, false, console_, news_);
    while (true) {
      const int code = follow(*launch);
      // Where all is clear, the standby does not wait for the old launcher to go.
      const bool hands_over = standby_ && news_.death_code && !is_final(code);
      if (!hands_over) launch->finish();
      if (const auto final_code = settled_exit_code(code)) return *final_code;

      const bool has_shrunk = leave_lost_hosts(launch->hosts());
      const RestartPolicy::Decision decision = policy.after_failure(went_further() || has_shrunk);
      const bool is_released = hands_over && decision.delay == 0s && release_standby();
      if (hands_over) launch->finish();
      launch.reset();
      if (!decision.delay) {
        console_.say(detail::Style::bad, fmt::format("{}. Giving up, since {}.",
                                                     describe_failure(code), decision.why_not));
        return 1;
      }
      console_.say(
          detail::Style::warning,
          fmt::format(
              "{}. Restart {}{}.", describe_failure(code), policy.restarts(),
              *decision.delay > 0s ? fmt::format(" in {:g} s", decision.delay->count()) : ""));
      if (!is_released) {
        pause(*decision.delay);
        if (console_.request()) return stop_code();
      }
      launch = is_released || release_standby()
                   ? std::move(standby_)
                   : std::make_unique<Launch>(job_, false, console_, news_);
      news_.begin_launch();
    }
  }

 private:
  using Clock = std::chrono::steady_clock;

  /// Returns its exit code. Meanwhile it starts a standby, once that no longer slows the restore.
  int follow(Launch& launch) {
    constexpr auto kHeadStart = 1s;
    bool wants_standby = job_.options.standby;
    auto began = Clock::now();
    while (true) {
      const auto code =
          launch.advance(standby_ ? standby_->descriptor() : -1, wants_standby ? 100ms : 10s);
      if (code) return *code == 0 && launch.was_cut_short() ? 128 + SIGTERM : *code;
      if (news_.folders.empty()) began = Clock::now();
      if (wants_standby && Clock::now() - began > kHeadStart && !console_.request()) {
        standby_ = std::make_unique<Launch>(job_, true, console_, news_);
        wants_standby = false;
      }
      check_standby();
    }
  }

  void check_standby() {
    if (!standby_ || standby_->keep_waiting()) return;
    dismiss_standby();
    if (!console_.request())
      console_.say(detail::Style::warning, "the standby has ended. The job goes on without one.");
  }

  bool release_standby() {
    check_standby();
    if (standby_) standby_->release();
    return standby_ != nullptr;
  }

  void dismiss_standby() {
    if (standby_) standby_->dismiss();
    standby_.reset();
  }

  /// Returns whether the job has fewer ranks from now on.
  bool leave_lost_hosts(const Hosts& seen) {
    if (news_.fits > 0) seen_hosts_ = seen;
    // A host whose ranks have all said how they ended is still there.
    if (job_.options.min_ranks == 0 || news_.death_code || news_.ending) return false;
    const Hosts hosts = placement_of(job_.options, seen_hosts_);
    if (hosts.size() < 2) return false;
    const Hosts left = reachable_hosts(job_.launcher, job_.options, hosts);
    if (left.size() == hosts.size()) return false;

    dismiss_standby();
    std::vector<std::string> lost;
    for (const HostSlots& one : hosts) {
      if (std::ranges::count(left, one.host, &HostSlots::host) == 0) lost.push_back(one.host);
    }
    const RunOptions smaller = confined_to(left, job_.launcher, job_.options);
    const bool is_enough = smaller.ranks >= smaller.min_ranks;
    console_.say(
        detail::Style::warning,
        fmt::format("cannot reach {}, which leaves {} rank{}{}.", detail::quote_list(lost),
                    smaller.ranks, smaller.ranks == 1 ? "" : "s",
                    is_enough ? ". Going on with those"
                              : fmt::format(", but --min-ranks is {}", smaller.min_ranks)));
    if (is_enough) job_.options = smaller;
    return is_enough;
  }

  bool went_further() {
    constexpr int kMostDoubtful = 10;
    // A job that starts over each time saves, but gets no further.
    const bool has_saved_more =
        news_.progress && news_.progress != std::exchange(last_progress_, news_.progress);
    if (!has_saved_more && !news_.has_new_point) return false;
    // Nor does one that fails by itself after the same few reports. It only looks as if it might.
    const bool is_sure = has_saved_more && news_.is_progress_sure;
    if (is_sure) doubtful_ = 0;
    return is_sure || !news_.ending || ++doubtful_ <= kMostDoubtful;
  }

  void pause(Seconds delay) {
    const auto until = Clock::now() + delay;
    do {
      if (console_.wait({}, Clock::now() < until ? 50ms : 0ms))
        static_cast<void>(std::raise(SIGSTOP));
      check_standby();
    } while (!console_.request() && Clock::now() < until);
  }

  [[nodiscard]] int stop_code() const {
    return news_.has_saved ? EX_TEMPFAIL : job_.options.unsaved_exit_code;
  }

  [[nodiscard]] bool is_final(int code) const {
    return code == 2 || code == EX_TEMPFAIL || news_.has_stop_command || news_.ending ||
           console_.request();
  }

  /// Nothing for a failure that a restart may cure. Rank 0's word counts for more than the
  /// launcher's, which may be that of a rank that it killed on the way out.
  std::optional<int> settled_exit_code(int code) {
    // A script around the program easily loses its exit code.
    if (code == 0 && !news_.is_job_stopped) return 0;
    if (news_.has_stop_command)
      return news_.ending == Status::failed ? 1 : job_.options.stopped_exit_code;
    if (news_.ending == Status::preempted) return stop_code();
    if (code == 2 || news_.ending == Status::refused) return 2;
    if (code == EX_TEMPFAIL) return stop_code();
    if (!console_.request()) return std::nullopt;
    if (news_.ending == Status::failed) return 1;
    console_.say(detail::Style::warning,
                 news_.ending ? "stopped the program after its last fit. Run it again to go on."
                              : "stopped without a new checkpoint. Run it again to go on.");
    return stop_code();
  }

  Launch::Job job_;
  Console& console_;
  News news_;
  std::unique_ptr<Launch> standby_;
  Hosts seen_hosts_;
  std::optional<News::Progress> last_progress_;
  int doubtful_ = 0;
};

}  // namespace

int supervise(const RunOptions& options, const std::vector<std::string>& program) {
  if (program.empty())
    throw Refusal("no program was given. Put it after --, as in: baton run -n 4 -- ./train");
  Console console;
  int code = 0;
  try {
    code = Supervisor{options, program, console}.run();
  } catch (const Error&) {
    console.flush();
    throw;
  }
  console.flush();
  return code;
}

}  // namespace baton::launch
