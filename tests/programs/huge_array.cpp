// Saves an array of more than 2^31 bytes and elements, or checks the one that it resumes.
//
//   huge_array STORAGE
//
// The last rank has all of it but one element for each of the others, so one slice is that long
// too.

#include <baton/baton.hpp>

#include <cstdint>
#include <string>
#include <vector>

namespace {

namespace session = baton::session;

constexpr std::int64_t kTotal = (std::int64_t{1} << 31) + 11;
constexpr std::int64_t kStride = 65521;  // A prime, so that a slip by a power of two shows.

std::uint8_t value_at(std::int64_t index) {
  const bool is_marked = index % kStride == 0 || index >= kTotal - 16;
  return is_marked ? static_cast<std::uint8_t>(1 + (index % 251)) : 0;
}

void train() {
  const std::int64_t offset = session::get_world_rank();
  std::vector<std::uint8_t> slice(offset + 1 == session::get_world_size() ? kTotal - offset : 1);
  baton::State state;
  state.sharded("huge", slice, {.offset = offset, .total = kTotal});

  const auto checkpoint = session::get_checkpoint();
  if (checkpoint) checkpoint->restore(state);
  const auto visit = [&](std::int64_t index) {
    if (index < offset || index >= offset + std::ssize(slice)) return;
    std::uint8_t& value = slice[static_cast<std::size_t>(index - offset)];
    if (!checkpoint) value = value_at(index);
    if (value != value_at(index)) throw baton::Error{"wrong value at " + std::to_string(index)};
  };
  for (std::int64_t index = 0; index < kTotal; index += kStride) visit(index);
  for (std::int64_t index = kTotal - 32; index < kTotal; ++index) visit(index);
  if (!checkpoint) session::report({}, state);
}

}  // namespace

int main(int argc, char** argv) {
  if (argc != 2) return 2;
  return baton::fit({.storage = argv[1]}, train).exit_code();
}
