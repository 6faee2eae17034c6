#pragma once

// What `baton run` and the ranks say to each other. Each rank connects over TCP, and the two prove
// themselves with secrets from the rank's environment. Orders then come down as single bytes, and
// events go up as lines. A rank that cannot connect writes its events to standard error, which
// every launcher carries. So `baton run` need not see the storage.

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

namespace baton::detail {

// `baton run` sets these variables, whose names all start with the first.

/// A token that marks the events on standard error.
inline constexpr const char* kSupervisorVariable = "BATON_SUPERVISOR";
/// An Invitation.
inline constexpr const char* kInvitationVariable = "BATON_SUPERVISOR_SECRET";
/// The id of the process that the launcher has started, which may be a script around the rank.
inline constexpr const char* kTaskVariable = "BATON_SUPERVISOR_RANK";
/// After a restart, `KEY:0` for the folders of an unfinished trial, or `KEY:1` if it had saved.
inline constexpr const char* kTrialsVariable = "BATON_SUPERVISOR_TRIALS";
/// The JSON of a Provenance, with the command that the user gave. `baton submit` sets it too.
inline constexpr const char* kCommandVariable = "BATON_SUPERVISOR_COMMAND";
/// Set for a standby, which gets that list with its order to go.
inline constexpr const char* kStandbyVariable = "BATON_SUPERVISOR_STANDBY";

/// Set by `baton run --time-limit`, in seconds since 1970, so that it holds across restarts.
inline constexpr const char* kDeadlineVariable = "BATON_DEADLINE";

struct Invitation {
  std::string password{};  ///< That the rank gives.
  std::string answer{};    ///< That the supervisor gives.
  std::string host{};
  std::string network = own_network();
  std::uint16_t port = 0;
  std::vector<std::string> addresses{};

  [[nodiscard]] std::string encode() const;
  static Invitation decode(const std::string& text);
  /// Equal for processes that share their addresses and ports, whatever their host names are.
  static std::string own_network();
};

/// A rank's first line. Its second is empty, and says that it has had the answer in time.
struct Greeting {
  std::string password{};
  int process = 0;
  int task = 0;
  std::string host{};
  std::string machine{};

  [[nodiscard]] std::string encode() const;
  static Greeting decode(const std::string& line);
};

enum class RankOrder : char {
  stop = 's',
  terminate = 't',
  pause = 'p',
  resume = 'r',
  rescue = 'x',  ///< Another rank has died: rescue what you can, and exit.
  go = 'g',      ///< For a standby. A line follows, as for kTrialsVariable.
};

/// All but the last three come from rank 0.
struct RunEvent {
  enum class Kind : std::uint8_t {
    entered,       ///< `fit` catches signals on this number of ranks.
    began,         ///< In the folder with this key: the storage, and then the trial.
    output,        ///< Copy it to the file that `text` names, if that can be done.
    resumed,       ///< From a checkpoint of that trial.
    saved,         ///< The attempt's first checkpoint is durable.
    advanced,      ///< So is the first that got the run further, with this iteration.
    nudged,        ///< So is one that may have: only a few reports tell.
    recoverable,   ///< It has made a recovery point this far into the run.
    recovered,     ///< It has started from one.
    stop_command,  ///< Someone has run `baton stop`.
    job_stopped,   ///< The `fit` that is ending was stopped with the whole job.
    ended,         ///< With this Status.
    exited,        ///< The rank is leaving with this code.
    rescuing,      ///< It has had the order to.
    died,          ///< From its keeper: it has left `fit` by force, with this code.
  };

  Kind kind{};
  std::int64_t number = 0;
  std::string text{};  ///< With no newline.

  /// A line.
  [[nodiscard]] std::string encode() const;
  static std::optional<RunEvent> decode(std::string_view line);
};

/// What precedes an event on standard error.
std::string event_marker(std::string_view token);

}  // namespace baton::detail
