#include "coordinator/src/supervisor_link.hpp"

#include <fmt/core.h>

#include <array>
#include <charconv>
#include <cstdio>

#include "core/src/process.hpp"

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
    {"stopped", {Kind::ended, Status::preempted, true}},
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
    if (known == event) return fmt::format("{}{}\n", marker(token), word);
  }
  return {};
}

void tell_supervisor(const RunEvent& event) {
  const auto token = environment(kSupervisorVariable);
  if (!token) return;
  static_cast<void>(std::fputs(run_event_line(event, *token).c_str(), stderr));
  static_cast<void>(std::fflush(stderr));
}

std::optional<FoundEvent> find_run_event(std::string_view line, std::string_view token) {
  const std::string start = marker(token);
  const std::size_t position = line.find(start);
  if (position == std::string_view::npos) return std::nullopt;
  for (const auto& [word, event] : kEvents) {
    if (line.substr(position + start.size()).starts_with(word)) return FoundEvent{event, position};
  }
  return std::nullopt;
}

}  // namespace baton::detail
