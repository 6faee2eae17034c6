#include "run/supervisor.hpp"

#include <baton/error.hpp>

#include <fmt/core.h>
#include <sysexits.h>

#include <csignal>
#include <utility>

#include "core/process.hpp"
#include "program_path.hpp"
#include "run/console.hpp"
#include "run/launch.hpp"
#include "run/launcher.hpp"
#include "run/progress_screen.hpp"
#include "run/restart_policy.hpp"
#include "run/scratch_folder.hpp"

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
      : options_(options),
        program_(program),
        console_(console),
        variables_(rank_environment(options)),
        launcher_(Launcher::find(options)) {
    if (options.ranks == 0 && launcher_.kind != Launcher::Kind::srun) {
      throw Refusal("-n must give the number of ranks, as in: baton run -n 4 -- ./train");
    }
    if (options.hosts.empty() && options.host_file.empty()) find_program(program[0], "the program");
    variables_[detail::kSupervisorVariable] = token_;
    console_.set_erase_bar(share_terminal(options, variables_));
  }

  int run() {
    RestartPolicy policy{options_.max_restarts};
    while (true) {
      const int code = launch_once();
      if (const auto final_code = settled_exit_code(code)) return *final_code;

      const RestartPolicy::Decision decision = policy.after_failure(went_further());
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
      pause(*decision.delay);
      if (console_.request()) return stop_code();
    }
  }

 private:
  int launch_once() {
    const ScratchFolder scratch;
    RankChannel channel{launcher_.is_one_host};
    variables_[detail::kInvitationVariable] = channel.invitation();
    variables_[detail::kTrialsVariable] = news_.list_unfinished();
    news_.begin_launch();
    Launch launch{launch_command(launcher_, options_, variables_, scratch.path(), program_),
                  launcher_.kind,
                  token_,
                  channel,
                  console_,
                  news_};
    const int code = launch.run();
    return code == 0 && launch.was_cut_short() ? 128 + SIGTERM : code;
  }

  bool went_further() {
    constexpr int kMostDoubtful = 10;
    // A job that starts over each time saves, but gets no further.
    if (!news_.progress || news_.progress == std::exchange(last_progress_, news_.progress))
      return false;
    // Nor does one that fails by itself after the same few reports. It only looks as if it might.
    if (news_.is_progress_sure) doubtful_ = 0;
    return news_.is_progress_sure || !news_.ending || ++doubtful_ <= kMostDoubtful;
  }

  void pause(Seconds delay) {
    using Clock = std::chrono::steady_clock;
    const auto until = Clock::now() + delay;
    do {
      if (console_.wait({}, Clock::now() < until ? 50ms : 0ms))
        static_cast<void>(std::raise(SIGSTOP));
    } while (!console_.request() && Clock::now() < until);
  }

  [[nodiscard]] int stop_code() const {
    return news_.has_saved ? EX_TEMPFAIL : options_.unsaved_exit_code;
  }

  /// Nothing for a failure that a restart may cure. Rank 0's word counts for more than the
  /// launcher's, which may be that of a rank that it killed on the way out.
  std::optional<int> settled_exit_code(int code) {
    // A script around the program easily loses its exit code.
    if (code == 0 && !news_.is_job_stopped) return 0;
    if (news_.has_stop_command)
      return news_.ending == Status::failed ? 1 : options_.stopped_exit_code;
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

  const RunOptions& options_;
  const std::vector<std::string>& program_;
  Console& console_;
  Variables variables_;
  Launcher launcher_;
  std::string token_ = detail::random_token().substr(0, 12);
  News news_;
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
