#pragma once

#include <baton/checkpoint_config.hpp>

#include <optional>
#include <string>

namespace baton::launch {

/// Decides whether a failed job is tried again, and when.
class RestartPolicy {
 public:
  /// Restarts in a row that save nothing, after which the job is taken to be broken.
  static constexpr int kMostFruitless = 3;

  struct Decision {
    std::optional<Seconds> delay{};  ///< Nothing to give up.
    std::string why_not{};
  };

  explicit RestartPolicy(std::optional<int> max_restarts) : max_restarts_(max_restarts) {}

  /// `saved` is whether the job that failed had got further, by a checkpoint or a recovery point.
  Decision after_failure(bool saved);

  [[nodiscard]] int restarts() const { return restarts_; }

 private:
  std::optional<int> max_restarts_;
  int restarts_ = 0;
  int fruitless_ = 0;
};

}  // namespace baton::launch
