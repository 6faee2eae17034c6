#include "formats/csv_text.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <utility>

#include "core/encoding.hpp"
#include "core/text.hpp"
#include "input_stream.hpp"

namespace baton::detail::csv {
namespace {

constexpr std::size_t kMostUnpacked = std::size_t{1} << 30U;
constexpr std::int64_t kHeadSize = 256;

std::vector<std::byte> unpack(InputStream& input, const TextFile& text) {
  std::vector<std::byte> contents;
  std::vector<std::byte> piece(std::size_t{1} << 16U);
  while (const std::int64_t count = input.read(piece)) {
    if (contents.size() + static_cast<std::size_t>(count) > kMostUnpacked) {
      text.fail("unpacks to more than 1 GiB, and gzipped text is held in memory. Unpack it.");
    }
    contents.insert(contents.end(), piece.begin(), piece.begin() + count);
  }
  contents.shrink_to_fit();
  return contents;
}

}  // namespace

TextFile::TextFile(Path path) : path_(std::move(path)) {
  if (const std::unique_ptr<InputStream> input = open_stream(path_); input->size()) {
    auto file = std::make_shared<const PooledFile>(path_);
    size_ = file->size();
    contents_ = std::move(file);
  } else {
    std::vector<std::byte> bytes = unpack(*input, *this);
    size_ = std::ssize(bytes);
    contents_ = bytes_in_memory(std::move(bytes));
  }

  std::string head;
  append_stored(0, std::min(size_, kHeadSize), head);
  encoding_ = detect_encoding(head);
  is_utf16_ = encoding_.starts_with("UTF-16");
  if (encoding_.starts_with("UTF-32")) fail("is encoded as UTF-32. Save it as UTF-8.");
  if (is_utf16_ && size_ % 2 != 0) {
    fail("is cut short: it ends inside a UTF-16 character. Copy or export it again.");
  }
  if (is_utf16_) head = to_utf8(head, encoding_);
  if (head.starts_with(kByteOrderMark)) begin_ = stored_size(kByteOrderMark);
}

std::int64_t TextFile::stored_size(std::string_view decoded) const {
  return is_utf16_ ? utf16_size(decoded) : std::ssize(decoded);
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

void TextFile::append_stored(std::int64_t begin, std::int64_t end, std::string& out) const {
  const auto count = static_cast<std::size_t>(end - begin);
  if (count == 0) return;
  out.resize(out.size() + count);
  contents_->read(begin, std::as_writable_bytes(std::span{out}.last(count)));
}

std::int64_t TextFile::append(std::int64_t begin, std::int64_t end, std::string& out) const {
  if (!is_utf16_) {
    append_stored(begin, end, out);
    return end;
  }
  std::string stored;
  append_stored(begin, end, stored);
  out += to_utf8(stored, encoding_);
  // Half of a surrogate pair is read again with the next piece.
  if (end - begin <= 2 || !out.ends_with(kReplacementCharacter)) return end;
  out.resize(out.size() - kReplacementCharacter.size());
  return end - 2;
}

std::string excerpt(std::string_view text) {
  constexpr std::size_t kLongest = 60;
  const std::string_view start = text_prefix(text, kLongest);
  return quote(to_utf8(start) + (start.size() < text.size() ? "..." : ""));
}

}  // namespace baton::detail::csv
