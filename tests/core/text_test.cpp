#include "core/text.hpp"

#include <gtest/gtest.h>

#include <string>

#include "core/encoding.hpp"
#include "core/terminal.hpp"

namespace baton::detail {
namespace {

TEST(Text, APrefixCutsNoCharacter) {
  EXPECT_EQ(text_prefix("a😀b", 4), "a");
  EXPECT_EQ(text_prefix("a😀b", 5), "a😀");
  EXPECT_EQ(text_prefix("a😀b", 6), "a😀b");
  EXPECT_EQ(text_prefix("é", 1), "");
  EXPECT_EQ(text_prefix("\x80\x80\x80\x80\x80\x80", 5).size(), 5U);
}

TEST(Text, MessagesSpellOutControlCharacters) {
  EXPECT_EQ(quote("é\"\\\n\t\x1b\x7f\u009b\xff"), "\"é\\\"\\\\\\n\\t\\u001b\\u007f\\u009b\uFFFD\"");
  EXPECT_EQ(printable("é\"\n\x1b\u009b"), R"(é"\n\x1b\u009b)");
}

TEST(Encoding, ReadsAFileAsNotepadSavesIt) {
  using namespace std::string_literals;
  EXPECT_EQ(decode_text_file("\xC3\xA9"), "é");
  EXPECT_EQ(decode_text_file("\xEF\xBB\xBF\xC3\xA9"), "é");
  EXPECT_EQ(decode_text_file("\xE9"), "é");
  EXPECT_EQ(decode_text_file("\x93\x80\x94"), "“€”");
  EXPECT_EQ(decode_text_file("\xFF\xFE\xE9\0"s), "é");
  EXPECT_EQ(decode_text_file("\xFE\xFF\0\xE9"s), "é");
  EXPECT_EQ(decode_text_file(""), "");
}

TEST(Encoding, MarksWhatItCannotRead) {
  using namespace std::string_literals;
  EXPECT_EQ(decode_text_file("\x81z"), "\uFFFDz");
  EXPECT_EQ(decode_text_file("\xFF\xFEz\0z"s), "z\uFFFD");
  EXPECT_EQ(decode_text_file("\xFF\xFE\x3D\xD8z\0"s), "\uFFFDz");
}

}  // namespace
}  // namespace baton::detail
