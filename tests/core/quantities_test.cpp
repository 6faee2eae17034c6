#include "core/quantities.hpp"

#include <baton/error.hpp>

#include <gtest/gtest.h>

#include <map>
#include <string>

namespace baton::detail {
namespace {

TEST(Quantities, DurationsReadAsPeopleWriteThem) {
  const std::map<std::string, double> seconds{{"90", 90},
                                              {"90s", 90},
                                              {" 90 S ", 90},
                                              {"1h30m", 5400},
                                              {"1 hour 30 min", 5400},
                                              {"1.5h", 5400},
                                              {"500ms", 0.5},
                                              {"2d", 172800},
                                              {"30:00", 1800},
                                              {"48:00:01", 172801},
                                              {"2-00:00:00", 172800},
                                              {"1-2", 93600},
                                              {"1-02:30", 95400},
                                              {"0", 0}};
  for (const auto& [text, expected] : seconds)
    EXPECT_EQ(parse_duration(text).count(), expected) << text;
}

TEST(Quantities, DoubtfulDurationsAreRefused) {
  for (const char* text : {"", "h", "-5s", "1h30", "30m1h", "1,5h", "1:60", "1:2:3:4", "1e3", "inf",
                           "1.2.3s", "5 parsecs", "99999999999999d", "1-"}) {
    EXPECT_THROW(parse_duration(text), Refusal) << text;
  }
}

TEST(Quantities, SizesArePowersOf1024AndNeedAUnit) {
  EXPECT_EQ(parse_size("512M"), 512 << 20);
  EXPECT_EQ(parse_size("1.5 GiB"), 3 << 29);
  EXPECT_EQ(parse_size("16gb"), std::int64_t{16} << 30);
  EXPECT_EQ(parse_size("7B"), 7);
  for (const char* text : {"", "512", "G", "-1G", "1GG", "1G2M", "99999999P"}) {
    EXPECT_THROW(parse_size(text), Refusal) << text;
  }
}

TEST(Quantities, AreShownInTheirLargestUnits) {
  using Seconds = std::chrono::duration<double>;
  EXPECT_EQ(format_duration(Seconds{0.25}), "0.25s");
  EXPECT_EQ(format_duration(Seconds{59.7}), "1m00s");
  EXPECT_EQ(format_duration(Seconds{7380}), "2h03m");
  EXPECT_EQ(format_duration(Seconds{100800}), "1d04h");
  EXPECT_EQ(format_size(1023), "1023 B");
  EXPECT_EQ(format_size((1 << 20) - 1), "1.0 MiB");
}

}  // namespace
}  // namespace baton::detail
