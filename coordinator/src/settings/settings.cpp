#include "coordinator/settings/settings.hpp"

#include <baton/error.hpp>

#include <fmt/core.h>

#include <algorithm>
#include <cmath>
#include <fstream>

#include "checkpoint/retention.hpp"
#include "coordinator/settings/keys.hpp"
#include "core/address.hpp"
#include "core/process.hpp"
#include "core/reduction.hpp"
#include "core/scheduler.hpp"
#include "core/secrets.hpp"
#include "core/text.hpp"
#include "trackers/known.hpp"

namespace baton::detail {
namespace {

void check_name(std::string_view setting, const std::string& name) {
  constexpr std::size_t kLongest = 255;
  const auto refuse = [&](std::string_view problem) {
    throw Refusal(fmt::format("the {} name {} {}. It becomes the name of one folder.", setting,
                              quote(name.substr(0, kLongest)), problem));
  };
  if (name.find('/') != std::string::npos) refuse(R"(contains "/")");
  if (name.find("..") != std::string::npos) refuse(R"(contains "..")");
  if (name == ".") refuse("is not allowed");
  if (name.size() > kLongest) refuse(fmt::format("is longer than {} bytes", kLongest));
  if (!is_utf8(name)) refuse("is not UTF-8");
  if (std::ranges::any_of(name, [](unsigned char c) { return c < ' ' || c == 0x7F; })) {
    refuse("contains a control character");
  }
}

void check_duration(std::string_view setting, Seconds value) {
  if (std::isnan(value.count()) || value.count() < 0) {
    throw Refusal(fmt::format("{} is {} s, but must not be negative", setting, value.count()));
  }
}

void check_rule_count(std::string_view setting, const std::optional<Count>& count) {
  if (!count || *count >= 1) return;
  throw Refusal(fmt::format("{} is {}, but must be at least 1. Leave it unset for no such rule.",
                            setting, std::int64_t{*count}));
}

void check_tolerance(const CheckpointConfig& checkpoints) {
  if (!checkpoints.earliest_good_tolerance) return;
  const double tolerance = *checkpoints.earliest_good_tolerance;
  if (std::isnan(tolerance) || tolerance < 0 || tolerance >= 1) {
    throw Refusal(fmt::format(
        "checkpoints.earliest_good_tolerance is {}, but must be at least 0 and below 1. It is a "
        "fraction of the best score: 0.005 is 0.5%.",
        tolerance));
  }
  if (checkpoints.metric.empty()) {
    throw Refusal(
        "checkpoints.earliest_good_tolerance compares scores, but checkpoints.metric is empty. "
        "Name the metric, and set checkpoints.order.");
  }
}

void check(const RunConfig& config) {
  check_names(config);
  if (config.storage.native().find('\0') != std::string::npos) {
    throw Refusal("the storage path contains a NUL byte");
  }
  check_keep_rules(config.checkpoints);
  check_duration("checkpoints.interval", config.checkpoints.interval.value_or(Seconds{}));
  check_duration("checkpoints.mean_time_between_failures",
                 config.checkpoints.mean_time_between_failures);
  check_duration("recovery.interval", config.recovery.interval.value_or(Seconds{}));
  check_duration("time_limit", config.time_limit.value_or(Seconds{}));
  check_duration("stop_timeout", config.stop_timeout);
  check_duration("hang_timeout", config.hang_timeout);
  check_duration("step_timeout", config.step_timeout);
  check_duration("tracker_timeout", config.tracker_timeout);
  check_tracker_names(config.trackers);
}

std::vector<std::string> program_arguments() {
  if (const auto& given = script_facts().arguments) return *given;
  const std::vector<std::string> words = process_words();
  return {words.begin() + (words.empty() ? 0 : 1), words.end()};
}

Metrics describe_settings(const RunConfig& config) {
  const CheckpointConfig& checkpoints = config.checkpoints;
  Metrics settings{
      {"checkpoints/interval", interval_of(checkpoints).count()},
      {"checkpoints/mean_time_between_failures", checkpoints.mean_time_between_failures.count()},
      {"seed", std::to_string(config.seed)},  // As text, since JSON readers round large numbers.
      {"stop_timeout", config.stop_timeout.count()},
      {"hang_timeout", config.hang_timeout.count()},
      {"step_timeout", config.step_timeout.count()}};
  if (checkpoints.export_best) settings.set("checkpoints/export_best", true);
  if (config.time_limit) settings.set("time_limit", config.time_limit->count());
  return settings;
}

}  // namespace

TrialOptions Settings::trial_options() const {
  return {.folder = trial_dir(),
          .experiment = config.experiment,
          .trial = config.trial,
          .checkpoints = config.checkpoints,
          .params = config.params,
          .may_change = config.may_change,
          .resume_from = config.resume_from.path,
          .settings = describe_settings(config),
          .set_from_outside = set_from_outside,
          .arguments = redact_words(program_arguments())};
}

Trackers default_trackers() noexcept { return {trackers::tensorboard()}; }

ScriptFacts& script_facts() {
  static ScriptFacts facts;
  return facts;
}

std::vector<std::string> process_words() {
  std::vector<std::string> words;
  std::ifstream in{"/proc/self/cmdline"};
  for (std::string word; std::getline(in, word, '\0');)
    words.push_back(from_code_points(code_points(word)));
  return words;
}

Seconds interval_of(const CheckpointConfig& config) {
  const bool has_own_rule = config.mean_time_between_failures > Seconds{};
  return config.interval.value_or(has_own_rule ? Seconds{} : std::chrono::minutes{30});
}

void check_keep_rules(const CheckpointConfig& rules) {
  if (const auto keep = rules.keep; keep && *keep < 1) {
    throw Refusal(
        fmt::format("checkpoints.keep is {}, but must be at least 1. Leave it unset to "
                    "keep every checkpoint.",
                    std::int64_t{*keep}));
  }
  check_rule_count("checkpoints.keep_last", rules.keep_last);
  check_rule_count("checkpoints.archive_every", rules.archive_every);
  check_tolerance(rules);
  if (rules.export_best || rules.earliest_good_tolerance) {
    require_order(rules.metric, rules.order, "checkpoints.order");
  }
}

void check_names(const RunConfig& config) {
  check_name("experiment", config.experiment);
  check_name("trial", config.trial);
}

Settings resolve_settings(const RunConfig& config) {
  Settings settings{config};
  Variables variables = environment_with_prefix("BATON_");
  variables.merge(variables_from_file(variables));
  apply_variables(settings, variables);

  RunConfig& resolved = settings.config;
  if (resolved.experiment.empty()) resolved.experiment = program_invocation_short_name;
  if (resolved.trial.empty()) resolved.trial = scheduler_array_index().value_or("main");
  if (resolved.storage.empty())
    throw Refusal(R"(the storage path is empty. Use "." for the working folder.)");
  resolved.storage = full_path(resolved.storage);
  if (Path& source = resolved.resume_from.path; is_address(source)) source = full_path(source);
  refuse_address(resolved.recovery.folder, "recovery.folder");
  if (resolved.recovery.folder.empty()) resolved.recovery.folder = "/dev/shm";
  resolved.recovery.folder = std::filesystem::absolute(resolved.recovery.folder);
  resolved.params = redact(resolve(resolved.params));
  if (settings.tracker_names) {
    check_tracker_names(resolved.trackers);
    resolved.trackers = choose_trackers(*settings.tracker_names, resolved.trackers);
  }
  check(resolved);
  return settings;
}

}  // namespace baton::detail
