#include <fmt/core.h>

#include "session/data/shard_support.hpp"

namespace baton::testing {
namespace {

class NumberedFiles : public ::testing::Test {
 protected:
  NumberedFiles() {
    for (int number = 0; number < 12; ++number)
      spit(scratch_ / fmt::format("x-{}.bin", number),
           std::string(1, static_cast<char>(200 + number)));
  }

  /// What an attempt from these positions reads in "valid", a slice of the files.
  [[nodiscard]] std::vector<std::uint8_t> read_after(const Positions& positions) const {
    detail::Shards shards{{{"train", all_}, {"valid", all_.slice(2, 5)}}, 0, {}};
    shards.resume(positions, kOrigin);
    return copy_of(shards.find("valid")->scan(3).begin()->column<std::uint8_t>("data"));
  }

  Scratch scratch_;
  Dataset all_ =
      Dataset::tokens(scratch_ / "x-*.bin", {.type = ElementType::uint8, .sequence_length = 1});
};

TEST_F(NumberedFiles, ComeInTheOrderOfTheirNumbersAlsoAfterAResume) {
  Positions positions;
  EXPECT_THAT(read_after(positions), ::testing::ElementsAre(202, 203, 204));
  attempt(all_, 1, {.global_size = 2, .steps = 1}, positions);
  EXPECT_THAT(read_after(positions), ::testing::ElementsAre(202, 203, 204));
}

TEST_F(NumberedFiles, StayInTheOrderOfTheirBytesInAllDatasetsOfARunThatBeganSo) {
  Positions positions;
  attempt(Dataset::range(12), 1, {.global_size = 2, .steps = 1}, positions);
  EXPECT_THAT(read_after(positions), ::testing::ElementsAre(210, 211, 202));
  attempt(all_, 1, {.global_size = 2, .steps = 2}, positions);
  EXPECT_THAT(read_after(positions), ::testing::ElementsAre(210, 211, 202));
}

}  // namespace
}  // namespace baton::testing
