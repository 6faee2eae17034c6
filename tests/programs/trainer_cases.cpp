// Runs a Trainer for tests/worker/test_trainer.py.
//
//   trainer_cases triggers STORAGE STOPS TRIGGER...
//     A trial for each trigger, which saves there. It is stopped by a signal at each of its next
//     STOPS checkpoints, and left stopped after the last. With 0 it runs unbroken. Every hook adds
//     a line to STORAGE/<trigger>.jsonl.
//   trainer_cases reducers STORAGE TRUTH GUESSES
//     Scores one string of 0 and 1 against another.

#include <baton/baton.hpp>

#include <algorithm>
#include <array>
#include <cmath>
#include <csignal>
#include <fstream>
#include <map>
#include <string>
#include <vector>

#include "core/json.hpp"

namespace {

using baton::Batch;
using baton::Metrics;
using baton::State;
using baton::Trainer;
using baton::detail::to_json_text;
namespace session = baton::session;

/// Its gradients are whole numbers, so its weights are the same on any number of ranks.
class Model final : public baton::Optimizer {
 public:
  [[nodiscard]] Metrics measure(const Batch& batch) const {
    double total = 0;
    for (const std::int64_t index : batch.indices()) total += static_cast<double>(index);
    return {{"loss", weight}, {"indices", baton::sum(total)}};
  }
  Metrics train(const Batch& batch) {
    for (const std::int64_t index : batch.indices()) gradient_[0] += (index + 1) * (index + 1);
    return measure(batch);
  }

  void step() override {
    session::all_reduce(gradient_, baton::Op::sum);
    momentum_ = (0.5 * momentum_) + static_cast<double>(std::exchange(gradient_[0], 0));
    weight += rates_[0] * momentum_;
  }
  State state() override { return State{}.replicated("momentum", momentum_); }
  [[nodiscard]] std::vector<double> learning_rates() const override { return rates_; }
  void set_learning_rates(const std::vector<double>& rates) override { rates_ = rates; }

  double weight = 1;

 private:
  std::array<std::int64_t, 1> gradient_{};
  double momentum_ = 0;
  std::vector<double> rates_{0.1};
};

class Tracer final : public baton::Callback {
 public:
  Tracer(std::filesystem::path file, std::string stop_at)
      : file_(std::move(file)), stop_at_(std::move(stop_at)) {}

  State state() override { return State{}.replicated("events", events_); }

  void on_setup_end(Trainer& t) override { write(t, "setup_end"); }
  void on_train_begin(Trainer& t) override { see(t, "train_begin"); }
  void on_train_end(Trainer& t) override { see(t, "train_end"); }
  void on_epoch_begin(Trainer& t) override { see(t, "epoch_begin"); }
  void on_epoch_end(Trainer& t) override { see(t, "epoch_end"); }
  void on_train_step_begin(Trainer& t) override { see(t, "train_batch_begin"); }
  void on_train_step_end(Trainer& t) override { see(t, "train_batch_end"); }
  void on_evaluate_begin(Trainer& t) override { see(t, "test_begin"); }
  void on_evaluate_end(Trainer& t) override { see(t, "test_end"); }
  void on_evaluate_step_begin(Trainer& t) override { see(t, "test_batch_begin"); }
  void on_evaluate_step_end(Trainer& t) override { see(t, "test_batch_end"); }
  void on_predict_begin(Trainer& t) override { see(t, "predict_begin"); }
  void on_predict_end(Trainer& t) override { see(t, "predict_end"); }
  void on_predict_step_begin(Trainer& t) override { see(t, "predict_batch_begin"); }
  void on_predict_step_end(Trainer& t) override { see(t, "predict_batch_end"); }
  void on_log(Trainer& t, const Metrics& /*report*/) override { see(t, "log"); }
  void on_save(Trainer& t) override { see(t, "save"); }

 private:
  void see(Trainer& trainer, const std::string& hook) {
    ++events_;
    write(trainer, hook);
    if (hook == stop_at_ && session::get_world_rank() == 0) static_cast<void>(std::raise(SIGUSR1));
  }

  void write(Trainer& trainer, const std::string& hook) const {
    if (session::get_world_rank() != 0) return;
    const baton::Position& at = trainer.position();
    Metrics line{{"hook", hook},      {"events", events_},     {"epoch", at.epoch},
                 {"step", at.step},   {"dataset", at.dataset}, {"step_in_epoch", at.step_in_epoch},
                 {"batch", at.batch}, {"logs", trainer.logs()}};
    for (int i = 0; const Metrics& logs : trainer.history()) {
      line.set("history/" + std::to_string(i++), logs);
    }
    std::ofstream{file_, std::ios::app} << to_json_text(line) << '\n';
  }

  std::filesystem::path file_;
  std::string stop_at_;
  std::int64_t events_ = 0;
};

void train_with_trigger(const baton::RunConfig& config, bool stops) {
  Model model;
  const auto measure = [&](const Batch& batch) { return model.measure(batch); };
  Trainer trainer{{.batches = {.global_size = 4, .epochs = 2, .micro_size = 2},
                   .train_step = [&](const Batch& batch) { return model.train(batch); },
                   .evaluate_step = measure,
                   .predict_step = measure,
                   .evaluations = {{.dataset = "valid"},
                                   {.dataset = "probe", .every_epochs = 0, .every_steps = 2}},
                   .predictions = {{.dataset = "new"}},
                   .windowed = {"loss", "indices"},
                   .window = 4,
                   .default_callbacks = false}};
  trainer.add_component("line", State{}.replicated("weight", model.weight));
  trainer.add_optimizer("sgd", model);
  trainer.add_callback(
      baton::LearningRateSchedule{{baton::schedules::warm_up(2, baton::schedules::cosine(8))}});
  trainer.add_callback(
      baton::ReduceOnPlateau{{.plateau = {.metric = "probe/loss", .patience = 1}}});
  trainer.add_callback(
      Tracer{config.storage / (config.trial + ".jsonl"), stops ? config.trial : ""});
  trainer.add_callback(
      baton::ReportCheckpointCallback{{.checkpoint_on = config.trial, .report_metrics_on = {}}});
  trainer.run();
}

int run_triggers(baton::RunConfig config, int stops, const std::vector<std::string>& triggers) {
  for (const auto& [name, size] :
       std::map<std::string, int>{{"train", 10}, {"valid", 6}, {"probe", 3}, {"new", 5}}) {
    config.datasets[name] = baton::Dataset::range(size);
  }
  for (const std::string& trigger : triggers) {
    config.trial = trigger;
    for (int attempt = 0; attempt < std::max(stops, 1); ++attempt) {
      const auto result = baton::fit(config, [&] { train_with_trigger(config, stops > 0); });
      if (result.status == baton::Status::finished) break;
      if (result.status != baton::Status::preempted) return result.exit_code();
    }
  }
  return 0;
}

int run_reducers(baton::RunConfig config, const std::string& truth, const std::string& guesses) {
  config.datasets["train"] = config.datasets["valid"] = baton::Dataset::range(truth.size());
  const auto count = [&](const Batch& batch) {
    std::map<std::string, double> cells{{"00", 0}, {"01", 0}, {"10", 0}, {"11", 0}};
    for (const std::int64_t index : batch.indices()) {
      const auto at = static_cast<std::size_t>(index);
      ++cells.at(std::string{truth[at], guesses[at]});
    }
    Metrics counts;
    for (const auto& [cell, number] : cells) counts.set(cell, baton::sum(number));
    return Metrics{{"f1", counts},
                   {"scores", Metrics{{"matthews", counts}}},
                   {"accuracy", (cells["00"] + cells["11"]) / static_cast<double>(batch.size())}};
  };
  const auto f1 = [](const Metrics& n) {
    return 2 * n.number("11") / ((2 * n.number("11")) + n.number("01") + n.number("10"));
  };
  const auto matthews = [](const Metrics& n) {
    const auto both = [&](const char* a, const char* b) { return n.number(a) + n.number(b); };
    return ((n.number("11") * n.number("00")) - (n.number("01") * n.number("10"))) /
           std::sqrt(both("11", "01") * both("11", "10") * both("00", "01") * both("00", "10"));
  };
  const auto train = [&] {
    Trainer trainer{{.batches = {.global_size = 20, .shuffle = false, .micro_size = 8},
                     .train_step = count,
                     .evaluate_step = count,
                     .evaluations = {{.dataset = "valid", .global_size = 47}},
                     .windowed = {"f1", "scores", "accuracy"},
                     .window = 2,
                     .reducers = {{"f1", f1}, {"scores/matthews", matthews}}}};
    trainer.add_callback(baton::ReportCheckpointCallback{{.report_metrics_on = "train_batch_end"}});
    trainer.run();
  };
  return baton::fit(config, train).exit_code();
}

}  // namespace

int main(int argc, char** argv) {
  const std::vector<std::string> words(argv + 1, argv + argc);
  const baton::RunConfig config{.storage = words.at(1), .experiment = "test"};
  if (words[0] == "reducers") return run_reducers(config, words.at(2), words.at(3));
  return run_triggers(config, std::stoi(words.at(2)), {words.begin() + 3, words.end()});
}
