#include "loop_state.hpp"

#include <baton/error.hpp>

#include <fmt/core.h>

#include <cmath>
#include <nlohmann/json.hpp>

#include "core/json.hpp"
#include "core/text.hpp"

namespace baton::detail {
namespace {

constexpr int kTrainerVersion = 1;
constexpr std::size_t kNumbersPerValue = 3;

Json number_to_json(double value) { return parse_json(to_json_text(Metrics::Value{value})); }
double number_from_json(const Json& json) { return metrics_from_json({{"x", json}}).number("x"); }

Reduced::Kind kind_numbered(double number) {
  if (std::isnan(number) || number < 0 || number > static_cast<int>(Reduced::Kind::max))
    throw Error("a reduction is of no known kind");
  return static_cast<Reduced::Kind>(static_cast<int>(number));
}

Json tally_to_json(const Metrics& tally) {
  Json json = metrics_to_json(tally);
  for (const auto& [key, value] : tally) {
    if (const auto* share = std::get_if<Reduced>(&value)) {
      json[key] = Json::array({static_cast<int>(share->kind), number_to_json(share->value),
                               number_to_json(share->weight)});
    }
  }
  return json;
}

Metrics tally_from_json(const Json& json) {
  Metrics tally;
  for (const auto& [key, value] : json.items()) {
    if (value.is_array()) {
      tally.set(key, Reduced{kind_numbered(value.at(0)), number_from_json(value.at(1)),
                             number_from_json(value.at(2))});
    } else {
      tally.set(key, metrics_from_json({{key, value}}).at(key));
    }
  }
  return tally;
}

Json sweep_to_json(const SweepState& sweep) {
  Json due = Json::array();
  for (const auto& [dataset, size] : sweep.due)
    due.push_back({{"dataset", dataset}, {"global_size", size}});
  return {{"due", due},
          {"has_begun", sweep.has_begun},
          {"is_in_step", sweep.is_in_step},
          {"batches_done", sweep.batches_done},
          {"tally", tally_to_json(sweep.tally)},
          {"last_step", sweep.last_step}};
}

SweepState sweep_from_json(const Json& json) {
  SweepState sweep{.has_begun = json.at("has_begun"),
                   .is_in_step = json.at("is_in_step"),
                   .batches_done = whole_number_at(json, "batches_done"),
                   .tally = tally_from_json(json.at("tally"))};
  for (const Json& due : json.at("due"))
    sweep.due.push_back({due.at("dataset"), whole_number_at(due, "global_size")});
  json.at("last_step").get_to(sweep.last_step);
  return sweep;
}

void load_windows(const Json& json, std::span<const double> numbers, LoopState& state) {
  for (const auto& [key, count] : json.items()) {
    std::deque<Reduced> values;
    for (auto left = whole_number(count, "a window's length", state.position.step); left > 0;
         --left) {
      if (numbers.size() < kNumbersPerValue) throw Error("a window lacks values");
      values.push_back({kind_numbered(numbers[0]), numbers[1], numbers[2]});
      numbers = numbers.subspan(kNumbersPerValue);
    }
    state.windows.restore(key, state.position.step, values);
  }
}

void load_json(const Json& json, const StoredLoopState& stored, LoopState& state) {
  state.position.epoch = whole_number_at(json, "epoch");
  state.position.step = whole_number_at(json, "step");
  state.position.step_in_epoch = whole_number_at(json, "step_in_epoch");
  state.next_epoch = whole_number_at(json, "next_epoch");
  state.trains = json.at("trains");
  state.has_begun = json.at("has_begun");
  state.is_in_epoch = json.at("is_in_epoch");
  state.is_in_step = json.at("is_in_step");
  state.epoch_is_over = json.at("epoch_is_over");
  state.is_stopped = json.at("is_stopped");
  state.has_ended = json.at("has_ended");
  state.evaluation = sweep_from_json(json.at("evaluation"));
  state.prediction = sweep_from_json(json.at("prediction"));
  state.logs = tally_from_json(json.at("logs"));
  state.epoch_tally = tally_from_json(json.at("epoch_tally"));
  load_windows(json.at("windows"), stored.windows, state);
  for (const Json& logs : json.at("history")) state.history.push_back(metrics_from_json(logs));
  state.given_rates = json.value("given_rates", decltype(state.given_rates){});
  for (const auto& [name, rates] : json.at("learning_rates").items()) {
    for (const Json& rate : rates) state.learning_rates[name].push_back(number_from_json(rate));
  }
}

}  // namespace

void store(const LoopState& state, StoredLoopState& stored) {
  Json windows = Json::object();
  stored.windows.clear();
  for (const auto& [key, window] : state.windows.by_key()) {
    windows[key] = window.values().size();
    for (const Reduced& value : window.values()) {
      stored.windows.insert(stored.windows.end(),
                            {static_cast<double>(value.kind), value.value, value.weight});
    }
  }
  Json history = Json::array();
  for (const Metrics& logs : state.history) history.push_back(metrics_to_json(logs));
  Json rates = Json::object();
  for (const auto& [name, groups] : state.learning_rates) {
    for (const double rate : groups) rates[name].push_back(number_to_json(rate));
  }
  stored.json = dump_json({{"version", kTrainerVersion},
                           {"epoch", state.position.epoch},
                           {"step", state.position.step},
                           {"step_in_epoch", state.position.step_in_epoch},
                           {"next_epoch", state.next_epoch},
                           {"trains", state.trains},
                           {"has_begun", state.has_begun},
                           {"is_in_epoch", state.is_in_epoch},
                           {"is_in_step", state.is_in_step},
                           {"epoch_is_over", state.epoch_is_over},
                           {"is_stopped", state.is_stopped},
                           {"has_ended", state.has_ended},
                           {"evaluation", sweep_to_json(state.evaluation)},
                           {"prediction", sweep_to_json(state.prediction)},
                           {"logs", tally_to_json(state.logs)},
                           {"epoch_tally", tally_to_json(state.epoch_tally)},
                           {"windows", windows},
                           {"history", history},
                           {"learning_rates", rates},
                           {"given_rates", state.given_rates}});
}

void load(const StoredLoopState& stored, LoopState& state) {
  constexpr std::string_view kName = R"(the checkpoint's entry "trainer/state")";
  try {
    const Json json = parse_json(stored.json);
    if (const std::int64_t version = whole_number_at(json, "version"); version > kTrainerVersion) {
      throw Refusal(newer_format(kName, version, kTrainerVersion));
    }
    load_json(json, stored, state);
  } catch (const Refusal&) {
    throw;
  } catch (const std::exception& error) {
    throw Refusal(fmt::format("{} cannot be read: {}", kName, error.what()));
  }
}

}  // namespace baton::detail
