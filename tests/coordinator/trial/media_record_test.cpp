#include <fmt/core.h>
#include <gmock/gmock.h>

#include <string>

#include "trial/journal_reader.hpp"

namespace baton::detail {
namespace {

JournalLine line_with_media(const std::string& media) {
  return parse_journal_line(
             fmt::format(
                 R"({{"iteration": 3, "time": 1, "attempt": 1, "metrics": {{"a": 1}}, "media": {}}})",
                 media))
      .value();
}

TEST(MediaRecord, GivesImagesAndTables) {
  const JournalLine line = line_with_media(R"({"a": {"file": "media/a.png", "new": 1},
      "b": {"file": "media/b.png", "columns": ["x", "y"], "rows": [["media/x.png", "media/y.png"]]}})");
  ASSERT_EQ(line.images.size(), 2);
  EXPECT_EQ(line.images[0].key, "a");
  EXPECT_EQ(line.images[0].file, "media/a.png");
  EXPECT_TRUE(line.images[0].columns.empty());
  EXPECT_THAT(line.images[1].columns, ::testing::ElementsAre("x", "y"));
  EXPECT_EQ(line.images[1].rows, (std::vector<std::vector<Path>>{{"media/x.png", "media/y.png"}}));
}

TEST(MediaRecord, ABadEntryCostsNeitherTheOthersNorTheMetrics) {
  for (const char* entry : {R"({"file": "/media/a.png"})", R"({"file": "../media/a.png"})",
                            R"({"file": "media/../../a.png"})", R"({"file": "media2/a.png"})",
                            R"({"file": "media/key.pem"})", R"({"file": "media/key\u0000.png"})",
                            R"({"file": ""})", R"({"file": 1})", "{}", "[]", "null",
                            R"({"file": "media/a.png", "columns": ["x"], "rows": [["../a.png"]]})",
                            R"({"file": "media/a.png", "columns": ["x"], "rows": [[]]})",
                            R"({"file": "media/a.png", "columns": ["x"]})",
                            R"({"file": "media/a.png", "columns": "x", "rows": 1})"}) {
    SCOPED_TRACE(entry);
    const JournalLine line =
        line_with_media(fmt::format(R"({{"bad": {}, "good": {{"file": "media/a.png"}}}})", entry));
    EXPECT_EQ(line.metrics.number("a"), 1);
    ASSERT_EQ(line.images.size(), 1);
    EXPECT_EQ(line.images[0].key, "good");
  }
  EXPECT_TRUE(line_with_media(R"([{"file": "media/a.png"}])").images.empty());
}

}  // namespace
}  // namespace baton::detail
