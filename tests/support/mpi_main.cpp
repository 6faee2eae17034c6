// Runs GoogleTest on every rank. A failed expectation on any rank is printed with that rank, and
// fails the program on all of them.

#include <fmt/core.h>
#include <gmock/gmock.h>
#include <mpi.h>

#include <cstdio>
#include <cstdlib>
#include <string>

#include "support/mpi.hpp"

namespace {

class RankPrinter final : public testing::EmptyTestEventListener {
  void OnTestStart(const testing::TestInfo& test) override {
    test_ = fmt::format("{}.{}", test.test_suite_name(), test.name());
  }

  void OnTestPartResult(const testing::TestPartResult& part) override {
    if (!part.failed()) return;
    fmt::print(stderr, "[rank {}] {} failed at {}:{}\n{}\n", baton::testing::rank(), test_,
               part.file_name() != nullptr ? part.file_name() : "?", part.line_number(),
               part.message());
  }

  // Listeners hear of a test's end in reverse order, so this comes before rank 0 prints the
  // verdict.
  void OnTestEnd(const testing::TestInfo& test) override {
    const bool has_failed = test.result()->Failed();
    if (baton::testing::on_any_rank(has_failed) && !has_failed && baton::testing::rank() == 0) {
      ADD_FAILURE() << "It failed on another rank.";
    }
  }

  std::string test_;
};

}  // namespace

int main(int argc, char** argv) {
  int provided = 0;
  // A save's receipts travel in another way at each level.
  const int level = std::getenv("TEST_MPI_FUNNELED") ? MPI_THREAD_FUNNELED : MPI_THREAD_MULTIPLE;
  MPI_Init_thread(&argc, &argv, level, &provided);
  testing::InitGoogleMock(&argc, argv);

  testing::TestEventListeners& listeners = testing::UnitTest::GetInstance()->listeners();
  if (baton::testing::rank() != 0) delete listeners.Release(listeners.default_result_printer());
  listeners.Append(new RankPrinter);

  const bool has_failed = baton::testing::on_any_rank(RUN_ALL_TESTS() != 0);
  MPI_Finalize();
  return has_failed ? 1 : 0;
}
