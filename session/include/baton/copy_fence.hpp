#pragma once

#include <memory>

namespace baton {

namespace detail {
class PendingCopy;
class Protection;
class Session;
class StableMemory;
}  // namespace detail

/// Lets a checkpoint's copy overlap the next forward and backward pass:
///
///     baton::CopyFence fence;  // After the arrays, so that it is destroyed before them.
///     for (...) {
///       backward(...);
///       fence.wait();
///       descend(...);
///       session::report(metrics, state, fence);
///     }
///
/// From that report until `wait`, the State's arrays of 64 KiB or more may be read, but not changed
/// or freed. All else in it, and every `external`, is copied before the report returns.
///
/// Given to `session::protect`, it promises the same after every report, until it is destroyed.
class CopyFence {
 public:
  CopyFence() = default;
  CopyFence(const CopyFence&) = delete;
  CopyFence& operator=(const CopyFence&) = delete;
  ~CopyFence();

  /// Returns once the arrays may change, and does what is left of the copy itself. Not collective,
  /// and next to free when there is no copy.
  void wait() noexcept;

 private:
  friend class detail::Protection;
  friend class detail::Session;

  std::shared_ptr<detail::PendingCopy> copy_;
  std::shared_ptr<detail::StableMemory> memory_;
};

}  // namespace baton
