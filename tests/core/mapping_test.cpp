#include "core/mapping.hpp"

#include <gtest/gtest.h>

#include <algorithm>
#include <csignal>

#include "core/files.hpp"
#include "support/scratch.hpp"

namespace baton::detail {
namespace {

TEST(Mapping, ReadsZerosAndSaysSoWhenItsFileIsCutShort) {
  const testing::Scratch scratch;
  testing::spit(scratch.path() / "file", std::string(1 << 20, 'x'));
  const auto file = posix_file_system().open(scratch.path() / "file", OpenMode::update);
  struct sigaction before{};
  ::sigaction(SIGBUS, nullptr, &before);
  {
    const auto mapping = file->map_cached(100, 500'000);
    ASSERT_NE(mapping, nullptr);
    EXPECT_EQ(std::ranges::count(mapping->bytes(), std::byte{'x'}), 500'000);
    EXPECT_FALSE(mapping->is_lost());
    file->resize(0);
    EXPECT_EQ(std::ranges::count(mapping->bytes(), std::byte{0}), 500'000);
    EXPECT_TRUE(mapping->is_lost());
  }
  struct sigaction after{};
  ::sigaction(SIGBUS, nullptr, &after);
  EXPECT_EQ(after.sa_handler, before.sa_handler);
}

}  // namespace
}  // namespace baton::detail
