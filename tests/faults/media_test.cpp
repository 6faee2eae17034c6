// Pictures on a simulated disk: what a power cut leaves of them, and what a failure costs.

#include <baton/baton.hpp>

#include <gmock/gmock.h>

#include <algorithm>
#include <cerrno>
#include <sstream>
#include <thread>

#include "support/simulated_disk.hpp"
#include "trial/journal_reader.hpp"

namespace baton::testing {
namespace {

constexpr std::string_view kPaintedTrial = "/runs/test/main/";

struct PaintedRun {
  Result result{};
  Disk at_checkpoint{};  ///< Just after the checkpoint of iteration 2 got its name.
  Disk at_end{};
  std::vector<Operation> media_operations{};
  bool training_thread_synced = false;
};

/// Three reports, each with an image and a table of `cells`. The second saves.
PaintedRun paint(const std::function<Fate(const Operation&)>& fate, std::size_t cells = 1) {
  PaintedRun run;
  const auto training_thread = std::this_thread::get_id();
  const auto before = [&](const Operation& operation) {
    if (operation.path.find("/media") == std::string::npos) return Fate{};
    run.media_operations.push_back(operation);
    if (operation.kind == "sync" && std::this_thread::get_id() == training_thread) {
      run.training_thread_synced = true;
    }
    return fate ? fate(operation) : Fate{};
  };
  const auto after = [&](const Operation& operation, const Disk& disk) {
    if (operation.kind == "rename" && operation.path.find("/checkpoints/") != std::string::npos) {
      run.at_checkpoint = disk;
    }
  };
  SimulatedFileSystem files{{}, {before, after}};
  const detail::ScopedFileSystem scope{files};
  const RunConfig config{.storage = "/runs", .experiment = "test", .trial = "main", .trackers = {}};
  run.result = fit(config, [&] {
    for (int step = 1; step <= 3; ++step) {
      const Image image{std::vector<double>(4, step / 4.0), {2, 2}};
      session::log_image("image", image);
      session::log_table("table", {{"a"}, std::vector(cells, std::vector{image})});
      if (step == 2) {
        session::report({}, State{}.replicated("step", step));
        session::wait_for_checkpoint();
      } else {
        session::report({});
      }
    }
  });
  run.at_end = files.snapshot();
  return run;
}

/// How many of the files that the journal names on `disk` are whole, and how many are not.
std::pair<int, int> whole_and_lost(const Disk& disk, const PaintedRun& run) {
  auto found = disk.tree();
  const auto written = run.at_end.tree();
  std::pair counts{0, 0};
  const auto count = [&](const Path& file) {
    const std::string path = kPaintedTrial / file;
    const bool is_whole =
        found[path] == written.at(path) && found[path].ends_with("IEND\xAE\x42\x60\x82");
    ++(is_whole ? counts.first : counts.second);
  };
  std::istringstream lines{found.at(Path{kPaintedTrial} / "metrics.jsonl")};
  for (std::string text; std::getline(lines, text);) {
    const detail::JournalLine line = detail::parse_journal_line(text).value();
    for (const TrackedImage& image : line.images) {
      count(image.file);
      for (const auto& row : image.rows) std::ranges::for_each(row, count);
    }
  }
  return counts;
}

TEST(Pictures, AreDurableWithTheLinesThatNameThem) {
  for (const int cells : {1, 300}) {  // So many start a sync of their own.
    const PaintedRun run = paint({}, static_cast<std::size_t>(cells));
    EXPECT_EQ(whole_and_lost(run.at_checkpoint.after({}), run), std::pair(2 * (2 + cells), 0));
    EXPECT_EQ(whole_and_lost(run.at_end.after({}), run), std::pair(3 * (2 + cells), 0));
    EXPECT_FALSE(run.training_thread_synced);
  }
}

TEST(Pictures, NeedEachOfTheirSyncs) {
  for (const Operation& left_out : paint({}).media_operations) {
    if (!left_out.kind.starts_with("sync")) continue;
    const PaintedRun run =
        paint([&](const Operation& one) { return Fate{.takes_effect = one != left_out}; });
    EXPECT_GT(whole_and_lost(run.at_checkpoint.after({}), run).second +
                  whole_and_lost(run.at_end.after({}), run).second,
              0)
        << left_out.describe();
  }
}

TEST(Pictures, NoFailureFailsTheRunOrCostsMoreThanOne) {
  const std::vector<Operation> operations = paint({}).media_operations;
  ASSERT_GT(operations.size(), 27);
  for (const Operation& failing : operations) {
    for (const bool takes_effect : {false, true}) {
      SCOPED_TRACE(failing.describe());
      const PaintedRun run = paint(
          [&](const Operation& one) { return one == failing ? Fate{EIO, takes_effect} : Fate{}; });
      EXPECT_EQ(run.result.status, Status::finished) << run.result.error;
      const auto [whole, lost] = whole_and_lost(run.at_end, run);
      EXPECT_GE(whole, 7);
      EXPECT_EQ(lost, 0);
    }
  }
}

}  // namespace
}  // namespace baton::testing
