#pragma once

// Who holds a trial. Its owner keeps rewriting a file of its own in the trial's folder. File locks
// play no part, since cluster file systems refuse them, keep them to one host, or hold them long
// after that host has died. Lease writes these files; the functions here only read, on any thread.

#include <chrono>
#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "core/file_system.hpp"

namespace baton::detail {

inline constexpr std::chrono::milliseconds kHeartbeatPeriod{500};
/// An owner on another machine whose file stays the same this long is taken for dead.
inline constexpr std::chrono::milliseconds kLeaseTimeout{7000};

/// A heartbeat that is this old is a dead owner's, whatever the hosts' clocks differ by.
inline constexpr std::chrono::duration<double> kSurelyDead{600};

struct Owner {
  std::string host{};
  std::string machine{};
  int pid = 0;
  std::int64_t process_start = 0;
  int launcher = 0;  ///< Its parent's pid.
  std::string job{};
  double since = 0;
  double heartbeat = 0;
  std::string folder{};  ///< The device and inode of the trial's folder, on its machine.

  static Owner self(const Path& trial_dir);
  /// Nothing if the text is torn or malformed.
  static std::optional<Owner> decode(const std::string& text);
  /// Padded to a fixed length, so that a heartbeat can rewrite it in place even on a full disk.
  [[nodiscard]] std::string encode() const;

  /// "process 123 on node-a (job 77), since 2026-01-02 03:04:05 UTC".
  [[nodiscard]] std::string describe() const;

  enum class Life : std::uint8_t { alive, dead, unknown };
  /// Asks the process table. Unknown if the owner is on another machine or has lost its launcher,
  /// and if `trial_dir` may be a copy of its folder.
  [[nodiscard]] Life life(const Path& trial_dir) const;
};

struct OwnerFile {
  Path path{};
  std::string text{};
};

Path owner_file_path(const Path& trial_dir, const std::string& token);
std::string token_of(const Path& owner_file);
/// An empty file, whose removal asks this owner, and no later one, to save and stop.
Path permit_path(const Path& owner_file);
/// For one that `find_live_owner` has given. Alone here, it writes.
void ask_to_stop(const OwnerFile& owner);
/// Nothing if its owner has left.
std::optional<OwnerFile> read_owner_file(const Path& path);
std::vector<OwnerFile> read_owner_files(const Path& trial_dir);

/// The job that holds a trial now. If the owner is on another machine, this waits for at most
/// kLeaseTimeout to see whether its heartbeat goes on. Unless it `must_beat`, a very recent one
/// will do, though a copy has that too.
std::optional<OwnerFile> find_live_owner(const Path& trial_dir, bool must_beat = false);

}  // namespace baton::detail
