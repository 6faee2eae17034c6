#include "optimizers.hpp"

#include <baton/error.hpp>

#include <fmt/core.h>

#include <algorithm>
#include <cmath>

#include "core/text.hpp"

namespace baton::detail {

std::vector<Optimizers::Named> Optimizers::named(std::string_view name) const {
  if (name.empty()) return all_;
  const auto found = std::ranges::find(all_, name, &Named::first);
  if (found != all_.end()) return {*found};
  std::vector<std::string> names(all_.size());
  std::ranges::transform(all_, names.begin(), &Named::first);
  throw Refusal(fmt::format("there is no optimizer {}; the optimizers are: {}", quote(name),
                            quote_list(names)));
}

void Optimizers::step() const {
  for (const auto& [name, optimizer] : all_) optimizer->step();
}

Optimizers::Rates Optimizers::learning_rates(std::string_view name) const {
  Rates rates;
  for (const auto& one : named(name))
    std::ranges::copy(one.second->learning_rates(), std::back_inserter(rates));
  return rates;
}

void Optimizers::set_learning_rates(const Rates& rates, std::string_view name) const {
  const std::size_t groups = learning_rates(name).size();
  if (rates.size() != groups && rates.size() != 1) {
    throw Refusal(fmt::format("{} learning rates were given for {} groups of parameters",
                              rates.size(), groups));
  }
  for (const double rate : rates) {
    if (!std::isfinite(rate) || rate < 0)
      throw Refusal(fmt::format("a learning rate cannot be {}", rate));
  }
  std::size_t next = 0;
  for (const auto& one : named(name)) {
    Rates own = one.second->learning_rates();
    for (double& rate : own) rate = rates[next++ % rates.size()];
    one.second->set_learning_rates(own);
  }
}

void Optimizers::log_learning_rates(Metrics& logs) const {
  for (const auto& [name, optimizer] : all_) {
    const Rates rates = optimizer->learning_rates();
    if (rates.size() == 1) {
      logs.set(all_.size() == 1 ? "lr" : "lr/" + name, rates[0]);
      continue;
    }
    for (std::size_t group = 0; group < rates.size(); ++group)
      logs.set(fmt::format("lr/{}/{}", name, group), rates[group]);
  }
}

std::map<std::string, Optimizers::Rates> Optimizers::rates_by_name() const {
  std::map<std::string, Rates> rates;
  for (const auto& [name, optimizer] : all_) rates[name] = optimizer->learning_rates();
  return rates;
}

void Optimizers::restore(const std::map<std::string, Rates>& stored) const {
  for (const auto& [name, optimizer] : all_) {
    const Rates rates = stored.contains(name) ? stored.at(name) : Rates{};
    if (const std::size_t groups = optimizer->learning_rates().size(); rates.size() != groups) {
      throw Refusal(
          fmt::format("cannot resume: the optimizer {} has {} groups of parameters, but the "
                      "checkpoint has learning rates for {}",
                      quote(name), groups, rates.size()));
    }
    optimizer->set_learning_rates(rates);
  }
}

}  // namespace baton::detail
