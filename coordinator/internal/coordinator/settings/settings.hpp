#pragma once

#include <baton/run_config.hpp>

#include "core/log.hpp"
#include "trial/trial.hpp"

// For the thread that calls `fit`.
namespace baton::detail {

/// A RunConfig with nothing left to look up. Rank 0 works it out for all.
struct Settings {
  RunConfig config{};  ///< With both names set, and an absolute storage path.
  LogLevel log_level = LogLevel::info;
  /// From outside the program. They have chosen `config.trackers`.
  std::optional<std::vector<std::string>> tracker_names{};
  std::vector<std::string> set_from_outside{};  ///< The keys.

  [[nodiscard]] std::filesystem::path trial_dir() const {
    return config.storage / config.experiment / config.trial;
  }
  [[nodiscard]] TrialOptions trial_options() const;
};

/// What an interpreter knows of its program. It sets them before `fit`.
struct ScriptFacts {
  std::optional<std::vector<std::string>>
      arguments{};  ///< To record in place of the process's own.
  std::filesystem::path file{};
  std::map<std::string, std::string> versions{};  ///< Its own, and its frameworks'.
};
ScriptFacts& script_facts();

/// This process's command line, as UTF-8.
std::vector<std::string> process_words();

/// With the default filled in. Zero for none.
Seconds interval_of(const CheckpointConfig& config);

/// Throws Refusal, naming the setting, for one that is not valid.
void check_keep_rules(const CheckpointConfig& rules);

/// Throws Refusal unless the experiment's and the trial's names are each one folder's, or empty.
void check_names(const RunConfig& config);

/// BATON_* variables beat the TOML file, which beats `config`. Throws Refusal, naming the setting,
/// for one that is not valid.
Settings resolve_settings(const RunConfig& config);

}  // namespace baton::detail
