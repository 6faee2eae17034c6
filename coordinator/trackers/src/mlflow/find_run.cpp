#include "mlflow/find_run.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <cmath>
#include <nlohmann/json.hpp>
#include <optional>
#include <utility>

#include "core/process.hpp"
#include "core/text.hpp"

namespace baton::detail::mlflow {
namespace {

constexpr const char* kIdTag = "baton.run_id";
constexpr const char* kCreatedTag = "baton.created";

std::optional<std::string> find_experiment(Client& client, const std::string& name) {
  Json answer;
  try {
    answer = client.get("experiments/get-by-name", {{"experiment_name", name}});
  } catch (const Failure& failure) {
    if (failure.status() == 404) return std::nullopt;
    throw;
  }
  const Json& experiment = answer.at("experiment");
  if (experiment.value("lifecycle_stage", "") == "deleted") {
    throw Refusal(fmt::format(
        "the experiment {} was deleted on {}, and its name is still taken. Restore it with `mlflow "
        "experiments restore`, or purge it with `mlflow gc`.",
        quote(name), client.url()));
  }
  return experiment.at("experiment_id").get<std::string>();
}

std::string find_or_create_experiment(Client& client, const std::string& name) {
  if (auto id = find_experiment(client, name)) return *id;
  try {
    return client.post("experiments/create", {{"name", name}}).at("experiment_id");
  } catch (const Failure& failure) {
    if (failure.may_pass()) throw;
    // The trials of a sweep start together, and all but one lose this race.
    if (auto id = find_experiment(client, name)) return *id;
    throw;
  }
}

/// Of the runs with this tag, the one that was created first. Every writer thus picks the same.
std::optional<std::string> first_run(Client& client, const std::string& experiment,
                                     const std::string& id) {
  const Json answer =
      client.post("runs/search", {{"experiment_ids", Json::array({experiment})},
                                  {"filter", fmt::format("tags.`{}` = '{}'", kIdTag, id)},
                                  {"run_view_type", "ACTIVE_ONLY"},
                                  {"max_results", 100}});
  std::optional<std::pair<std::string, std::string>> first;
  for (const Json& run : answer.value("runs", Json::array())) {
    std::pair<std::string, std::string> rank{"", run.at("info").at("run_id")};
    for (const Json& tag : entries_of(run, "tags")) {
      if (tag.at("key") == kCreatedTag) rank.first = tag.value("value", "");
    }
    if (!first || rank < *first) first = rank;
  }
  return first ? std::optional{first->second} : std::nullopt;
}

std::string create_run(Client& client, const std::string& experiment, const TrackedRun& run,
                       const std::string& name) {
  Json tags = Json::array();
  const auto tag = [&](const char* key, const std::string& value) {
    tags.push_back({{"key", key}, {"value", value}});
  };
  tag(kIdTag, run.id);
  tag(kCreatedTag, fmt::format("{:.6f}", unix_time()));
  tag("baton.trial", run.trial);
  tag("baton.trial_dir", run.trial_dir.string());
  if (const auto user = environment("USER")) tag("mlflow.user", *user);
  const Json answer = client.post("runs/create", {{"experiment_id", experiment},
                                                  {"run_name", name},
                                                  {"start_time", milliseconds_of(run.started)},
                                                  {"tags", tags}});
  return answer.at("run").at("info").at("run_id");
}

}  // namespace

std::int64_t milliseconds_of(double seconds) {
  return seconds > 0 ? std::llround(std::min(seconds, 1e12) * 1000) : 0;
}

const Json& entries_of(const Json& run, const char* kind) {
  static const Json none = Json::array();
  return run.contains("data") && run.at("data").contains(kind) ? run.at("data").at(kind) : none;
}

std::string find_run(Client& client, const TrackedRun& run) {
  std::optional<std::string> found;
  client.retrying([&] {
    const auto experiment = find_experiment(client, run.experiment);
    if (experiment) found = first_run(client, *experiment, run.id);
  });
  if (!found) throw Refusal(fmt::format("{} does not have this run", client.url()));
  return *found;
}

std::string find_or_create_run(Client& client, const TrackedRun& run, const std::string& name) {
  std::string created;
  std::string chosen;
  // Creating is not idempotent, so each try begins with a search.
  client.retrying([&] {
    const std::string experiment = find_or_create_experiment(client, run.experiment);
    auto found = first_run(client, experiment, run.id);
    if (!found && created.empty()) {
      created = create_run(client, experiment, run, name);
      found = first_run(client, experiment, run.id);
    }
    chosen = found.value_or(created);
  });
  if (!created.empty() && created != chosen) {
    client.retrying([&] { client.post("runs/delete", {{"run_id", created}}); });
  }
  return chosen;
}

}  // namespace baton::detail::mlflow
