#pragma once

// A rank's end of the channel to `baton run`. It lasts as long as the process, and has a thread of
// its own that obeys orders. Without a supervisor these do nothing. Any thread may call them.

#include <baton/checkpoint_config.hpp>

#include <cstdint>
#include <filesystem>
#include <optional>

#include "coordinator/supervisor_protocol.hpp"
#include "core/subprocess.hpp"

namespace baton::detail {

/// Returns whether `baton run` has started the program. The first call connects, and gives up after
/// 5 s unless the supervisor is only suspended.
bool connect_to_supervisor();

/// In the first `fit` of a standby, waits for the order to go and returns true. If that can never
/// come, it ends the process.
bool wait_as_standby();

/// While it lives, the rank's keeper hides the rank's death from the launcher, which would kill the
/// other ranks in the middle of their rescue.
class KeeperAlert {
 public:
  KeeperAlert();
  KeeperAlert(const KeeperAlert&) = delete;
  KeeperAlert& operator=(const KeeperAlert&) = delete;
  ~KeeperAlert();

 private:
  Descriptor pipe_;
};

void tell_supervisor(const RunEvent& event);

/// Until the deadline of `baton run --time-limit`, if there is one.
std::optional<Seconds> supervisor_time_left();

std::int64_t key_of_folder(const std::filesystem::path& folder);
/// If the job has been restarted in this trial or storage: whether it had a checkpoint.
std::optional<bool> folder_before_restart(const std::filesystem::path& folder);

/// Kills this process and all that descend from it, for a program that cannot end by itself.
[[noreturn]] void abandon_rank(int exit_code);

}  // namespace baton::detail
