#pragma once

#include <baton/metrics.hpp>

#include <memory>
#include <string_view>

namespace baton::detail {

/// A run's params, which never change. Every checkpoint repeats them, so a process holds and parses
/// equal ones only once, however many checkpoints it has open. Thread-safe, and cheap to copy.
class SharedParams {
 public:
  SharedParams() = default;
  SharedParams(const Metrics& params);

  /// From a JSON object. Throws as `metrics_from_json` does.
  static SharedParams parse(std::string_view text);

  operator const Metrics&() const;
  [[nodiscard]] bool empty() const { return !params_ || params_->empty(); }

 private:
  std::shared_ptr<const Metrics> params_;
};

}  // namespace baton::detail
