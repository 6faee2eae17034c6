#include "tensorboard/event_folder.hpp"

#include <gmock/gmock.h>

#include <numeric>

#include "support/scratch.hpp"
#include "tensorboard/events.hpp"

namespace baton::detail::tensorboard {
namespace {

using baton::testing::slurp;
using baton::testing::spit;

class EventFiles : public ::testing::Test {
 protected:
  /// A segment holds about five reports.
  EventFolder open(std::int64_t cursor) { return {scratch_.path(), cursor, 300}; }

  static void write_up_to(EventFolder& folder, std::int64_t last) {
    for (std::int64_t step = folder.last().step + 1; step <= last; ++step) {
      const Moment moment{.step = step, .time = 1};
      SummaryRecord record;
      if (step % 7 != 0) record.add_scalar("loss", 0.5);
      folder.append(record.at(moment), moment);
    }
  }

  /// Returns the iteration that it went on after.
  std::int64_t resume(std::int64_t cursor, std::int64_t last) {
    EventFolder folder = open(cursor);
    const std::int64_t held = folder.last().step;
    write_up_to(folder, last);
    return held;
  }

  [[nodiscard]] std::vector<Path> files() const {
    std::vector<Path> paths;
    for (const auto& name : file_system().list(scratch_.path())) paths.push_back(scratch_ / name);
    return paths;
  }

  void expect_steps_up_to(std::size_t last) const {
    std::vector<std::int64_t> steps;
    for (const Path& path : files()) {
      const std::string contents = slurp(path);
      std::string_view rest = contents;
      while (const auto payload = take_record(rest)) {
        if (const auto moment = summary_moment(*payload)) steps.push_back(moment->step);
      }
      EXPECT_EQ(rest, "") << path;
    }
    std::vector<std::int64_t> expected(last);
    std::iota(expected.begin(), expected.end(), 1);
    EXPECT_EQ(steps, expected);
  }

  baton::testing::Scratch scratch_;
};

TEST_F(EventFiles, AreCutAtAnyIteration) {
  resume(0, 20);
  ASSERT_GE(files().size(), 3);
  for (std::int64_t cursor = 20; cursor >= 0; --cursor) {
    EXPECT_EQ(resume(cursor, 0), cursor);
    expect_steps_up_to(static_cast<std::size_t>(cursor));
    EXPECT_EQ(resume(cursor, 20), cursor);
    expect_steps_up_to(20);
  }
}

TEST_F(EventFiles, GoOnFromBeforeAMissingOrShortSegment) {
  resume(0, 30);
  std::filesystem::resize_file(files()[2], std::filesystem::file_size(files()[2]) - 1);
  EXPECT_THAT(resume(30, 30), ::testing::AllOf(::testing::Gt(10), ::testing::Lt(20)));
  expect_steps_up_to(30);

  std::filesystem::remove(files()[1]);
  EXPECT_THAT(resume(30, 30), ::testing::AllOf(::testing::Gt(0), ::testing::Lt(10)));
  expect_steps_up_to(30);
}

TEST_F(EventFiles, LoseOnlyTheReportWhoseBytesNeverReachedTheDisk) {
  resume(0, 3);
  std::string contents = slurp(files().back());
  contents.replace(contents.size() - 10, 10, 10, '\0');
  spit(files().back(), contents);
  EXPECT_EQ(resume(3, 4), 2);
  expect_steps_up_to(4);
}

TEST_F(EventFiles, OfOldSegmentsAreNotRead) {
  resume(0, 30);
  const Path first = files().front();
  spit(first, std::string(std::filesystem::file_size(first), 'x'));
  EXPECT_EQ(resume(28, 30), 28);
}

TEST_F(EventFiles, DoNotPileUpInACrashLoop) {
  for (int attempt = 0; attempt < 10; ++attempt) {
    EventFolder folder = open(2);
    write_up_to(folder, 4);
    folder.set_status("failed");
  }
  // Iterations 1 and 2, 3 and 4, the status, and one that is empty.
  EXPECT_EQ(files().size(), 4);
}

TEST_F(EventFiles, OfOtherWritersAreLeftAlone) {
  const std::vector<std::string> names{"events.out.tfevents.1.host.1.0", "notes",
                                       "events.out.tfevents.1.baton.1234",
                                       "events.out.tfevents.1.baton.0.0.copy"};
  for (const auto& name : names) spit(scratch_ / name, "theirs");
  resume(0, 10);
  resume(0, 10);
  for (const auto& name : names) EXPECT_EQ(slurp(scratch_ / name), "theirs");
}

}  // namespace
}  // namespace baton::detail::tensorboard
