#include <sys/stat.h>
#include <zlib.h>

#include <random>

#include "data_files.hpp"
#include "session/data/shard_support.hpp"

namespace baton::testing {
namespace {

using namespace std::string_literals;
using ::testing::AllOf;
using ::testing::ElementsAre;
using ::testing::HasSubstr;

std::string header(char type, const std::vector<std::uint32_t>& shape) {
  std::string bytes{0, 0, type, static_cast<char>(shape.size())};
  for (const std::uint32_t extent : shape) {
    for (const unsigned shift : {24U, 16U, 8U, 0U}) bytes += static_cast<char>(extent >> shift);
  }
  return bytes;
}

class Idx : public ::testing::Test {
 protected:
  Dataset file_of(std::string_view contents) {
    spit(path_, contents);
    return Dataset::open(path_);
  }

  std::string gzip(std::string_view contents) {
    const std::filesystem::path packed = scratch_ / "packed";
    gzFile file = gzopen(packed.c_str(), "wb1");
    gzfwrite(contents.data(), 1, contents.size(), file);
    EXPECT_EQ(gzclose(file), Z_OK);
    return slurp(packed);
  }

  /// Matches a refusal that names the dataset, the file and `cause`.
  auto says(const std::string& cause) {
    return AllOf(HasSubstr("dataset \"train\""), HasSubstr(path_.string()), HasSubstr(cause));
  }

  Scratch scratch_;
  std::filesystem::path path_ = scratch_ / "images";
  std::string sample_ = header(0x08, {2, 1, 3}) + "\1\2\3\4\5\xFF";
};

TEST_F(Idx, CountsSamplesByItsFirstDimension) {
  const Rank rank{file_of(sample_)};
  EXPECT_EQ(rank->dataset_size(), 2);
  EXPECT_THAT(rank->sample_shape("data"), ElementsAre(1, 3));
  EXPECT_THAT(values_of<std::uint8_t>(file_of(sample_).slice(1)), ElementsAre(4, 5, 255));
}

TEST_F(Idx, ReadsEveryElementTypeAsBigEndian) {
  EXPECT_THAT(values_of<std::int8_t>(file_of(header(0x09, {2}) + "\x7F\xFE")),
              ElementsAre(127, -2));
  EXPECT_THAT(values_of<std::int16_t>(file_of(header(0x0B, {2}) + "\1\2\xFF\xFE")),
              ElementsAre(258, -2));
  EXPECT_THAT(values_of<std::int32_t>(file_of(header(0x0C, {2}) + "\1\2\3\4\xFF\xFF\xFF\xFE")),
              ElementsAre(0x01020304, -2));
  EXPECT_THAT(values_of<float>(file_of(header(0x0D, {2}) + "\x3F\xC0\0\0\xC0\0\0\0"s)),
              ElementsAre(1.5F, -2.0F));
  EXPECT_THAT(values_of<double>(file_of(header(0x0E, {1}) + "\x3F\xB9\x99\x99\x99\x99\x99\x9A")),
              ElementsAre(0.1));
}

TEST_F(Idx, TellsGzipByContent) {
  const auto expected = ElementsAre(1, 2, 3, 4, 5, 255);
  EXPECT_THAT(values_of<std::uint8_t>(file_of(gzip(sample_))), expected);
  path_ = scratch_ / "unpacked by a browser.gz";
  EXPECT_THAT(values_of<std::uint8_t>(file_of(sample_)), expected);
}

TEST_F(Idx, JoinsGzipMembersAndSkipsPadding) {
  const std::string packed =
      gzip(sample_.substr(0, 5)) + gzip(sample_.substr(5)) + gzip("") + std::string(512, '\0');
  EXPECT_THAT(values_of<std::uint8_t>(file_of(packed)), ElementsAre(1, 2, 3, 4, 5, 255));
}

TEST_F(Idx, UnpacksAFileOfManyBuffers) {
  std::mt19937 random{1};
  std::vector<std::uint8_t> values(5'000'000);
  for (std::uint8_t& value : values) value = static_cast<std::uint8_t>(random() % 16);
  const std::string plain = header(0x08, {5000, 1000}) + std::string(values.begin(), values.end());
  EXPECT_TRUE(values_of<std::uint8_t>(file_of(gzip(plain))) == values);
}

TEST_F(Idx, IsReadOnceUnderAllItsNames) {
  spit(path_, sample_);
  std::filesystem::create_symlink(path_, scratch_ / "link");
  detail::DataFiles files;
  const detail::TablePtr table = files.open_all({{path_}});
  EXPECT_EQ(files.open_all({{scratch_ / "." / "images"}}), table);
  EXPECT_EQ(files.open_all({{scratch_ / "link"}}), table);
}

TEST_F(Idx, TakesTwoNamesInBracesAsAList) {
  const std::string other = scratch_ / "other";
  spit(path_, header(0x08, {1}) + "\1");
  spit(other, header(0x08, {1}) + "\2");
  // Two pointers are also a pair of iterators, from which a path could be made.
  for (const Dataset& both :
       {Dataset::open({path_.c_str(), other.c_str()}), Dataset::open({path_, other}),
        Dataset::open(std::vector{path_.string(), other})}) {
    EXPECT_THAT(values_of<std::uint8_t>(both), ElementsAre(1, 2));
  }
  EXPECT_THAT(refusal_of(Dataset::open({"no.npy", "nor this.npy"})),
              HasSubstr("\"no.npy\" does not"));
}

TEST_F(Idx, RefusesWhatIsNoFile) {
  const Dataset dataset = Dataset::open(path_);
  EXPECT_THAT(refusal_of(dataset), says("does not exist"));
  std::filesystem::create_directory(path_);
  EXPECT_THAT(refusal_of(dataset), says("is a folder"));
  std::filesystem::remove(path_);
  ASSERT_EQ(::mkfifo(path_.c_str(), 0600), 0);
  EXPECT_THAT(refusal_of(dataset), says("is not a regular file"));
}

TEST_F(Idx, RefusesAFileWithNoValues) {
  for (const std::string& contents :
       {""s, gzip(""), header(0x08, {0, 28}), header(0x08, {4'000'000'000, 0})}) {
    EXPECT_THAT(refusal_of(file_of(contents)), says("is empty"));
  }
}

TEST_F(Idx, RefusesAFileCutAtAnyByte) {
  for (std::size_t size = 1; size < sample_.size(); ++size) {
    EXPECT_THAT(refusal_of(file_of(sample_.substr(0, size))), says("is cut short")) << size;
    EXPECT_THAT(refusal_of(file_of(gzip(sample_.substr(0, size)))), says("is cut short")) << size;
  }
  const std::string packed = gzip(sample_);
  for (std::size_t size = 2; size < packed.size(); ++size) {
    EXPECT_THAT(refusal_of(file_of(packed.substr(0, size))), says("is cut short")) << size;
  }
}

TEST_F(Idx, RefusesTrailingBytes) {
  for (const std::string& contents :
       {sample_ + "\n", gzip(sample_ + "\n"), gzip(sample_) + "\n", gzip(sample_) + gzip("x")}) {
    EXPECT_THAT(refusal_of(file_of(contents)), says("has trailing bytes"));
  }
}

TEST_F(Idx, NeverMisreadsAGzipFileWithOneBitFlipped) {
  const std::string packed = gzip(sample_);
  for (std::size_t bit = 0; bit < packed.size() * 8; ++bit) {
    std::string damaged = packed;
    damaged[bit / 8] = static_cast<char>(damaged[bit / 8] ^ (1 << (bit % 8)));
    try {
      // Some bits, such as the time stamp's, do not matter.
      EXPECT_THAT(values_of<std::uint8_t>(file_of(damaged)), ElementsAre(1, 2, 3, 4, 5, 255));
      EXPECT_LT(bit / 8, packed.size() - 8) << "the checksum was not checked";
    } catch (const Refusal& refusal) {
      EXPECT_THAT(refusal.what(), says(bit / 8 == packed.size() - 8 ? "corrupt gzip data" : ""));
    }
  }
}

TEST_F(Idx, RefusesAHugeShapeFromItsHeaderAlone) {
  const std::string petabyte = header(0x08, {1'000'000'000, 1'000'000}) + "abc";
  EXPECT_THAT(refusal_of(file_of(petabyte)), says("1000000000000000 bytes, but 3 follow"));
  EXPECT_THAT(refusal_of(file_of(gzip(petabyte))), says("is too large or damaged"));
  EXPECT_THAT(refusal_of(file_of(header(0x0E, {0xFFFFFFFF, 0xFFFFFFFF, 0xFFFFFFFF}))),
              says("no file could hold"));
}

TEST_F(Idx, SaysWhatIsWrongWithAnotherKindOfFile) {
  EXPECT_THAT(refusal_of(file_of("\1\2\3")),
              says("is not an HDF5, .npy, .npz, IDX, CSV, Parquet, Arrow or JSON Lines file"));
  EXPECT_THAT(refusal_of(file_of("<!DOCTYPE html>")), says("web page"));
  EXPECT_THAT(refusal_of(file_of(gzip(gzip(sample_)))), says("gzipped twice"));
  EXPECT_THAT(refusal_of(file_of(header(0x0A, {1}) + "x")), says("0x0A is no element type"));
  EXPECT_THAT(refusal_of(file_of(header(0x08, {}))), says("has 0 dimensions"));
  EXPECT_THAT(refusal_of(file_of(header(0x08, std::vector<std::uint32_t>(33, 1)) + "x")),
              says("has 33 dimensions"));
}

}  // namespace
}  // namespace baton::testing
