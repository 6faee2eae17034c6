#include "checkpoint/format/shared_params.hpp"

#include <gmock/gmock.h>

#include <limits>

#include "checkpoint/storage/stored_checkpoint.hpp"
#include "support/scratch.hpp"

namespace baton::detail {
namespace {

const Metrics* address_of(const Metrics& params) { return &params; }

Summary read_back(const Summary& summary) {
  const baton::testing::Scratch scratch;
  baton::testing::spit(scratch.path() / kStateFile,
                       encode_head(summary, {.files = {{"state.h5"}}}));
  return StoredCheckpoint{scratch.path()}.summary();
}

TEST(SharedParams, EqualOnesAreHeldOnceEvenWithNaN) {
  const Metrics params{{"lr", 1e-7}, {"limit", std::numeric_limits<double>::quiet_NaN()}};
  const Summary written{.iteration = 1, .params = params};
  const Summary first = read_back(written);
  const Summary second = read_back({.iteration = 2, .params = params});
  const Summary changed = read_back({.iteration = 3, .params = Metrics{{"lr", 2}}});

  EXPECT_EQ(address_of(first.params), address_of(written.params));
  EXPECT_EQ(address_of(second.params), address_of(written.params));
  EXPECT_EQ(address_of(changed.params)->number("lr"), 2);
}

TEST(SharedParams, NoKeyOrTextIsTakenForTheirStartOrEnd) {
  const std::string mimic = R"(x,"params":{"a":1},"positions":{)";
  const Metrics values{{mimic, mimic}, {"params", 1}, {"positions", "{"}, {"z,", "},"}};
  const Summary read = read_back(
      {.metrics = values, .params = values, .positions = {{"a", {}}, {"params", values}}});

  EXPECT_TRUE(read.metrics == values);
  EXPECT_TRUE(*address_of(read.params) == values);
  EXPECT_TRUE(read.positions.at("params") == values);
}

}  // namespace
}  // namespace baton::detail
