#include <baton/mpi.hpp>
#include <baton/session.hpp>

#include <gmock/gmock.h>

#include <string>
#include <vector>

#include "support/scratch.hpp"

namespace baton {
namespace {

void expect_default_getters() {
  EXPECT_EQ(session::get_world_size(), 1);
  EXPECT_EQ(session::get_world_rank(), 0);
  EXPECT_EQ(session::get_local_rank(), 0);
  EXPECT_EQ(session::get_local_world_size(), 0);
  EXPECT_EQ(session::get_node_rank(), 0);
  EXPECT_EQ(session::get_experiment_name(), "");
  EXPECT_EQ(session::get_trial_name(), "");
  EXPECT_EQ(session::get_trial_id(), "");
  EXPECT_TRUE(session::get_trial_dir().empty());
  EXPECT_TRUE(session::get_trial_resources().nodes.empty());
  EXPECT_FALSE(session::get_checkpoint());
  EXPECT_EQ(session::get_dataset_shard("any"), nullptr);
  EXPECT_FALSE(session::should_checkpoint());
  EXPECT_EQ(session::get_communicator(), MPI_COMM_SELF);
}

void expect_collectives_of_one_rank(const std::filesystem::path& files) {
  std::vector<int> values{1, 2};
  State state;
  state.replicated("values", values);
  const Metrics own{{"loss", mean(0.5, 3)}, {"note", "text"}};
  const Metrics reduced{{"loss", 0.5}, {"note", "text"}};
  EXPECT_EQ(session::report(own), reduced);
  EXPECT_EQ(session::report(own, state), reduced);
  EXPECT_EQ(session::report(own, Checkpoint::from_directory(files)), reduced);
  const Image dot{std::vector{0.5F}, {1, 1}};
  session::log_image("dot", dot);
  session::log_table("ragged", {.rows = {{dot}}});
  session::wait_for_checkpoint();
  session::all_reduce(values, Op::sum);
  session::broadcast(values);
  session::barrier();
  EXPECT_THAT(session::all_gather(values), ::testing::ElementsAre(1, 2));
}

TEST(OutsideASession, EachFunctionWarnsOnceAndTouchesNeitherMpiNorAFile) {
  const testing::Scratch scratch;
  testing::spit(scratch / "own.txt", "mine");
  const auto before = std::filesystem::current_path();
  std::filesystem::current_path(scratch.path());
  const auto warnings = [&] {
    ::testing::internal::CaptureStderr();
    expect_default_getters();
    expect_collectives_of_one_rank(scratch.path());
    return ::testing::internal::GetCapturedStderr();
  };
  const std::string first = warnings();
  EXPECT_EQ(warnings(), "");
  std::filesystem::current_path(before);

  const std::vector<std::string> names{"get_world_size",
                                       "get_world_rank",
                                       "get_local_rank",
                                       "get_local_world_size",
                                       "get_node_rank",
                                       "get_experiment_name",
                                       "get_trial_name",
                                       "get_trial_id",
                                       "get_trial_dir",
                                       "get_trial_resources",
                                       "get_checkpoint",
                                       "get_dataset_shard",
                                       "should_checkpoint",
                                       "get_communicator",
                                       "report",
                                       "wait_for_checkpoint",
                                       "all_reduce",
                                       "broadcast",
                                       "barrier",
                                       "all_gather",
                                       "log_image",
                                       "log_table"};
  EXPECT_EQ(std::ranges::count(first, '\n'), std::ssize(names));
  for (const std::string& name : names) {
    EXPECT_THAT(first,
                ::testing::HasSubstr(name + "() was called outside baton::fit, so it returns"));
  }
  int has_started = 0;
  MPI_Initialized(&has_started);
  EXPECT_EQ(has_started, 0);
  EXPECT_EQ(testing::slurp(scratch / "own.txt"), "mine");
  EXPECT_EQ(std::distance(std::filesystem::directory_iterator{scratch.path()}, {}), 1);
}

}  // namespace
}  // namespace baton
