#pragma once

// The commands that work on a run's folder. None starts MPI. Each returns its exit code, and throws
// Refusal for a path that is not what it takes.

#include <baton/checkpoint_config.hpp>

#include <optional>
#include <string>

namespace baton::launch {

struct StatusOptions {
  std::string path{};
  bool json = false;
  /// For an experiment. Unset, they are what its trials rank their checkpoints by.
  std::string sort{};
  std::optional<Order> order{};
};

struct StopOptions {
  std::string path{};
  bool wait = false;
  std::string timeout{};  ///< A duration. It implies `wait`.
};

int show_status(const StatusOptions& options);
int show_checkpoints(const std::string& path);
int show_contents(const std::string& path);
int verify(const std::string& path);
int stop(const StopOptions& options);
/// `checkpoint` is an iteration, or a checkpoint's name.
int rewind(const std::string& path, const std::string& checkpoint);

}  // namespace baton::launch
