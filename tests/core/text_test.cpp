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
  EXPECT_EQ(to_utf8("\xC3\xA9"), "é");
  EXPECT_EQ(to_utf8("\xEF\xBB\xBF\xC3\xA9"), "\uFEFFé");
  EXPECT_EQ(to_utf8("\xE9"), "é");
  EXPECT_EQ(to_utf8("\x93\x80\x94"), "“€”");
  EXPECT_EQ(to_utf8("\xFF\xFE\xE9\0"s), "\uFEFFé");
  EXPECT_EQ(to_utf8("\xFE\xFF\0\xE9"s), "\uFEFFé");
  EXPECT_EQ(to_utf8(""), "");
}

TEST(Encoding, OneAccentReadsRightlyInAnyLanguage) {
  for (const std::string around : {"", "x,y,", "this is one of the things that they said of the ",
                                   "nie jest to prawda ze on przyszedl do nas w "}) {
    EXPECT_EQ(to_utf8(around + "Größe\n"), around + "Größe\n");
    EXPECT_EQ(to_utf8(around + "a\xF1o\n"), around + "año\n");
  }
}

TEST(Encoding, MarksWhatItCannotRead) {
  using namespace std::string_literals;
  EXPECT_EQ(to_utf8("z\0z"s, "UTF-16LE"), "z\uFFFD");
  EXPECT_EQ(to_utf8("\x3D\xD8z\0"s, "UTF-16LE"), "\uFFFDz");
}

}  // namespace
}  // namespace baton::detail
