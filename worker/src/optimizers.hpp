#pragma once

#include <baton/trainer.hpp>

#include <map>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

namespace baton::detail {

/// A Trainer's optimizers, in the order in which they step. An empty name means all of them, and a
/// wrong one is a Refusal that lists the right ones.
class Optimizers {
 public:
  using Rates = std::vector<double>;

  void add(const std::string& name, Optimizer& optimizer) { all_.emplace_back(name, &optimizer); }
  void step() const;

  [[nodiscard]] Rates learning_rates(std::string_view name) const;
  void set_learning_rates(const Rates& rates, std::string_view name) const;
  /// As `lr` if there is one in all, or else as `lr/<optimizer>` or `lr/<optimizer>/<group>`.
  void log_learning_rates(Metrics& logs) const;

  [[nodiscard]] std::map<std::string, Rates> rates_by_name() const;
  /// Throws Refusal, naming an optimizer that had another number of groups, or was not there.
  void restore(const std::map<std::string, Rates>& stored) const;

 private:
  using Named = std::pair<std::string, Optimizer*>;
  [[nodiscard]] std::vector<Named> named(std::string_view name) const;

  std::vector<Named> all_;
};

}  // namespace baton::detail
