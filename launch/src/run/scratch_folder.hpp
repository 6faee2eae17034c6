#pragma once

#include <filesystem>

namespace baton::launch {

/// A private folder in shared memory for MPI's own files, which a killed mpirun would leave behind.
/// It goes when this does. So do those of this user's `baton run`s that were themselves killed.
class ScratchFolder {
 public:
  ScratchFolder();
  ScratchFolder(const ScratchFolder&) = delete;
  ScratchFolder& operator=(const ScratchFolder&) = delete;
  ~ScratchFolder();

  /// Empty if the host has no place for one.
  [[nodiscard]] const std::filesystem::path& path() const { return path_; }

 private:
  std::filesystem::path path_;
};

}  // namespace baton::launch
