#include "coordinator/supervisor_protocol.hpp"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>
#include <array>
#include <filesystem>
#include <fstream>
#include <sstream>

namespace baton::detail {
namespace {

// In the order of RunEvent::Kind.
constexpr auto kEventWords = std::to_array<std::string_view>(
    {"entered", "began", "output", "resumed", "saved", "advanced", "nudged", "recoverable",
     "recovered", "stop-command", "job-stopped", "ended", "exited", "rescuing", "died"});

}  // namespace

std::string Invitation::encode() const {
  return fmt::format("{} {} {} {} {} {}", password, answer, host, network, port,
                     fmt::join(addresses, " "));
}

Invitation Invitation::decode(const std::string& text) {
  Invitation invitation;
  std::istringstream words{text};
  words >> invitation.password >> invitation.answer >> invitation.host >> invitation.network >>
      invitation.port;
  for (std::string address; words >> address;) invitation.addresses.push_back(address);
  return invitation;
}

std::string Invitation::own_network() {
  std::string boot;
  std::ifstream{"/proc/sys/kernel/random/boot_id"} >> boot;
  std::error_code ignored;
  return boot + "/" + std::filesystem::read_symlink("/proc/self/ns/net", ignored).string();
}

std::string Greeting::encode() const {
  return fmt::format("{} {} {} {} {}\n", password, process, task, host, machine);
}

Greeting Greeting::decode(const std::string& line) {
  Greeting greeting;
  std::istringstream words{line};
  words >> greeting.password >> greeting.process >> greeting.task >> greeting.host >> std::ws;
  std::getline(words, greeting.machine);
  return greeting;
}

std::string RunEvent::encode() const {
  return fmt::format("{} {}{}{}\n", kEventWords.at(static_cast<std::size_t>(kind)), number,
                     text.empty() ? "" : " ", text);
}

std::optional<RunEvent> RunEvent::decode(std::string_view line) {
  std::istringstream words{std::string{line}};
  std::string word;
  std::int64_t number = 0;
  words >> word >> number;
  const auto* const found = std::ranges::find(kEventWords, word);
  if (!words || found == kEventWords.end()) return std::nullopt;
  std::string text;
  std::getline(words >> std::ws, text);
  return RunEvent{static_cast<Kind>(found - kEventWords.begin()), number, text};
}

std::string event_marker(std::string_view token) { return fmt::format("[baton run {}] ", token); }

}  // namespace baton::detail
