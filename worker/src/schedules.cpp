#include <baton/error.hpp>
#include <baton/schedules.hpp>
#include <baton/session.hpp>
#include <baton/trainer.hpp>

#include <algorithm>
#include <cmath>
#include <numbers>

#include "checkpoint/retention.hpp"
#include "core/log.hpp"
#include "core/reduction.hpp"
#include "core/text.hpp"

namespace baton {
namespace {

using detail::LogLevel;

void require_at_least(std::string_view what, double value, double least) {
  if (!std::isfinite(value) || value < least) {
    throw Refusal(fmt::format("{} is {}, but must be at least {}", what, value, least));
  }
}

double as_double(std::int64_t count) { return static_cast<double>(count); }

/// The name includes the optimizer's, so that each optimizer can have a callback of this type.
std::string name_with(std::string_view type, const std::string& optimizer) {
  return optimizer.empty() ? std::string{type} : fmt::format("{}-{}", type, optimizer);
}

}  // namespace

Schedule schedules::warm_up(Count length, Schedule after) {
  require_at_least("the length of a warm-up", as_double(length), 1);
  return [length, after = std::move(after)](std::int64_t index) {
    if (index < length) return as_double(index + 1) / as_double(length);
    return after ? after(index - length) : 1;
  };
}

Schedule schedules::step(Count every, double factor) {
  require_at_least("the interval of a step schedule", as_double(every), 1);
  require_at_least("the factor of a step schedule", factor, 0);
  return [every, factor](std::int64_t index) { return std::pow(factor, as_double(index / every)); };
}

Schedule schedules::cosine(Count length, double least) {
  require_at_least("the length of a cosine schedule", as_double(length), 1);
  require_at_least("the least factor of a cosine schedule", least, 0);
  return [length, least](std::int64_t index) {
    const double done = std::min(as_double(index) / as_double(length), 1.0);
    return least + ((1 - least) * (1 + std::cos(std::numbers::pi * done)) / 2);
  };
}

LearningRateSchedule::LearningRateSchedule(ScheduleOptions options) : options_(std::move(options)) {
  if (!options_.factor) throw Refusal("a LearningRateSchedule needs a factor");
}

std::string LearningRateSchedule::name() const {
  return name_with("LearningRateSchedule", options_.optimizer);
}

State LearningRateSchedule::state() {
  return State{}.replicated("base", base_).replicated("last_set", last_set_);
}

void LearningRateSchedule::on_train_step_begin(Trainer& trainer) {
  std::vector<double> rates = trainer.learning_rates(options_.optimizer);
  if (base_.size() != rates.size()) base_ = last_set_ = rates;
  const Position& position = trainer.position();
  const double factor = options_.factor(options_.per == Per::step ? position.step : position.epoch);
  for (std::size_t i = 0; i < rates.size(); ++i) {
    if (rates[i] != last_set_[i])
      base_[i] = last_set_[i] == 0 ? rates[i] : base_[i] * (rates[i] / last_set_[i]);
    rates[i] = base_[i] * factor;
  }
  trainer.set_learning_rates(rates, options_.optimizer);
  last_set_ = trainer.learning_rates(options_.optimizer);  // An optimizer may round them.
}

detail::PlateauWatcher::PlateauWatcher(Plateau plateau) : plateau_(std::move(plateau)) {
  if (plateau_.metric.empty()) throw Refusal("a Plateau needs a metric");
  plateau_.order = require_order(plateau_.metric, plateau_.order, "Plateau::order");
  require_at_least("Plateau::patience", as_double(plateau_.patience), 1);
  require_at_least("Plateau::least_change", plateau_.least_change, 0);
}

State detail::PlateauWatcher::state() {
  return State{}
      .replicated("best", best_)
      .replicated("bad_looks", bad_checks_)
      .replicated("last_step", last_step_);
}

void detail::PlateauWatcher::check(Trainer& trainer) {
  if (!trainer.logs().contains(plateau_.metric) || last_step_ == trainer.position().step) return;
  last_step_ = trainer.position().step;
  const double value = trainer.logs().number(plateau_.metric);
  const double gain = plateau_.order == Order::min ? best_ - value : value - best_;
  if (std::isnan(best_) ? !std::isnan(value) : gain > plateau_.least_change) {
    best_ = value;
    bad_checks_ = 0;
  } else if (++bad_checks_ >= plateau_.patience) {
    bad_checks_ = 0;
    on_plateau(trainer, best_);
  }
}

void detail::PlateauWatcher::on_train_end(Trainer& trainer) {
  if (last_step_ >= 0 || trainer.history().empty() || session::get_world_rank() != 0) return;
  log(LogLevel::warning, "{} watched {}, which was never in the logs. They have: {}", name(),
      quote(plateau_.metric), quote_list(keys_of(trainer.logs())));
}

ReduceOnPlateau::ReduceOnPlateau(ReduceOnPlateauOptions options)
    : PlateauWatcher(options.plateau), options_(std::move(options)) {
  require_at_least("ReduceOnPlateauOptions::factor", options_.factor, 0);
  require_at_least("ReduceOnPlateauOptions::least_rate", options_.least_rate, 0);
}

std::string ReduceOnPlateau::name() const {
  return name_with("ReduceOnPlateau", options_.optimizer);
}

void ReduceOnPlateau::on_plateau(Trainer& trainer, double /*best*/) {
  std::vector<double> rates = trainer.learning_rates(options_.optimizer);
  for (double& rate : rates)
    rate = std::max(rate * options_.factor, std::min(rate, options_.least_rate));
  trainer.set_learning_rates(rates, options_.optimizer);
}

void EarlyStopping::on_plateau(Trainer& trainer, double best) {
  trainer.stop_training();
  if (session::get_world_rank() != 0) return;
  detail::log(LogLevel::info,
              "stopping early after step {}: {} has not improved on {:g} in {} looks",
              trainer.position().step, plateau().metric, best, std::int64_t{plateau().patience});
}

void StopOnNonFinite::on_train_step_end(Trainer& trainer) {
  if (!trainer.logs().contains(metric_)) {
    throw Refusal(fmt::format("StopOnNonFinite watches {}, but the logs have: {}",
                              detail::quote(metric_),
                              detail::quote_list(detail::keys_of(trainer.logs()))));
  }
  if (const double value = trainer.logs().number(metric_); !std::isfinite(value)) {
    throw Error(
        fmt::format("{} is {} at step {}. That step was not saved, so the last checkpoint before "
                    "it is the one to resume.",
                    metric_, value, trainer.position().step));
  }
}

}  // namespace baton
