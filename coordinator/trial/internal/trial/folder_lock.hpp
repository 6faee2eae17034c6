#pragma once

#include <cstdint>
#include <mutex>
#include <string>
#include <vector>

#include "core/file_system.hpp"

namespace baton::detail {

/// Lets one holder at a time have a folder, whatever its host has cached. The lock is `.lease/` in
/// it, with one empty file that is named after the holder. Each step is a rename or a removal,
/// which the server decides. Calls throw IoError, and only `is_held` is thread-safe.
class FolderLock {
 public:
  /// No other holder may ever have the same `token`.
  FolderLock(Path folder, std::string token);

  /// False if another has it.
  bool try_take();
  /// Asks the server. It needs no room on the disk.
  bool is_held();
  /// The token of the holder, if this host can see one.
  [[nodiscard]] std::vector<std::string> holders() const;
  /// Takes it from that holder, and from no later one.
  void revoke(const std::string& token) const;

 private:
  [[nodiscard]] std::string entry(std::uint64_t number) const;

  Path folder_;
  Path lock_;
  std::string token_;
  std::mutex mutex_;
  std::uint64_t checks_ = 0;
};

}  // namespace baton::detail
