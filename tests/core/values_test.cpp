#include <baton/error.hpp>
#include <baton/metrics.hpp>
#include <baton/shape.hpp>

#include <algorithm>
#include <array>
#include <bit>
#include <cmath>
#include <limits>
#include <map>
#include <nlohmann/json.hpp>
#include <random>
#include <ranges>

#include "core/element.hpp"
#include "core/json.hpp"
#include "core/reduction.hpp"
#include "core/text.hpp"
#include "support/scratch.hpp"

namespace baton::detail {
namespace {

using ::testing::AllOf;
using ::testing::ElementsAre;
using ::testing::HasSubstr;
using testing::message_of;
using Limits = std::numeric_limits<double>;
constexpr double kNaN = Limits::quiet_NaN();
constexpr double kInfinity = Limits::infinity();

template <typename... Integers>
void expect_whole_numbers() {
  const auto check = [](auto seven) {
    EXPECT_EQ(std::get<std::int64_t>(Metrics{{"n", seven}}.at("n")), 7);
    EXPECT_EQ(Count{seven}, 7);
    EXPECT_THAT((Shape{seven, seven}.extents), ElementsAre(7, 7));
    EXPECT_THAT(Shape(std::array{seven}).extents, ElementsAre(7));
    EXPECT_EQ(mean(seven, seven), mean(7.0, 7.0));
  };
  (check(Integers{7}), ...);
}

TEST(Integers, OfEveryTypeAreAccepted) {
  expect_whole_numbers<signed char, unsigned char, short, unsigned short, int, unsigned, long,
                       unsigned long, long long, unsigned long long>();
}

TEST(ManyMetrics, StayInTheOrderOfTheirKeysInWhateverOrderTheyCome) {
  static_assert(std::ranges::bidirectional_range<Metrics>);
  std::mt19937 engine{1};
  std::map<std::string, std::int64_t> expected;
  Metrics metrics;
  for (std::int64_t step = 0; step < 5000; ++step) {
    const std::string key = std::to_string(engine() % 3000);
    ASSERT_EQ(metrics.contains(key), expected.contains(key));
    metrics.set(key, step);
    expected[key] = step;
  }
  Metrics in_order;
  for (const auto& [key, value] : expected) in_order.set(key, value);
  Metrics reversed;
  for (const auto& [key, value] : metrics | std::views::reverse) reversed.set(key, value);

  EXPECT_EQ(metrics.size(), std::ssize(expected));
  EXPECT_TRUE(std::ranges::equal(keys_of(metrics), std::views::keys(expected)));
  EXPECT_TRUE(metrics == in_order);
  EXPECT_TRUE(metrics == reversed);
}

TEST(Integers, BeyondInt64NeverTurnNegative) {
  constexpr auto kLargest = std::numeric_limits<std::uint64_t>::max();
  EXPECT_EQ(Count{kLargest}, std::numeric_limits<std::int64_t>::max());
  EXPECT_EQ(std::get<double>(Metrics{{"n", kLargest}}.at("n")), 0x1p64);
}

TEST(Metrics, KeepEachValuesKind) {
  const Metrics metrics{
      {"flag", true}, {"real", 0.5F}, {"literal", "a"}, {"view", std::string_view{"b"}}};
  EXPECT_TRUE(std::get<bool>(metrics.at("flag")));
  EXPECT_EQ(std::get<double>(metrics.at("real")), 0.5);
  EXPECT_EQ(std::get<std::string>(metrics.at("literal")), "a");
  EXPECT_EQ(std::get<std::string>(metrics.at("view")), "b");
  EXPECT_EQ(metrics.number("flag"), 1);
}

TEST(Metrics, FlattenWhenNested) {
  const Metrics metrics{{"eval", Metrics{{"loss", 1}, {"top", Metrics{{"5", 2}}}}},
                        {"bare", {{"x", 3}}},
                        {"none", Metrics{}}};
  EXPECT_EQ(metrics, (Metrics{{"bare/x", 3}, {"eval/loss", 1}, {"eval/top/5", 2}}));
}

TEST(Metrics, CanBeNestedInThemselves) {
  Metrics metrics{{"a", 1}};
  metrics.set("old", metrics);
  EXPECT_THAT(keys_of(metrics), ElementsAre("a", "old/a"));
}

TEST(Metrics, AreInKeyOrderAndKeepTheLastValueSet) {
  Metrics metrics{{"b", 1}, {"c", 2}, {"a", 3}, {"b", 4}};
  metrics.set("c", "text");
  EXPECT_EQ(to_json_text(metrics), R"({"a": 3, "b": 4, "c": "text"})");
}

TEST(Metrics, ExplainAMissingKeyAndTextThatIsNoNumber) {
  const Metrics metrics{{"loss", 1}, {"name", "x"}};
  EXPECT_FALSE(metrics.contains("los"));
  EXPECT_THAT(message_of<Error>([&] { return metrics.number("los"); }),
              AllOf(HasSubstr(R"("los")"), HasSubstr(R"("loss", "name")")));
  EXPECT_THAT(message_of<Error>([&] { return metrics.number("name"); }), HasSubstr("not a number"));
}

TEST(Metrics, RefuseAKeyOrPrefixThatIsEmptyOrNotUtf8) {
  Metrics metrics;
  for (const char* key : {"", "\xff", "\xc0\x80", "\xed\xa0\x80", "\xf4\x90\x80\x80", "\xe2\x82"}) {
    EXPECT_THROW(metrics.set(key, 1), Error) << quote(key);
    EXPECT_THROW(metrics.set(key, Metrics{{"loss", 1}}), Error) << quote(key);
  }
  EXPECT_TRUE(metrics.empty());
}

double reduced(const std::vector<Reduced>& shares) {
  Metrics total{{"x", shares[0]}};
  for (std::size_t rank = 1; rank < shares.size(); ++rank) {
    merge_reduced(total, 0, {{"x", shares[rank]}}, static_cast<int>(rank));
  }
  return std::get<double>(resolve(total).at("x"));
}

TEST(Reduction, GivesTheWeightedMeanSumLeastAndGreatest) {
  EXPECT_EQ(reduced({mean(1, 1), mean(5, 3), mean(10, 4)}), 7);
  EXPECT_EQ(reduced({sum(1), sum(-4), sum(10)}), 7);
  EXPECT_EQ(reduced({min(1), min(-4), min(10)}), -4);
  EXPECT_EQ(reduced({max(1), max(10), max(-4)}), 10);
}

TEST(Reduction, KeepsTheMeanOfEqualValuesExact) {
  for (const double value : {0.1, Limits::max(), kInfinity}) {
    EXPECT_EQ(reduced({mean(value, 3), mean(value, 7), mean(value, 11)}), value);
  }
}

TEST(Reduction, LeavesOutARankOfWeightZeroEvenIfItIsNaN) {
  EXPECT_EQ(reduced({mean(kNaN, 0), mean(2), mean(kInfinity, 0), mean(4)}), 3);
  EXPECT_TRUE(std::isnan(reduced({mean(1, 0), mean(2, 0)})));
}

TEST(Reduction, PassesOnANaNFromAnyRank) {
  for (const auto kind : {sum, min, max, +[](double value) { return mean(value); }}) {
    EXPECT_TRUE(std::isnan(reduced({kind(kNaN), kind(1)})));
    EXPECT_TRUE(std::isnan(reduced({kind(1), kind(kNaN), kind(2)})));
  }
}

TEST(Reduction, RefusesAWeightThatIsNegativeOrNotFinite) {
  for (const double weight : {-1.0, kNaN, kInfinity}) EXPECT_THROW(mean(1, weight), Error);
}

TEST(Reduction, KeepsOurPlainValues) {
  Metrics ours{{"a", 1}, {"b", sum(2)}};
  merge_reduced(ours, 0, reduced_entries({{"a", 9}, {"b", sum(3)}, {"c", 9}}), 1);
  EXPECT_EQ(resolve(ours), (Metrics{{"a", 1}, {"b", 5.0}}));
}

TEST(Reduction, NamesTheKeyAndTheRanksThatDisagree) {
  const auto complaint = [](Metrics ours, const Metrics& theirs) {
    return message_of<Refusal>([&] { merge_reduced(ours, 0, theirs, 3); });
  };
  EXPECT_THAT(complaint({{"a", sum(1)}}, {{"a", max(1)}}),
              HasSubstr(R"("a": rank 0 reports its sum, but rank 3 reports its max)"));
  EXPECT_THAT(complaint({{"a", sum(1)}}, {}), HasSubstr("rank 3 does not reduce it"));
  EXPECT_THAT(complaint({{"a", 1}}, {{"a", sum(1)}}), HasSubstr("rank 0 does not reduce it"));
  EXPECT_THAT(complaint({{"b", sum(1)}}, {{"a", sum(1)}, {"b", sum(1)}}), HasSubstr(R"("a")"));
}

TEST(Json, SpellsNaNAndTheInfinitiesAsStrings) {
  const Metrics metrics{{"a", kNaN}, {"b", kInfinity}, {"c", -kInfinity}};
  EXPECT_EQ(to_json_text(metrics), R"({"a": "NaN", "b": "Infinity", "c": "-Infinity"})");
  const Metrics back = stored_metrics(metrics);
  EXPECT_TRUE(std::isnan(back.number("a")));
  EXPECT_EQ(back.number("b"), kInfinity);
  EXPECT_EQ(back.number("c"), -kInfinity);
}

TEST(Json, KeepsTheBitsAndTheTypeOfEveryNumber) {
  std::vector reals{0.0, -0.0, 1.0, 1e15, 1e22, Limits::max(), Limits::denorm_min()};
  std::mt19937_64 bits{1};
  for (int i = 0; i < 5000; ++i) reals.push_back(std::bit_cast<double>(bits()));
  std::erase_if(reals, [](double real) { return std::isnan(real); });
  for (const double real : reals) {
    const double back = std::get<double>(stored_metrics({{"x", real}}).at("x"));
    ASSERT_EQ(std::bit_cast<std::uint64_t>(back), std::bit_cast<std::uint64_t>(real)) << real;
  }
  const Metrics others{{"least", std::numeric_limits<std::int64_t>::min()},
                       {"most", std::numeric_limits<std::int64_t>::max()},
                       {"flag", false}};
  EXPECT_EQ(stored_metrics(others), others);
}

TEST(Json, KeepsEveryCharacterOnOneLine) {
  std::string text = "é€𝄞";
  for (int c = 0; c < 128; ++c) text += static_cast<char>(c);
  const Metrics metrics{{text, text}};
  EXPECT_EQ(stored_metrics(metrics), metrics);
  EXPECT_EQ(to_json_text(metrics).find('\n'), std::string::npos);
}

TEST(Json, ReplacesBytesThatAreNotUtf8) {
  EXPECT_EQ(stored_metrics({{"x", "g\xffh\xe2\x82"}}), (Metrics{{"x", "g\uFFFDh\uFFFD\uFFFD"}}));
}

TEST(Json, RefusesWhatIsNotStrict) {
  using namespace std::string_literals;
  for (const auto& text : {"NaN"s, "{} x"s, "{}\0x"s, "\"\xff\""s, ""s, std::string(100000, '[')}) {
    EXPECT_THROW(parse_json(text), Error) << quote(text.substr(0, 10));
  }
}

TEST(Json, RefusesWellFormedTextThatNestsTooDeep) {
  const auto nested = [](std::size_t depth) {
    return std::string(depth, '[') + std::string(depth, ']');
  };
  EXPECT_NO_THROW(parse_json(nested(32)));
  EXPECT_THROW(parse_json(nested(33)), Error);
  EXPECT_THROW(parse_json(nested(200000)), Error);
  EXPECT_THROW(parse_json(R"({"t":)" + nested(200000) + "}", "t", [](const Json&) { FAIL(); }),
               Error);
}

TEST(Json, HandsOverTheListsOfOneMemberAndKeepsAllElse) {
  std::vector<std::string> rows;
  const auto rest = parse_json(R"({"a":[[0]],"t":[[1,[2]],3,{"t":[[4]]},[]],"z":[[5]]})", "t",
                               [&](const Json& row) { rows.push_back(dump_json(row)); });
  EXPECT_THAT(rows, ElementsAre("[1,[2]]", "[]"));
  EXPECT_EQ(dump_json(rest), R"({"a":[[0]],"t":[3,{"t":[[4]]}],"z":[[5]]})");
}

__extension__ using Int128 = __int128;
static_assert(!Element<Int128>);
static_assert(element_type_of<const float> == ElementType::float32);
static_assert(element_type_of<long long> == element_type_of<std::int64_t>);
static_assert(element_type_of<unsigned short> == ElementType::uint16);

TEST(Elements, CountsRefuseNegativeAndHugeShapes) {
  constexpr std::int64_t kHuge = std::int64_t{1} << 40;
  EXPECT_EQ(element_count({}), 1);
  EXPECT_EQ(element_count({3, 0, 4}), 0);
  EXPECT_EQ(element_count({784, 10}), 7840);
  EXPECT_FALSE(element_count({2, -1}));
  EXPECT_FALSE(element_count({0, kHuge, kHuge}));
}

/// Every finite value comes back as it was, and each point between two goes to the nearer.
template <typename Narrow>
void expect_rounding_to_nearest_even(std::uint16_t infinity) {
  for (std::uint16_t bits = 0; bits < infinity; ++bits) {
    const auto next = static_cast<std::uint16_t>(bits + 1);
    const float low = Narrow{bits}.to_float();
    // The last step, to infinity, counts as wide as the one before it.
    const auto neighbour = static_cast<std::uint16_t>(next == infinity ? bits - 1 : next);
    const float middle = low + (std::fabs(Narrow{neighbour}.to_float() - low) / 2);
    ASSERT_EQ(Narrow::from_float(low).bits, bits);
    ASSERT_EQ(Narrow::from_float(-low).bits, bits | 0x8000);
    ASSERT_EQ(Narrow::from_float(std::nextafter(middle, 0.0F)).bits, bits);
    ASSERT_EQ(Narrow::from_float(middle).bits, bits % 2 == 0 ? bits : next);
    ASSERT_EQ(Narrow::from_float(std::nextafter(middle, HUGE_VALF)).bits, next);
  }
  EXPECT_EQ(Narrow{infinity}.to_float(), HUGE_VALF);
  EXPECT_EQ(Narrow::from_float(HUGE_VALF).bits, infinity);
  for (const std::uint32_t nan : {0x7F800001U, 0x7FC00000U, 0xFFFFFFFFU}) {
    EXPECT_TRUE(std::isnan(Narrow::from_float(std::bit_cast<float>(nan)).to_float()));
  }
}

TEST(Float16, RoundsToTheNearestEven) { expect_rounding_to_nearest_even<Float16>(0x7C00); }
TEST(BFloat16, RoundsToTheNearestEven) { expect_rounding_to_nearest_even<BFloat16>(0x7F80); }

}  // namespace
}  // namespace baton::detail
