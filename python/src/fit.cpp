#include <baton/error.hpp>
#include <baton/fit.hpp>

#include <fmt/core.h>

#include "bindings.hpp"
#include "coordinator/settings/settings.hpp"
#include "session/attempt.hpp"

namespace baton::python {
namespace {

/// Guarded by the GIL.
std::weak_ptr<void> current_train;

template <typename T>
void read_field(nb::handle fields, const char* name, T& into) {
  const nb::object value = fields[name];
  if (!nb::try_cast(value, into)) {
    throw Refusal(fmt::format("the setting {} cannot be {}", name, nb::repr(value).c_str()));
  }
}

template <typename Plain, typename T>
void read_field_as(nb::handle fields, const char* name, T& into) {
  Plain plain{};
  read_field(fields, name, plain);
  into = T{plain};
}

CheckpointConfig checkpoint_config_from(nb::handle fields) {
  using MaybeCount = std::optional<std::int64_t>;
  CheckpointConfig config;
  read_field_as<MaybeCount>(fields, "keep", config.keep);
  read_field(fields, "metric", config.metric);
  read_field(fields, "order", config.order);
  read_field_as<std::optional<double>>(fields, "interval", config.interval);
  read_field_as<double>(fields, "mean_time_between_failures", config.mean_time_between_failures);
  read_field_as<MaybeCount>(fields, "keep_last", config.keep_last);
  read_field_as<MaybeCount>(fields, "archive_every", config.archive_every);
  read_field(fields, "earliest_good_tolerance", config.earliest_good_tolerance);
  read_field(fields, "export_best", config.export_best);
  read_field(fields, "simulate", config.simulate);
  read_field(fields, "file_per_node", config.file_per_node);
  return config;
}

RunConfig run_config_from(nb::handle fields) {
  RunConfig config;
  read_field(fields, "storage", config.storage);
  read_field(fields, "experiment", config.experiment);
  read_field(fields, "trial", config.trial);
  config.checkpoints = checkpoint_config_from(fields["checkpoints"]);
  read_field(fields, "datasets", config.datasets);
  config.params = to_metrics(fields["params"]);
  read_field(fields, "may_change", config.may_change);
  read_field(fields, "seed", config.seed);
  read_field(fields, "resume_from", config.resume_from.path);
  read_field_as<std::optional<double>>(fields, "time_limit", config.time_limit);
  read_field_as<double>(fields, "stop_timeout", config.stop_timeout);
  read_field_as<double>(fields, "hang_timeout", config.hang_timeout);
  config.trackers = trackers_from(fields["trackers"]);
  read_field_as<double>(fields, "tracker_timeout", config.tracker_timeout);
  read_field_as<double>(fields, "step_timeout", config.step_timeout);
  read_field_as<std::optional<double>>(fields["recovery"], "interval", config.recovery.interval);
  read_field(fields["recovery"], "folder", config.recovery.folder);
  return config;
}

/// How `train` ended, unless it finished: the status, and a message.
using TrainFailure = std::optional<std::pair<std::string, std::string>>;

/// `train` must return its failure, and never raise.
Dict fit_from_python(const Dict& fields, const nb::typed<nb::callable, TrainFailure()>& train) {
  const RunConfig config = run_config_from(fields);
  detail::ScriptFacts& script = detail::script_facts();
  read_field(fields, "arguments", script.arguments);
  read_field(fields, "script", script.file);
  read_field(fields, "versions", script.versions);
  const auto call_train = [&] {
    const nb::gil_scoped_acquire gil;
    const auto token = std::make_shared<bool>();
    current_train = token;
    const auto failure = nb::cast<TrainFailure>(train());
    if (!failure) return;
    if (failure->first == "preempted") throw detail::Stop{};
    if (failure->first == "refused") throw Refusal(failure->second);
    throw Error(failure->second);
  };
  return fields_of(without_gil([&] { return fit(config, call_train); }));
}

}  // namespace

std::weak_ptr<void> running_train() { return current_train; }

void bind_fit(nb::module_& module) {
  nb::enum_<Order>(module, "Order").value("max", Order::max).value("min", Order::min);
  module.def("fit", &fit_from_python, "fields"_a, "train"_a);
  module.def("open_result", [](const std::filesystem::path& trial_dir) {
    return fields_of(without_gil([&] { return Result::open(trial_dir); }));
  });
}

}  // namespace baton::python
