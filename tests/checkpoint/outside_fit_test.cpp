// Checkpoints that are written with no run, and restores that are lenient.

#include <baton/checkpoint.hpp>
#include <baton/error.hpp>

#include <gmock/gmock.h>

#include <random>
#include <string>
#include <vector>

#include "support/scratch.hpp"

namespace baton::testing {
namespace {

TEST(OutsideFit, WritesACheckpointThatRestoresLeniently) {
  const Scratch scratch;
  const std::vector<float> stored{1.5F, -2};
  const std::mt19937 engine{7};
  State saved;
  saved.replicated("body", stored).replicated("head", stored).replicated("engine", engine);
  const Checkpoint checkpoint = Checkpoint::write(scratch / "made", saved);
  EXPECT_THROW(Checkpoint::write(scratch / "made", saved), Refusal);
  EXPECT_TRUE(checkpoint.params().empty());

  std::vector<BFloat16> body;
  std::vector<float> head(3);
  std::minstd_rand other{1};
  State state;
  state.replicated("body", body).replicated("head", head).replicated("engine", other);
  EXPECT_THROW(checkpoint.restore(state, {.cast = true}), Refusal);
  EXPECT_TRUE(body.empty());

  EXPECT_THAT(checkpoint.restore(state, {.strict = false, .cast = true}),
              ::testing::ElementsAre("engine", "head"));
  EXPECT_THAT(body, ::testing::ElementsAre(BFloat16::from_float(1.5F), BFloat16::from_float(-2)));
  EXPECT_THAT(head, ::testing::Each(0));
}

}  // namespace
}  // namespace baton::testing
