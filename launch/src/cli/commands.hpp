#pragma once

// CLI11 is slow to compile, so only this folder includes it. Each command fills a plain struct and
// calls a function outside it.

#include <baton/checkpoint_config.hpp>

#include <CLI/CLI.hpp>
#include <functional>
#include <optional>
#include <string>
#include <vector>

#include "run/supervisor.hpp"

namespace baton::launch {

/// What the chosen command does once all has been parsed. It returns the exit code. A Refusal that
/// it throws becomes one line and exit code 2, and any other exception one line and 1.
using Action = std::function<int()>;

struct CommandLine {
  CLI::App app;
  /// The words after the first "--", which CLI11 never sees, so that they arrive unchanged.
  std::vector<std::string> program{};
  Action action{};

  /// Adds a command whose help ends with `examples`.
  CLI::App& add(const std::string& name, const std::string& summary, const std::string& examples,
                Action run);
};

void add_run_command(CommandLine& line);
void add_submit_command(CommandLine& line);
void add_sync_command(CommandLine& line);

/// The options that `run` and `submit` share, apart from the number of ranks.
void add_job_options(CLI::App& command, RunOptions& options);

/// `status`, `stop`, `checkpoints`, `inspect`, `verify` and `rewind`.
void add_inspect_commands(CommandLine& line);
/// `resume`, `prune` and `pin`.
void add_upkeep_commands(CommandLine& line);
void add_export_command(CommandLine& line);
void add_average_command(CommandLine& line);
void add_import_command(CommandLine& line);
void add_report_command(CommandLine& line);

/// A folder that must be given.
void add_path(CLI::App& command, const std::string& name, std::string& path,
              const std::string& help);

/// `--sort` and `--order`, which `status` and `report` share.
void add_ranking_options(CLI::App& command, std::string& sort, std::optional<Order>& order);

/// It completes an option's value by its type name: FOLDER, FILE, PROGRAM, or choices as "a|b".
void add_completion_command(CommandLine& line);

}  // namespace baton::launch
