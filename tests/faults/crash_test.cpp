#include <fmt/core.h>
#include <gmock/gmock.h>

#include <algorithm>
#include <array>
#include <cerrno>
#include <regex>

#include "core/files.hpp"
#include "core/log.hpp"
#include "faults/recovery_check.hpp"

namespace baton::testing {
namespace {

using ::testing::IsEmpty;

struct Scenario {
  const char* name;
  Format format;
  bool needs_repair = false;
};

constexpr Scenario kState{"State", Format::state};
constexpr Scenario kDirectory{"Directory", Format::directory};
constexpr Scenario kRankFiles{"RankFiles", Format::rank_files};
constexpr Scenario kRepair{"Repair", Format::state, true};
constexpr std::array kScenarios{kState, kDirectory, kRankFiles, kRepair};

void PrintTo(const Scenario& scenario, std::ostream* out) { *out << scenario.name; }

/// A trial with all that a start can have to repair: a pruning and a save that were cut short, a
/// damaged newest checkpoint, a torn journal that must also be rolled back, and half a run.json.
Moment wreck() {
  const Attempt first = attempt({}, {.keeps_moments = true});
  Moment moment = *std::ranges::find(
      first.moments, fmt::format("rename 1 of {}/checkpoints/checkpoint_000004", kTrial),
      &Moment::label);
  SimulatedFileSystem files{moment.disk};
  const detail::ScopedFileSystem scope{files};
  const Path trial{kTrial};
  const auto open = [&](const char* name) {
    return files.open(trial / name, detail::OpenMode::update);
  };
  detail::write_at(*open("checkpoints/checkpoint_000006/state.h5"), 5000, detail::bytes_of("rot"));
  detail::make_directories(trial / "checkpoints/.saving_000008_1");
  detail::replace_file(trial / "checkpoints/.saving_000008_1/state.h5", "half");
  open("run.json")->resize(100);
  const std::string lines = detail::read_file(trial / "metrics.jsonl", 4096);
  const std::string torn = R"({"iteration": 8, "time": torn)";
  detail::replace_file(trial / "metrics.jsonl", lines + torn);

  const std::string id = moment.promises.trial_id;
  const std::string third_on = lines.substr(lines.find(R"({"iteration": 3)"));
  return {files.snapshot().after({Loss::none, Loss::none}),
          {{kBest}, 7, 0, id, {third_on, torn}, 6}};
}

Moment start_of(const Scenario& scenario) { return scenario.needs_repair ? wreck() : Moment{}; }

struct Sweep {
  Complaints complaints{};
  int moments = 0;
  int crashes = 0;
  int distinct = 0;
};

/// What a recovery depends on. The many crashes that leave the same need only one.
std::string fingerprint(const Moment& moment) {
  std::string text =
      fmt::format("{} {}", moment.promises.durable.size(), moment.promises.finished_at);
  for (const auto& [path, contents] : moment.disk.tree()) {
    if (!path.starts_with("/runs") || path.ends_with(".log")) continue;
    text += fmt::format(" {} {}", path, std::hash<std::string>{}(contents));
  }
  return text;
}

/// Kills the process, and cuts the power in each way, at each moment. Stops at the first complaint.
Sweep crash_at_each_moment(const Scenario& scenario, std::function<Fate(const Operation&)> fate) {
  constexpr int kRandomCuts = 12;
  const Attempt run = attempt(start_of(scenario), {scenario.format, 7, std::move(fate), true});
  EXPECT_EQ(run.result.status, Status::finished) << run.result.error;

  Sweep sweep;
  std::set<std::string> seen;
  unsigned seed = 0;
  for (const Moment& moment : run.moments) {
    std::vector<PowerCut> cuts{
        {Loss::all, Loss::all}, {Loss::all, Loss::none}, {Loss::none, Loss::all}};
    for (int i = 0; i < kRandomCuts; ++i) cuts.push_back({Loss::random, Loss::random, ++seed});
    std::vector<Moment> outcomes{moment};
    for (const PowerCut& cut : cuts) {
      if (Moment left = moment.after(cut); seen.insert(fingerprint(left)).second) {
        outcomes.push_back(std::move(left));
      }
    }
    ++sweep.moments;
    sweep.crashes += 1 + static_cast<int>(cuts.size());
    for (const Moment& outcome : outcomes) {
      ++sweep.distinct;
      sweep.complaints = check_recovery(outcome, scenario.format);
      if (!sweep.complaints.empty()) return sweep;
    }
  }
  return sweep;
}

bool is_any_of(const std::string& kind, std::initializer_list<std::string_view> kinds) {
  return std::ranges::count(kinds, kind) > 0;
}

/// One run in which `target` fails, and with `stays_full` all later ones that need space too.
Attempt fail_at(const Moment& start, Format format, const Operation& target, Fate fate,
                bool stays_full) {
  bool has_failed = false;
  Attempt run = attempt(start, {format, 7, [&](const Operation& operation) {
                                  const bool needs_space = is_any_of(
                                      operation.kind, {"create", "write", "make_directory"});
                                  if (has_failed && stays_full && needs_space)
                                    return Fate{ENOSPC, false};
                                  has_failed = has_failed || operation == target;
                                  return operation == target ? fate : Fate{};
                                }});
  // How often the journal looks at itself depends on the clock.
  EXPECT_TRUE(has_failed || (is_any_of(target.kind, {"status", "read"}) &&
                             target.path.ends_with("/metrics.jsonl")));
  return run;
}

void expect_honest_result(const Attempt& run, const Operation& target, bool stays_full) {
  EXPECT_THAT(run.complaints, IsEmpty());
  EXPECT_NE(run.result.status, Status::refused) << run.result.error;
  if (target.path.find("/.saving_") != std::string::npos &&
      is_any_of(target.kind, {"create", "write", "resize", "sync", "close", "rename"})) {
    EXPECT_FALSE(run.failed_saves.empty()) << "the error went unnoticed";
  }
  if (run.failed_saves.empty()) return;
  const bool last_has_failed = run.failed_saves.back() == 6;
  if (last_has_failed || !stays_full) {
    EXPECT_EQ(run.result.status, last_has_failed ? Status::failed : Status::finished)
        << run.result.error;
  }
  EXPECT_TRUE(stays_full || run.failed_saves.size() == 1) << "a later save failed too";
}

class Storage : public ::testing::TestWithParam<Scenario> {};

TEST_P(Storage, KeepsItsPromisesThroughACrashAfterEachOperation) {
  const Sweep sweep = crash_at_each_moment(GetParam(), {});
  EXPECT_THAT(sweep.complaints, IsEmpty());
  fmt::print("{} crashes at {} moments left {} disks to recover\n", sweep.crashes, sweep.moments,
             sweep.distinct);
}

TEST_P(Storage, KeepsItsPromisesWhenEachOperationFailsInTurn) {
  const Format format = GetParam().format;
  const Moment start = start_of(GetParam());
  const std::vector<Operation> operations = attempt(start, {format}).operations;
  int runs = 0;
  for (const Operation& target : operations) {
    std::vector<std::pair<Fate, bool>> faults{{{EIO, false}, false}};
    if (!is_any_of(target.kind, {"open", "read", "size", "status", "list"})) {
      faults.push_back({{EIO, true}, false});
      faults.push_back({{ENOSPC, target.kind == "write"}, true});
    }
    for (const auto& [fate, stays_full] : faults) {
      SCOPED_TRACE(fmt::format("{} fails with {}; takes effect: {}", target.describe(), fate.error,
                               fate.takes_effect));
      ++runs;
      const Attempt run = fail_at(start, format, target, fate, stays_full);
      expect_honest_result(run, target, stays_full);
      EXPECT_THAT(check_recovery(run.end, format), IsEmpty());
      EXPECT_THAT(check_recovery(run.end.after({}), format), IsEmpty());
    }
  }
  fmt::print("{} faults in {} operations\n", runs, operations.size());
}

INSTANTIATE_TEST_SUITE_P(Of, Storage, ::testing::ValuesIn(kScenarios),
                         ::testing::PrintToStringParamName());

TEST(OpenedResult, WarnsOfAJournalThatEndsBeforeTheRunDid) {
  SimulatedFileSystem files{attempt({}, {}).end.disk};
  const detail::ScopedFileSystem scope{files};
  const Path journal = Path{kTrial} / "metrics.jsonl";
  const std::string lines = detail::read_file(journal, 4096);
  detail::replace_file(journal, lines.substr(0, lines.size() - 2) + ",}\n");

  detail::set_log_file("/log");
  EXPECT_EQ(Result::open(kTrial).metrics.number("step"), 6);
  detail::set_log_file({});
  EXPECT_THAT(detail::read_file("/log", 4096),
              ::testing::HasSubstr("metrics.jsonl has no readable line for iterations 7 to 7"));
}

struct SyncKind {
  const char* name;
  const char* pattern;  ///< Of the operation's kind and path.
  Scenario scenario = kState;

  [[nodiscard]] std::function<bool(const Operation&)> matcher() const {
    return [regex = std::regex{pattern}](const Operation& operation) {
      return std::regex_match(operation.kind + " " + operation.path, regex);
    };
  }
};

constexpr std::array kSyncKinds{
    SyncKind{"StateFile", "sync .*/state.h5"},
    SyncKind{"RankFiles", "sync .*/rank-.*", kRankFiles},
    SyncKind{"ProgramsFiles", "sync .*/files/.*", kDirectory},
    SyncKind{"ProgramsFolders", "sync_directory .*/.saving_.*/files.*", kDirectory},
    SyncKind{"StagingFolder", "sync_directory .*/.saving_[0-9_]+"},
    SyncKind{"Journal", "sync .*/metrics.jsonl"},
    SyncKind{"CheckpointsFolder", "sync_directory .*/checkpoints"},
    SyncKind{"FolderBeingPruned", "sync_directory .*/.pruning_.*", kDirectory},
    SyncKind{"RunRecord", "sync .*/.run.json.new"},
    SyncKind{"TrialFolder", "sync_directory .*/main"},
    SyncKind{"FoldersAboveTheTrial", "sync_directory /(runs(/test)?)?"},
    SyncKind{"RolledBackLines", "sync .*/logs/.metrics-.*", kRepair},
    SyncKind{"LogsFolder", "sync_directory .*/logs", kRepair}};

void PrintTo(const SyncKind& kind, std::ostream* out) { *out << kind.name; }

class CrashCheck : public ::testing::TestWithParam<SyncKind> {};

TEST_P(CrashCheck, FailsWithoutTheSyncOf) {
  const auto matches = GetParam().matcher();
  const Sweep sweep = crash_at_each_moment(GetParam().scenario, [&](const Operation& operation) {
    return Fate{.takes_effect = !matches(operation)};
  });
  ASSERT_FALSE(sweep.complaints.empty());
  fmt::print("{}\n", sweep.complaints.front());
}

INSTANTIATE_TEST_SUITE_P(The, CrashCheck, ::testing::ValuesIn(kSyncKinds),
                         ::testing::PrintToStringParamName());

TEST(SyncKinds, CoverEverySyncThatARunMakes) {
  for (const Scenario& scenario : kScenarios) {
    std::vector<Operation> left = attempt(start_of(scenario), {scenario.format}).operations;
    for (const SyncKind& kind : kSyncKinds) std::erase_if(left, kind.matcher());
    for (const Operation& operation : left) {
      EXPECT_FALSE(operation.kind.starts_with("sync")) << operation.describe();
    }
  }
}

}  // namespace
}  // namespace baton::testing
