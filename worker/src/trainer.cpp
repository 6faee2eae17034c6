#include <baton/trainer.hpp>

#include "trainer_loop.hpp"

namespace baton {

Trainer::Trainer(TrainerOptions options)
    : loop_(std::make_unique<detail::TrainerLoop>(*this, std::move(options))) {
  detail::check_options(loop_->options);
}

Trainer::~Trainer() = default;

void Trainer::add_component(const std::string& name, const State& state) {
  loop_->require_not_started("add_component");
  loop_->add_part("model", name, state);
}

void Trainer::add_optimizer(const std::string& name, Optimizer& optimizer) {
  loop_->require_not_started("add_optimizer");
  loop_->add_part("optimizer", name, optimizer.state());
  loop_->optimizers.add(name, optimizer);
}

void Trainer::add_data(const std::string& name, const State& state) {
  loop_->require_not_started("add_data");
  loop_->add_part("experiment", name, state);
}

void Trainer::add_callback(std::shared_ptr<Callback> callback) {
  loop_->require_not_started("add_callback");
  loop_->callbacks.add(std::move(callback));
}

void Trainer::run() { loop_->run(); }

const TrainerOptions& Trainer::options() const { return loop_->options; }
std::vector<std::string> Trainer::callback_names() const { return loop_->callbacks.names(); }
const Position& Trainer::position() const { return loop_->state.position; }
const Batch* Trainer::batch() const { return loop_->batch; }
Metrics& Trainer::logs() { return loop_->state.logs; }
const std::vector<Metrics>& Trainer::history() const { return loop_->state.history; }

std::vector<double> Trainer::learning_rates(std::string_view optimizer) const {
  return loop_->optimizers.learning_rates(optimizer);
}

void Trainer::set_learning_rates(const std::vector<double>& rates, std::string_view optimizer) {
  loop_->optimizers.set_learning_rates(rates, optimizer);
}

void Trainer::request_report(const Metrics& metrics) {
  Metrics& report =
      loop_->requests.report ? *loop_->requests.report : loop_->requests.report.emplace();
  for (const auto& [key, value] : metrics) report.set(key, value);
}

void Trainer::request_logs() { loop_->requests.logs = true; }
void Trainer::request_checkpoint() { loop_->requests.checkpoint = true; }
void Trainer::stop_training() { loop_->requests.stop = true; }

}  // namespace baton
