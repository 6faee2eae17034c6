#include "tensorboard/protobuf.hpp"

#include <gtest/gtest.h>

#include <limits>

namespace baton::detail::tensorboard {
namespace {

TEST(Protobuf, WritesTheWireFormat) {
  std::string out;
  ProtoWriter message{out};
  message.add_integer(1, 300);
  message.add_integer(2, -1);
  message.add_float(3, 1);
  ProtoWriter{message, 4}.close();
  ProtoWriter{message, 16}.add_bytes(1, std::string(200, 'x'));

  using namespace std::string_literals;
  EXPECT_EQ(out, "\x08\xAC\x02\x10"s + std::string(9, '\xFF') + "\x01\x1D\0\0\x80\x3F"s +
                     "\x82\x01\xCB\x01\x0A\xC8\x01" + std::string(200, 'x'));
}

TEST(Protobuf, ReadsAMessageToItsEndOnlyIfItIsWhole) {
  constexpr std::int64_t kLeast = std::numeric_limits<std::int64_t>::min();
  std::string out;
  ProtoWriter message{out};
  message.add_double(1, 0.5);
  message.add_integer(2, kLeast);
  message.add_bytes(3, "text");

  ProtoReader whole{out};
  EXPECT_FALSE(whole.take_integer(1));
  EXPECT_FALSE(whole.take_double(2));
  EXPECT_EQ(whole.take_double(1), 0.5);
  EXPECT_EQ(whole.take_integer(2), kLeast);
  EXPECT_EQ(whole.take_bytes(3), "text");
  EXPECT_TRUE(whole.at_end());

  for (std::size_t size = 0; size < out.size(); ++size) {
    ProtoReader cut{std::string_view{out}.substr(0, size)};
    EXPECT_FALSE(cut.take_double(1) && cut.take_integer(2) && cut.take_bytes(3)) << size;
  }
}

}  // namespace
}  // namespace baton::detail::tensorboard
