#pragma once

#include <baton/callback.hpp>

#include <algorithm>
#include <memory>
#include <string>
#include <vector>

namespace baton::detail {

/// A Trainer's callbacks, in the order in which they run.
class CallbackList {
 public:
  /// Warns if one of the same type is there already.
  void add(std::shared_ptr<Callback> callback);

  template <typename T>
  [[nodiscard]] bool has() const {
    return std::ranges::any_of(
        callbacks_, [](const auto& one) { return dynamic_cast<const T*>(one.get()) != nullptr; });
  }

  [[nodiscard]] std::vector<std::string> names() const;
  /// Adds the state of each under its name. Throws Refusal if two that have state share a name.
  void add_states(State& state) const;

  [[nodiscard]] auto begin() const { return callbacks_.begin(); }
  [[nodiscard]] auto end() const { return callbacks_.end(); }

 private:
  std::vector<std::shared_ptr<Callback>> callbacks_;
};

}  // namespace baton::detail
