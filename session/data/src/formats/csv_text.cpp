#include "formats/csv_text.hpp"

#include <fmt/core.h>

#include <utility>

#include "core/encoding.hpp"
#include "core/text.hpp"
#include "input_stream.hpp"

namespace baton::detail::csv {
namespace {

constexpr std::int64_t kMostInMemory = std::int64_t{1} << 30U;

/// Keeps nothing, so that a file past the limit takes no memory.
std::size_t size_to_hold(const Path& path, const TextFile& text) {
  const std::unique_ptr<InputStream> input = open_stream(path);
  std::vector<std::byte> piece(std::size_t{1} << 16U);
  std::int64_t size = 0;
  while (const std::int64_t count = input->read(piece)) {
    size += count;
    if (size > kMostInMemory) {
      text.fail(
          "has more than 1 GiB of text, the limit for a file that is gzipped or in UTF-16. Save it "
          "unpacked, in UTF-8.");
    }
  }
  return static_cast<std::size_t>(size);
}

}  // namespace

TextFile::TextFile(Path path) : path_(std::move(path)) {
  const std::unique_ptr<InputStream> input = open_stream(path_);
  std::string head(256, '\0');
  head.resize(static_cast<std::size_t>(input->read(std::as_writable_bytes(std::span{head}))));
  const std::string encoding = detect_encoding(head);
  if (encoding.starts_with("UTF-32")) fail("is encoded as UTF-32. Save it as UTF-8.");
  if (to_utf8(head, encoding).starts_with(kByteOrderMark)) begin_ = std::ssize(kByteOrderMark);

  const bool is_utf16 = encoding.starts_with("UTF-16");
  if (input->size() && !is_utf16) {
    size_ = *input->size();
    contents_ = std::make_shared<const PooledFile>(path_);
    return;
  }
  std::vector<std::byte> bytes(size_to_hold(path_, *this));
  if (open_stream(path_)->read(bytes) != std::ssize(bytes)) fail_changed();
  if (is_utf16) {
    if (bytes.size() % 2 != 0) fail("is cut short, inside a character. Copy or export it again.");
    const std::string utf8 =
        to_utf8({reinterpret_cast<const char*>(bytes.data()), bytes.size()}, encoding);
    const auto converted = std::as_bytes(std::span{utf8});
    bytes = {converted.begin(), converted.end()};
  }
  size_ = std::ssize(bytes);
  contents_ = bytes_in_memory(std::move(bytes));
}

std::string TextFile::name() const { return quote(path_.string()); }

void TextFile::fail(std::string_view cause) const {
  throw Error(fmt::format("{} {}", name(), cause));
}

void TextFile::fail_at(std::int64_t line, std::string_view cause) const {
  throw Error(fmt::format("line {} of {} {}", line, name(), cause));
}

void TextFile::fail_changed() const {
  fail("has changed while in use. Put it back as it was, and leave data files alone during a run.");
}

void TextFile::append(std::int64_t offset, std::int64_t count, std::string& out) const {
  const std::size_t before = out.size();
  out.resize(before + static_cast<std::size_t>(count));
  contents_->read(offset, std::as_writable_bytes(std::span{out}.subspan(before)));
}

std::string excerpt(std::string_view text) {
  constexpr std::size_t kLongest = 60;
  const std::string_view start = text_prefix(text, kLongest);
  return quote(to_utf8(start) + (start.size() < text.size() ? "..." : ""));
}

}  // namespace baton::detail::csv
