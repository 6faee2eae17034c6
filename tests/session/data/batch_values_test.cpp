#include <cmath>

#include "data_files.hpp"
#include "session/data/shard_support.hpp"

namespace baton::testing {
namespace {

/// In each column, every odd row is null.
class HalfNull final : public detail::Table {
 public:
  HalfNull()
      : Table(4,
              {{"label", ElementType::int32, {}},
               {"x", ElementType::float32, {}},
               {.name = "text", .sample_shape = {}, .kind = detail::Column::Kind::text},
               {.name = "ids", .type = ElementType::uint8, .sample_shape = {}, .list_depth = 1}}) {}

  [[nodiscard]] detail::Values read(std::size_t column, detail::Rows rows) const override {
    detail::Values values{columns()[column]};
    for (const std::int64_t row : rows) {
      if (column < 2 && row % 2 == 1) values.add_nulls(columns()[column].type, 1);
      if (column < 2 && row % 2 == 0) values.bytes.resize(values.bytes.size() + 4);
      if (column >= 2 && row % 2 == 1) values.levels[0].add_null();
      if (column >= 2 && row % 2 == 0)
        values.add_string(std::string(static_cast<std::size_t>(row), 'a'));
    }
    return values;
  }
};

TEST(BatchValues, ShowEveryNullAlsoInAMicroBatch) {
  using ::testing::ElementsAre;
  using ::testing::HasSubstr;
  const Rank rank{detail::DatasetOpener::defer(
      [](detail::DataFiles&) { return std::make_shared<HalfNull>(); })};
  const Batch batch = rank->batches({.global_size = 4, .shuffle = false, .micro_size = 2})
                          .begin()
                          ->micro_batches()
                          .at(1);

  EXPECT_THAT(batch.texts("text"), ElementsAre("aa", std::nullopt));
  EXPECT_THAT(copy_of(batch.lists<std::uint8_t>("ids")[0].value()), ElementsAre('a', 'a'));
  EXPECT_FALSE(batch.lists<std::uint8_t>("ids")[1]);
  EXPECT_THAT(copy_of(batch.lists<std::int32_t>("label")[0].value()), ElementsAre(0));
  EXPECT_FALSE(batch.lists<std::int32_t>("label")[1]);
  EXPECT_TRUE(std::isnan(batch.column<float>("x")[1]));
  EXPECT_THAT(message_of<Refusal>([&] { return batch.column<std::int32_t>("label"); }),
              HasSubstr("sample 3 of dataset \"train\" has a null"));
  EXPECT_THAT(message_of<Refusal>([&] { return batch.column<std::uint8_t>("text"); }),
              HasSubstr("Ask for texts(\"text\")"));
  EXPECT_THAT(message_of<Refusal>([&] { return batch.texts("ids"); }),
              HasSubstr("Ask for lists<std::uint8_t>(\"ids\")"));
}

}  // namespace
}  // namespace baton::testing
