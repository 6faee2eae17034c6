#include "formats/csv_text.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <utility>

#include "core/text.hpp"
#include "input.hpp"

namespace baton::detail::csv {
namespace {

using namespace std::string_view_literals;

constexpr std::size_t kMostUnpacked = std::size_t{1} << 30U;

void append_utf8(std::string& out, char32_t code) {
  if (code < 0x80) {
    out += static_cast<char>(code);
    return;
  }
  const unsigned tail = code < 0x800 ? 1 : code < 0x10000 ? 2 : 3;
  out += static_cast<char>((0xFF80U >> tail) | (code >> (6 * tail)));
  for (unsigned i = tail; i-- > 0;) out += static_cast<char>(0x80U | ((code >> (6 * i)) & 0x3FU));
}

bool is_high_surrogate(char32_t unit) { return unit >= 0xD800 && unit < 0xDC00; }
bool is_low_surrogate(char32_t unit) { return unit >= 0xDC00 && unit < 0xE000; }
bool continues_character(char c) { return (static_cast<unsigned char>(c) & 0xC0U) == 0x80; }

std::vector<std::byte> unpack(Input& input, const Text& text) {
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

Encoding encoding_of(std::string_view head) {
  if (head.starts_with("\xFF\xFE\0\0"sv) || head.starts_with("\0\0\xFE\xFF"sv)) {
    return Encoding::utf32;
  }
  if (head.starts_with("\xFF\xFE")) return Encoding::utf16_little;
  if (head.starts_with("\xFE\xFF")) return Encoding::utf16_big;
  // With no mark, ASCII letters at the start give UTF-16 away.
  const auto is_ascii = [&](std::size_t i) { return head[i] >= '\t' && head[i] <= '~'; };
  if (head.size() >= 4) {
    if (is_ascii(0) && head[1] == 0 && is_ascii(2) && head[3] == 0) return Encoding::utf16_little;
    if (head[0] == 0 && is_ascii(1) && head[2] == 0 && is_ascii(3)) return Encoding::utf16_big;
  }
  return Encoding::narrow;
}

Text::Text(Path path) : path_(std::move(path)) {
  if (const std::unique_ptr<Input> input = open_input(path_); input->size()) {
    auto file = std::make_shared<const PooledFile>(path_);
    size_ = file->size();
    contents_ = std::move(file);
  } else {
    std::vector<std::byte> bytes = unpack(*input, *this);
    size_ = std::ssize(bytes);
    contents_ = contents_in_memory(std::move(bytes));
  }

  std::string head;
  append_stored(0, std::min<std::int64_t>(size_, 4), head);
  encoding_ = encoding_of(head);
  if (encoding_ == Encoding::utf32) fail("is encoded as UTF-32. Save it as UTF-8.");
  if (encoding_ != Encoding::narrow && size_ % 2 != 0) {
    fail("is cut short: it ends inside a UTF-16 character. Copy or export it again.");
  }
  if (head.starts_with(kByteOrderMark)) begin_ = 3;
  if (head.starts_with("\xFF\xFE") || head.starts_with("\xFE\xFF")) begin_ = 2;
}

std::int64_t Text::stored_size(std::string_view decoded) const {
  if (encoding_ == Encoding::narrow) return std::ssize(decoded);
  std::int64_t size = 0;
  for (const char c : decoded) {
    if (!continues_character(c)) size += static_cast<unsigned char>(c) >= 0xF0 ? 4 : 2;
  }
  return size;
}

std::string Text::name() const { return quote(path_.string()); }

void Text::fail(std::string_view cause) const { throw Error(fmt::format("{} {}", name(), cause)); }

void Text::fail_at(std::int64_t line, std::string_view cause) const {
  throw Error(fmt::format("line {} of {} {}", line, name(), cause));
}

void Text::fail_changed() const {
  fail("has changed while in use. Put it back as it was, and leave data files alone during a run.");
}

void Text::append_stored(std::int64_t begin, std::int64_t end, std::string& out) const {
  const auto count = static_cast<std::size_t>(end - begin);
  if (count == 0) return;
  out.resize(out.size() + count);
  contents_->read(begin, std::as_writable_bytes(std::span{out}.last(count)));
}

std::int64_t Text::append(std::int64_t begin, std::int64_t end, std::string& out) const {
  if (encoding_ == Encoding::narrow) {
    append_stored(begin, end, out);
    return end;
  }
  std::string stored;
  append_stored(begin, std::min(end + 2, size_), stored);
  const std::size_t high = encoding_ == Encoding::utf16_little ? 1 : 0;
  const auto unit_at = [&](std::size_t at) -> char32_t {
    if (at + 1 >= stored.size()) return 0;
    return (static_cast<unsigned char>(stored[at + high]) * 256U) +
           static_cast<unsigned char>(stored[at + 1 - high]);
  };
  std::size_t at = 0;
  for (; std::cmp_less(at, end - begin); at += 2) {
    char32_t code = unit_at(at);
    if (is_high_surrogate(code) && is_low_surrogate(unit_at(at + 2))) {
      at += 2;
      code = 0x10000 + ((code - 0xD800) << 10U) + (unit_at(at) - 0xDC00);
    } else if (is_high_surrogate(code) || is_low_surrogate(code)) {
      code = 0xFFFD;
    }
    append_utf8(out, code);
  }
  return begin + static_cast<std::int64_t>(at);
}

std::string to_utf8(std::string_view text) {
  if (is_utf8(text)) return std::string{text};
  // From 0x80 to 0x9F. Every other byte is its own code point.
  constexpr std::u32string_view kWindows = U"€\x81‚ƒ„…†‡ˆ‰Š‹Œ\x8DŽ\x8F\x90‘’“”•–—˜™š›œ\x9DžŸ";
  static_assert(kWindows.size() == 32);
  std::string out;
  for (const char c : text) {
    const char32_t byte = static_cast<unsigned char>(c);
    append_utf8(out, byte >= 0x80 && byte < 0xA0 ? kWindows[byte - 0x80] : byte);
  }
  return out;
}

std::string excerpt(std::string_view text) {
  constexpr std::size_t kLongest = 60;
  std::size_t length = std::min(text.size(), kLongest);
  while (length < text.size() && length > kLongest - 3 && continues_character(text[length]))
    --length;
  const std::string shown = to_utf8(text.substr(0, length)) + (length < text.size() ? "..." : "");

  // `quote` would write a tab as \u0009, which hides the cells of a TSV line.
  std::string out = "\"";
  for (std::size_t begin = 0; begin <= shown.size();) {
    const std::size_t end = std::min(shown.find('\t', begin), shown.size());
    const std::string piece = quote(shown.substr(begin, end - begin));
    out.append(piece, 1, piece.size() - 2).append(end < shown.size() ? "\\t" : "\"");
    begin = end + 1;
  }
  return out;
}

}  // namespace baton::detail::csv
