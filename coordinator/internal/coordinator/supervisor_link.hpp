#pragma once

// Rank 0 tells `baton run` how the run goes, in lines. They go to a file of `baton run`'s if that
// is on the same host, and otherwise to standard error, which every launcher carries from any host.
// So `baton run` need not see the storage.

#include <baton/checkpoint_config.hpp>
#include <baton/result.hpp>

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>

namespace baton::detail {

/// Set by `baton run`, to a token that marks those lines.
inline constexpr const char* kSupervisorVariable = "BATON_SUPERVISOR";
/// Set by `baton run`, to that file.
inline constexpr const char* kSupervisorFileVariable = "BATON_SUPERVISOR_FILE";
/// Set by `baton run --time-limit`, in seconds since 1970, so that it holds across restarts.
inline constexpr const char* kDeadlineVariable = "BATON_DEADLINE";

/// Until that deadline, if there is one.
std::optional<Seconds> supervisor_time_left();

struct RunEvent {
  enum class Kind : std::uint8_t {
    entered,       ///< `fit` catches signals on every rank.
    saved,         ///< The attempt's first checkpoint is durable.
    stop_command,  ///< Someone has run `baton stop`.
    ended,
  };

  Kind kind{};
  Status status{};
  std::int64_t iteration = 0;
};

std::string run_event_line(const RunEvent& event, std::string_view token);

/// Does nothing unless `baton run` started the program. From any thread.
void tell_supervisor(const RunEvent& event);

struct FoundEvent {
  RunEvent event{};
  std::size_t position = 0;
};

std::optional<FoundEvent> find_run_event(std::string_view line, std::string_view token);

}  // namespace baton::detail
