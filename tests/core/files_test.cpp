#include "core/files.hpp"

#include <cerrno>

#include "core/checksum.hpp"
#include "core/log.hpp"
#include "support/scratch.hpp"

namespace baton::detail {
namespace {

using ::testing::AllOf;
using ::testing::ElementsAre;
using ::testing::HasSubstr;
using testing::message_of;
using testing::slurp;
using testing::spit;

class Files : public ::testing::Test {
 protected:
  testing::Scratch scratch_;
  Path file_ = scratch_ / "file";
};

TEST_F(Files, AFailureNamesThePathAndTheCause) {
  EXPECT_EQ(message_of<IoError>([&] { read_file(file_, 10); }),
            "cannot open " + file_.string() + ": No such file or directory");
}

TEST_F(Files, CreatingNeverOverwrites) {
  spit(file_, "mine");
  EXPECT_THROW(file_system().open(file_, OpenMode::create), IoError);
  EXPECT_THROW(file_system().open(file_, OpenMode::create_direct), IoError);
  EXPECT_EQ(slurp(file_), "mine");
}

TEST_F(Files, AWriteTakesMorePiecesThanOneSystemCallDoes) {
  std::string text;
  for (int i = 0; i < 1000; ++i) text += std::to_string(i);
  std::vector<ByteView> pieces{ByteView{}};
  for (const char& c : text) pieces.push_back(bytes_of({&c, 1}));
  file_system().open(file_, OpenMode::create)->write(0, pieces);
  EXPECT_EQ(slurp(file_), text);
}

TEST_F(Files, ADirectWriteThatIsRefusedGoesThroughThePageCache) {
  write_at(*file_system().open(file_, OpenMode::create_direct), 1, bytes_of("odd"));
  EXPECT_EQ(slurp(file_), std::string("\0odd", 4));
}

TEST_F(Files, ReadingStopsAtTheEndAndRespectsItsLimit) {
  spit(file_, "abcde");
  EXPECT_EQ(read_text(*file_system().open(file_, OpenMode::read), 3, 100), "de");
  EXPECT_EQ(read_file(file_, 5), "abcde");
  EXPECT_THAT(message_of<IoError>([&] { read_file(file_, 4); }), HasSubstr("too large"));
  std::vector<std::string> pieces;
  read_in_pieces(file_, 2, [&](ByteView piece) { pieces.emplace_back(text_of(piece)); });
  EXPECT_THAT(pieces, ElementsAre("ab", "cd", "e"));
}

TEST_F(Files, AFailedReplacementKeepsTheOldContentsAndTheNextOneClearsUp) {
  replace_file(file_, "old");
  const auto fail = [&](File& file) {
    write_at(file, 0, bytes_of("half"));
    throw IoError("write", file_, ENOSPC);
  };
  EXPECT_THROW(replace_file(file_, fail), IoError);
  EXPECT_EQ(slurp(file_), "old");
  replace_file(file_, "new");
  EXPECT_EQ(slurp(file_), "new");
  EXPECT_THAT(list_if_present(scratch_.path()), ElementsAre("file"));
}

TEST_F(Files, FoldersAreMadeWithTheirParentsUnlessAFileIsInTheWay) {
  make_directories(scratch_ / "a/b/c/");
  make_directories(scratch_ / "a/b");
  EXPECT_THAT(list_if_present(scratch_ / "a/b"), ElementsAre("c"));
  spit(file_, "");
  EXPECT_THAT(message_of<IoError>([&] { make_directories(file_ / "inner"); }),
              AllOf(HasSubstr(file_.string()), HasSubstr("Not a directory")));
}

TEST_F(Files, RemovingATreeFollowsNoLink) {
  spit(scratch_ / "outside/file", "mine");
  spit(scratch_ / "tree/inner/file", "");
  std::filesystem::create_directory_symlink(scratch_ / "outside", scratch_ / "tree/link");
  remove_tree(scratch_ / "tree");
  EXPECT_FALSE(path_exists(scratch_ / "tree"));
  EXPECT_EQ(slurp(scratch_ / "outside/file"), "mine");
}

TEST_F(Files, TheLogIsCreatedByItsFirstLineAndNamesTheRankOnEach) {
  set_log_file(file_);
  log(LogLevel::debug, "quiet");
  EXPECT_FALSE(path_exists(file_));
  log(LogLevel::info, "{}", "one {}\ntwo");
  set_log_file({});
  EXPECT_THAT(slurp(file_), AllOf(HasSubstr("[rank 0] one {}\n"), HasSubstr("[rank 0] two\n")));
}

TEST(Checksum, IsXxh3WhetherWholeOrInPieces) {
  EXPECT_EQ(checksum({}), 0x2D06800538D394C2U);
  const std::string text(5000, 'x');
  Checksummer checksummer;
  for (const std::size_t cut : {0UL, 1UL, 2049UL}) {
    checksummer.add(bytes_of(text).first(cut));
    checksummer.add(bytes_of(text).subspan(cut));
    EXPECT_EQ(checksummer.finish(), checksum(bytes_of(text)));
  }
}

}  // namespace
}  // namespace baton::detail
