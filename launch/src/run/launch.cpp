#include "run/launch.hpp"

#include <csignal>

namespace baton::launch {
namespace {

using namespace std::chrono_literals;
using detail::RankOrder;

/// How long a job that has not reached `fit` gets to do so after a stop request. It has nothing to
/// save.
constexpr auto kStartUpGrace = 3s;
/// The same, for a program that goes on after `fit` has returned.
constexpr auto kWindDownGrace = 10s;
/// How long a launcher gets to take its ranks down.
constexpr auto kLauncherGrace = 5s;
/// How long the ranks' children may outlive them, as a `tee` needs to.
constexpr auto kOrphanGrace = 2s;
/// How long the survivors of a lost rank get to answer, and then for their rescue.
constexpr auto kAnswerGrace = 1s;
constexpr auto kRescueGrace = 60s;

Command command_for(const Launch::Job& job, bool is_standby, const RankChannel& channel,
                    const ScratchFolder& scratch, const News& news) {
  Variables variables = job.variables;
  variables[detail::kInvitationVariable] = channel.invitation();
  variables[detail::kTrialsVariable] = news.list_unfinished();
  if (is_standby) variables[detail::kStandbyVariable] = "1";
  Command command =
      launch_command(job.launcher, job.options, variables, scratch.path(), job.program);
  command.has_input = !is_standby;  // It would take what is meant for the running job.
  return command;
}

}  // namespace

Launch::Launch(const Job& job, bool is_standby, Console& console, News& news)
    : kind_(job.launcher.kind),
      channel_(job.launcher.is_one_host),
      console_(console),
      news_(news),
      errors_(job.variables.at(detail::kSupervisorVariable), news),
      process_(command_for(job, is_standby, channel_, scratch_, news)) {}

bool Launch::keep_waiting() {
  News unheard;
  channel_.serve(unheard);
  if (!process_.exit_code() && !channel_.has_lost_rank()) return true;
  ErrorStream errors{"", unheard};
  console_.show_errors(errors.feed(process_.errors().read()));
  return false;
}

void Launch::release() { channel_.send(RankOrder::go, news_.list_unfinished() + "\n"); }

void Launch::dismiss() {
  end_launcher();
  while (!process_.exit_code() && Clock::now() - killed_.value_or(Clock::now()) < kLauncherGrace) {
    process_.output().read();
    process_.errors().read();
    console_.wait({}, 10ms);
  }
}

std::optional<int> Launch::advance(int other, std::chrono::milliseconds patience) {
  const bool is_held_back = console_.asks_to_wait() && !lost_rank_at_;
  const bool is_busy = is_held_back || errors_.holds_text() || console_.request() || resumed_ ||
                       lost_rank_at_ || (news_.fits > 0 && !channel_.is_connected());
  std::vector<int> descriptors{channel_.descriptor(), other};
  if (!is_held_back)
    descriptors.insert(descriptors.end(),
                       {process_.output().descriptor(), process_.errors().descriptor()});
  if (console_.wait(descriptors, is_busy ? 50ms : patience)) suspend();
  // The order is repeated, for a rank that had it just before it suspended itself.
  if (resumed_ && Clock::now() - *resumed_ > 500ms) {
    channel_.send(RankOrder::resume);
    resumed_.reset();
  }
  const std::optional<int> code = process_.exit_code();
  channel_.serve(news_);
  if (!is_held_back) carry_output();
  if (const auto& request = console_.request()) press_for_stop(*request);
  end_once_ranks_have();
  if (killed_ && Clock::now() - *killed_ > kLauncherGrace) process_.signal(SIGKILL);
  if (code) drain();

  const bool has_lost_rank =
      news_.death_code ||
      (news_.is_in_fit() && (channel_.has_lost_rank() || (code && channel_.is_connected())));
  if (!killed_ && (lost_rank_at_ || has_lost_rank)) return see_to_loss();
  return code && ranks_code_ ? ranks_code_ : code;
}

std::optional<int> Launch::see_to_loss() {
  if (!lost_rank_at_) {
    channel_.send(RankOrder::rescue);
    lost_rank_at_ = Clock::now();
  }
  const std::optional<int> code = news_.death_code ? news_.death_code : process_.exit_code();
  const bool may_have_survivors = channel_.is_connected() || !channel_.has_had_ranks();
  const auto waited = Clock::now() - *lost_rank_at_;
  if ((channel_.is_any_rescuing() && waited < kRescueGrace) ||
      ((may_have_survivors || !code) && waited < kAnswerGrace)) {
    return std::nullopt;
  }
  end_launcher();
  return code.value_or(0) == 0 ? 1 : *code;
}

void Launch::finish() {
  while (!process_.exit_code()) {
    console_.wait({process_.output().descriptor(), process_.errors().descriptor()}, 50ms);
    carry_output();
    if (Clock::now() - killed_.value_or(Clock::now()) > kLauncherGrace) process_.signal(SIGKILL);
  }
  drain();
  show_errors(errors_.flush());
  console_.erase_bar();  // A rank that was killed could not.
}

void Launch::drain() {
  // A process that is left behind may write for ever, so only what the pipes can hold is read.
  for (int i = 0; i < 16; ++i) {
    channel_.serve(news_);
    carry_output();
  }
}

void Launch::carry_output() {
  if (!news_.output_file.empty()) copy_file_ = std::exchange(news_.output_file, {});
  const std::string output = process_.output().read();
  console_.show_output(output);
  copy_.add(OutputCopy::Stream::output, output, copy_file_);
  const std::string bytes = process_.errors().read();
  if (!bytes.empty()) {
    last_error_ = Clock::now();
    show_errors(errors_.feed(bytes));
  } else if (Clock::now() - last_error_ >= 50ms) {
    show_errors(errors_.flush());
  }
}

void Launch::show_errors(const std::string& text) {
  console_.show_errors(text);
  copy_.add(OutputCopy::Stream::errors, text, copy_file_);
}

void Launch::suspend() {
  channel_.send(RankOrder::pause);
  static_cast<void>(std::raise(SIGSTOP));
  channel_.send(RankOrder::resume);
  resumed_ = Clock::now();
  outside_fit_since_.reset();
}

void Launch::press_for_stop(const Console::Request& request) {
  channel_.send(request.is_urgent ? RankOrder::terminate : RankOrder::stop);
  const auto now = Clock::now();
  const bool is_in_fit = news_.is_in_fit();
  if (is_in_fit) outside_fit_since_.reset();
  if (!is_in_fit && !outside_fit_since_) outside_fit_since_ = now;
  const bool is_overdue =
      now - outside_fit_since_.value_or(now) > (news_.ending ? kWindDownGrace : kStartUpGrace);
  if (killed_) return;
  if (request.must_quit || (request.is_urgent && is_overdue)) {
    was_cut_short_ = true;
    end_launcher();
  } else if (!channel_.has_had_ranks() && now >= next_signal_ && !news_.ending) {
    // A firewall or a container may keep the ranks from the channel. Launchers forward these two
    // with no deadline, but Hydra only the first. Ranks ignore them outside `fit`.
    process_.signal(request.is_urgent && kind_ != Launcher::Kind::hydra ? SIGUSR2 : SIGUSR1);
    next_signal_ = now + (is_in_fit ? 2s : 100ms);
  }
}

void Launch::end_once_ranks_have() {
  const std::optional<int> code = channel_.exit_code(news_.world_size);
  if (!code || lost_rank_at_ || console_.asks_to_wait()) {
    ranks_gone_since_.reset();
    return;
  }
  if (!ranks_gone_since_) ranks_gone_since_ = Clock::now();
  const auto waited = Clock::now() - *ranks_gone_since_;
  if (waited > kOrphanGrace) process_.kill_orphans();
  if (!killed_ && waited > kOrphanGrace + kLauncherGrace) {  // It waits for one on another host.
    ranks_code_ = code;
    end_launcher();
  }
}

void Launch::end_launcher() {
  process_.signal(SIGTERM);
  killed_ = Clock::now();
}

}  // namespace baton::launch
