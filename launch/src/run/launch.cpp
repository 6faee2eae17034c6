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

}  // namespace

Launch::Launch(const Command& command, Launcher::Kind kind, std::string_view token,
               RankChannel& channel, Console& console, News& news)
    : kind_(kind),
      channel_(channel),
      console_(console),
      news_(news),
      errors_(token, news),
      process_(command) {}

int Launch::run() {
  std::optional<int> code;
  while (!code) {
    const bool is_held_back = console_.asks_to_wait();
    const bool is_busy = is_held_back || errors_.holds_text() || console_.request() || resumed_ ||
                         (news_.fits > 0 && !channel_.is_connected());
    std::vector<int> descriptors{channel_.descriptor()};
    if (!is_held_back)
      descriptors.insert(descriptors.end(),
                         {process_.output().descriptor(), process_.errors().descriptor()});
    if (console_.wait(descriptors, is_busy ? 50ms : 10s)) suspend();
    // The order is repeated, for a rank that had it just before it suspended itself.
    if (resumed_ && Clock::now() - *resumed_ > 500ms) {
      channel_.send(RankOrder::resume);
      resumed_.reset();
    }
    channel_.serve(news_);
    if (!is_held_back) carry_output();
    if (const auto& request = console_.request()) press_for_stop(*request);
    end_once_ranks_have();
    if (killed_ && Clock::now() - *killed_ > kLauncherGrace) process_.signal(SIGKILL);
    code = process_.exit_code();
  }
  // A process that is left behind may write for ever, so only what the pipes can hold is read.
  for (int i = 0; i < 16; ++i) {
    channel_.serve(news_);
    carry_output();
  }
  console_.show_errors(errors_.flush());
  console_.erase_bar();  // A rank that was killed could not.
  return ranks_code_.value_or(*code);
}

void Launch::carry_output() {
  console_.show_output(process_.output().read());
  const std::string bytes = process_.errors().read();
  if (!bytes.empty()) {
    last_error_ = Clock::now();
    console_.show_errors(errors_.feed(bytes));
  } else if (Clock::now() - last_error_ >= 50ms) {
    console_.show_errors(errors_.flush());
  }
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
  const bool is_in_fit = news_.fits > 0 && !news_.ending;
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
  if (!code || console_.asks_to_wait()) {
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
