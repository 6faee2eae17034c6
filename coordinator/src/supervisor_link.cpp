#include "coordinator/supervisor_link.hpp"

#include <fcntl.h>
#include <fmt/core.h>
#include <unistd.h>

#include <array>
#include <charconv>
#include <cstdio>

#include "core/process.hpp"

namespace baton::detail {
namespace {

using Kind = RunEvent::Kind;

constexpr auto kEvents = std::to_array<std::pair<std::string_view, RunEvent>>({
    {"entered", {Kind::entered}},
    {"saved", {Kind::saved}},
    {"finished", {Kind::ended, Status::finished}},
    {"failed", {Kind::ended, Status::failed}},
    {"refused", {Kind::ended, Status::refused}},
    {"preempted", {Kind::ended, Status::preempted}},
    {"stop-command", {Kind::stop_command}},
});

std::string marker(std::string_view token) { return fmt::format("[baton run {}] ", token); }

}  // namespace

std::optional<Seconds> supervisor_time_left() {
  const std::string text = environment(kDeadlineVariable).value_or("");
  double deadline = 0;
  if (std::from_chars(text.data(), text.data() + text.size(), deadline).ec != std::errc{})
    return std::nullopt;
  return Seconds{deadline - unix_time()};
}

std::string run_event_line(const RunEvent& event, std::string_view token) {
  for (const auto& [word, known] : kEvents) {
    if (known.kind == event.kind && known.status == event.status) {
      return fmt::format("{}{} {}\n", marker(token), word, event.iteration);
    }
  }
  return {};
}

void tell_supervisor(const RunEvent& event) {
  const auto token = environment(kSupervisorVariable);
  if (!token) return;
  const std::string line = run_event_line(event, *token);
  const int file = ::open(environment(kSupervisorFileVariable).value_or("").c_str(),
                          O_WRONLY | O_APPEND | O_CLOEXEC);
  if (file >= 0) {
    const bool is_told = ::write(file, line.data(), line.size()) == std::ssize(line);
    ::close(file);
    if (is_told) return;
  }
  static_cast<void>(std::fputs(line.c_str(), stderr));
  static_cast<void>(std::fflush(stderr));
}

std::optional<FoundEvent> find_run_event(std::string_view line, std::string_view token) {
  const std::string start = marker(token);
  const std::size_t position = line.find(start);
  if (position == std::string_view::npos) return std::nullopt;
  for (const auto& [word, event] : kEvents) {
    const std::string_view rest = line.substr(position + start.size());
    if (!rest.starts_with(word) || rest.size() == word.size()) continue;
    FoundEvent found{event, position};
    std::from_chars(rest.data() + word.size() + 1, rest.data() + rest.size(),
                    found.event.iteration);
    return found;
  }
  return std::nullopt;
}

}  // namespace baton::detail
