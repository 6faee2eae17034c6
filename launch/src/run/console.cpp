#include "run/console.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <csignal>
#include <map>

namespace baton::launch {

using namespace std::chrono_literals;

std::string_view signal_name(int number) {
  static const std::map<int, std::string_view> names{
      {SIGHUP, "SIGHUP"},   {SIGINT, "SIGINT"},   {SIGQUIT, "SIGQUIT"}, {SIGILL, "SIGILL"},
      {SIGTRAP, "SIGTRAP"}, {SIGABRT, "SIGABRT"}, {SIGBUS, "SIGBUS"},   {SIGFPE, "SIGFPE"},
      {SIGKILL, "SIGKILL"}, {SIGUSR1, "SIGUSR1"}, {SIGSEGV, "SIGSEGV"}, {SIGUSR2, "SIGUSR2"},
      {SIGPIPE, "SIGPIPE"}, {SIGALRM, "SIGALRM"}, {SIGTERM, "SIGTERM"}, {SIGXCPU, "SIGXCPU"},
      {SIGXFSZ, "SIGXFSZ"}};
  const auto found = names.find(number);
  return found != names.end() ? found->second : "";
}

void Console::show_errors(std::string_view text) {
  if (!text.empty()) errors_.add(fmt::format("{}{}", erase_bar_, text));
}

void Console::say(detail::Style style, std::string_view message) {
  show_errors(
      fmt::format("{} {}\n", detail::styled(stderr, style, "baton:"), detail::printable(message)));
}

bool Console::asks_to_wait() const {
  return !request_ && (output_.asks_to_wait(5s) || errors_.asks_to_wait(5s));
}

void Console::flush() {
  const auto start = std::chrono::steady_clock::now();
  for (auto pause = 0ms;; pause = std::min(pause + 1ms, 50ms)) {
    // After a signal, someone is waiting for this process to end.
    const auto patience = request_ ? 1s : 10s;
    if (output_.is_done(patience) && errors_.is_done(patience)) return;
    if (request_ && std::chrono::steady_clock::now() - start > 10s) return;
    wait({}, pause);
  }
}

bool Console::wait(const std::vector<int>& descriptors, std::chrono::milliseconds timeout) {
  bool is_suspended = false;
  for (const int number : signals_.wait(descriptors, timeout)) {
    is_suspended = is_suspended || number == SIGTSTP;
    if (number == SIGCHLD || number == SIGPIPE || number == SIGTSTP) continue;
    if (!request_ && number != SIGQUIT) {
      say(detail::Style::bold, fmt::format("{}: saving and stopping{}", signal_name(number),
                                           number == SIGINT ? ". Ctrl-\\ quits at once." : ""));
    }
    const Request before = request_.value_or(Request{});
    request_ = {before.is_urgent || (number != SIGUSR1 && number != SIGUSR2),
                before.must_quit || number == SIGQUIT};
  }
  return is_suspended;
}

}  // namespace baton::launch
