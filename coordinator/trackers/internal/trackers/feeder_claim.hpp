#pragma once

#include <chrono>
#include <cstdint>
#include <optional>
#include <string>
#include <thread>

#include "core/file_system.hpp"

namespace baton::detail {

/// Makes an empty file, unless the name is taken. The server decides that, so afterwards this
/// client has no stale idea of the name. Throws IoError.
bool create_if_absent(const Path& path);

/// The right to feed one tracker, which one process has at a time. For one thread at a time.
///
/// It is no file lock, which a server can hold long after its client has died. Nor does it look for
/// names, which a client caches. One file stays for good, and its holder rewrites it in place as a
/// heartbeat. To claim it, a process first makes a second file with an exclusive create, which the
/// server decides, and removes that again at once.
class FeederClaim {
 public:
  enum class Outcome : std::uint8_t {
    taken,
    held_elsewhere,
    in_doubt,  ///< Its holder may have died. Trying again for some seconds will tell.
  };

  explicit FeederClaim(Path file);
  FeederClaim(const FeederClaim&) = delete;
  FeederClaim& operator=(const FeederClaim&) = delete;
  ~FeederClaim() { release(); }

  /// Does not wait. The file's folder must exist. Throws IoError.
  [[nodiscard]] Outcome try_take();
  /// False too once another has taken over, while this process was frozen. Throws IoError.
  [[nodiscard]] bool is_held() const;
  void release() noexcept;

 private:
  using Clock = std::chrono::steady_clock;

  Outcome judge(const std::string& text);
  void rewrite_if_held(const std::string& text) const noexcept;

  Path file_;
  std::string holder_;  ///< How the file starts while it is this object's.
  std::optional<Clock::time_point> blocked_since_;
  std::string seen_;
  Clock::time_point seen_since_{};
  std::jthread heartbeat_;
};

}  // namespace baton::detail
