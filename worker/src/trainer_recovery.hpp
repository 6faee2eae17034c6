#pragma once

#include <baton/copy_fence.hpp>
#include <baton/state.hpp>

#include <cstdint>
#include <functional>
#include <map>
#include <optional>
#include <string>

#include "callback_list.hpp"

namespace baton::detail {

/// Protects a Trainer's state, though the program has promised nothing about when it changes. Hooks
/// run behind the fence, but for those that begin a step, which count as part of it. Of the arrays,
/// it fences only those that it has seen change in the optimizers' step, and never in a training
/// step. The rest are copied at each mark.
class TrainerRecovery {
 public:
  /// Collective. `parts` must outlive this, and `refresh` brings them up to date.
  TrainerRecovery(const State& parts, const CallbackList& callbacks, std::function<void()> refresh);

  /// Comes before anything that may change the fenced arrays.
  void let_change() {
    if (fence_) fence_->wait();
  }
  /// Collective. The state is consistent.
  void mark() const;

  // These three come in turn in each training step. The first may be repeated, and the second is
  // collective.
  void begin_step();
  void begin_update();
  void end_update();

  /// Collective. Runs the callbacks' `on_save`, and learns whether the state needs those.
  void around_save_hooks(const std::function<void()>& hooks);

 private:
  using Checksums = std::map<std::string, std::uint64_t>;
  /// A value replaces only lower ones.
  enum class Changes : std::uint8_t { unknown, in_update, in_step };

  void protect();
  [[nodiscard]] bool is_learning() const;
  [[nodiscard]] bool is_fenced(const std::string& name) const;
  void note_changes(Changes where);

  const State& parts_;
  std::function<void()> refresh_;
  bool has_save_hooks_;
  bool is_in_step_ = false;
  bool is_looking_ = false;  ///< At what this step changes.
  std::int64_t steps_ = 0;
  std::map<std::string, Changes> changes_;
  Checksums checksums_;
  State flagged_;                   ///< The parts, each with `is_unfenced` as it is known to be.
  std::optional<CopyFence> fence_;  ///< Nothing while the state is not protected.
};

}  // namespace baton::detail
