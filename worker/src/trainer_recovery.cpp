#include "trainer_recovery.hpp"

#include <baton/progress_callback.hpp>
#include <baton/session.hpp>

#include <algorithm>
#include <array>
#include <bit>
#include <cstring>
#include <utility>

#include "checkpoint/format/layout.hpp"
#include "checkpoint/state/entry_errors.hpp"
#include "checkpoint/state/state.hpp"
#include "core/checksum.hpp"
#include "core/files.hpp"
#include "core/log.hpp"
#include "session/recovery/protected.hpp"

namespace baton::detail {
namespace {

/// C++ has no way to ask for this, so it reads the virtual table, as the Itanium ABI lays it out.
const void* save_hook_of(const Callback& callback) {
  const auto member = std::bit_cast<std::array<std::uintptr_t, 2>>(&Callback::on_save);
  const void* const* table = nullptr;
  std::memcpy(static_cast<void*>(&table), static_cast<const void*>(&callback), sizeof(void*));
  return table[member[0] / sizeof(void*)];
}

bool has_own_save_hook(const std::shared_ptr<Callback>& callback) {
  return save_hook_of(*callback) != save_hook_of(Callback{}) &&
         dynamic_cast<const ProgressCallback*>(callback.get()) == nullptr;
}

bool holds_on_any_rank(bool holds) {
  std::array flags{holds};
  session::all_reduce(flags, Op::max);
  return flags[0];
}

std::uint64_t checksum_of_values(const State& parts) {
  std::uint64_t sum = 0;
  std::vector<std::byte> fetched;
  for (const auto& [name, entry] : StateAccess::entries(parts)) {
    const Binding& binding = entry.binding;
    fetched.resize(
        binding.copy_out ? static_cast<std::size_t>(count_of(binding) * size_of(binding.type)) : 0);
    naming_entry("save", name, [&] {
      if (binding.copy_out) binding.copy_out(fetched);
      sum = (sum * 3) + (binding.encode ? checksum(bytes_of(binding.encode()))
                                        : checksum(binding.memory ? binding.memory() : fetched));
    });
  }
  return sum;
}

}  // namespace

TrainerRecovery::TrainerRecovery(const State& parts, const CallbackList& callbacks,
                                 std::function<void()> refresh)
    : parts_(parts),
      refresh_(std::move(refresh)),
      has_save_hooks_(holds_on_any_rank(std::ranges::any_of(callbacks, has_own_save_hook))) {
  // Such a hook may be what brings the state up to date, and it runs only for checkpoints.
  if (!has_save_hooks_ || starts_from_point()) protect();
}

void TrainerRecovery::protect() {
  const auto current = [this] {
    refresh_();
    if (!flagged_.empty()) return std::vector<const State*>{&flagged_};
    for (auto [name, entry] : StateAccess::entries(parts_)) {
      entry.binding.is_unfenced = !is_fenced(name);
      StateAccess::add(flagged_, name, std::move(entry));
    }
    return std::vector<const State*>{&flagged_};
  };
  detail::protect({.for_point = current, .fence = &fence_.emplace()});
}

void TrainerRecovery::around_save_hooks(const std::function<void()>& hooks) {
  if (!has_save_hooks_ || steps_ == 0) {
    hooks();
    return;
  }
  const std::uint64_t before = checksum_of_values(parts_);
  hooks();
  if (holds_on_any_rank(checksum_of_values(parts_) != before)) {
    has_save_hooks_ = false;  // It need not look again.
    fence_.reset();
    if (session::get_world_rank() == 0)
      log(LogLevel::info,
          "a callback's on_save changes the state, so there are no recovery points");
  } else if (!fence_) {
    steps_ = 0;
    protect();
  }
}

void TrainerRecovery::mark() const {
  if (fence_ && steps_ > 0) mark_point();
}

bool TrainerRecovery::is_fenced(const std::string& name) const {
  const auto found = changes_.find(name);
  if (found == changes_.end()) return false;
  return found->second == Changes::in_update ||
         (found->second == Changes::unknown && name.starts_with("optimizer/"));
}

/// An optimizer's state may appear in its first step, and a learning rate may start at zero.
bool TrainerRecovery::is_learning() const {
  constexpr std::int64_t kLastLook = 64;
  if (!fence_ || steps_ > kLastLook || !std::has_single_bit(static_cast<std::uint64_t>(steps_)))
    return false;
  return steps_ <= 2 || std::ranges::any_of(changes_, [](const auto& one) {
           return one.second == Changes::unknown;
         });
}

void TrainerRecovery::note_changes(Changes where) {
  for (const auto& [name, entry] : StateAccess::entries(parts_)) {
    const Binding& binding = entry.binding;
    if (entry.sharing != Sharing::replicated || !binding.memory ||
        std::ssize(binding.memory()) < kAlignedFrom) {
      continue;
    }
    const std::uint64_t sum = checksum(binding.memory());
    Changes& known = changes_[name];
    if (std::exchange(checksums_[name], sum) != sum) known = std::max(known, where);
  }
  flagged_ = {};
}

void TrainerRecovery::begin_step() {
  if (std::exchange(is_in_step_, true)) return;
  ++steps_;
  is_looking_ = is_learning();
  if (is_looking_) note_changes(Changes::unknown);
}

void TrainerRecovery::begin_update() {
  if (is_looking_) note_changes(Changes::in_step);
  // The optimizers will wait for the other ranks. It is better done while a rescue is possible.
  if (is_marking()) session::barrier();
  let_change();
}

void TrainerRecovery::end_update() {
  is_in_step_ = false;
  if (is_looking_) note_changes(Changes::in_update);
}

}  // namespace baton::detail
