#include "formats/csv_records.hpp"

#include <algorithm>

#include "core/encoding.hpp"
#include "core/text.hpp"

namespace baton::detail::csv {
namespace {

constexpr std::size_t kLongestRecord = std::size_t{4} << 20U;
constexpr std::int64_t kPieceSize = std::int64_t{1} << 17U;
constexpr std::string_view kNoBreakSpace = "\xC2\xA0";
constexpr std::string_view kOpenQuote =
    "opens a quote that no cell ends with. A cell whose text has quotes must be in quotes, with "
    "its own ones doubled.";

bool is_space(char c) { return c == ' ' || c == '\t'; }
bool is_break(char c) { return c == '\n' || c == '\r'; }

/// The index after the quote that closes one at `at`, or npos.
std::size_t after_quotes(std::string_view text, std::size_t at) {
  while (at < text.size() && text[at] == '"') {
    at = text.find('"', at + 1);
    if (at != std::string::npos) ++at;
  }
  return at;
}

bool is_quoted(std::string_view cell) {
  return cell.starts_with('"') && after_quotes(cell, 0) == cell.size();
}

}  // namespace

std::size_t split(std::string_view text, char delimiter, Quotes quotes, Cells& cells) {
  const char tab = delimiter == ' ' ? '\t' : delimiter;
  const auto pads = [&](char c) { return is_space(c) && (c != delimiter || c == ' '); };
  const auto ends_cell = [&](char c) { return c == delimiter || c == tab || is_break(c); };
  cells.clear();
  for (std::size_t at = 0;; ++at) {
    const std::size_t begin = at;
    while (at < text.size() && pads(text[at])) ++at;
    const std::size_t first = at;
    if (quotes == Quotes::enclose) at = after_quotes(text, at);
    if (at == std::string::npos) return at;
    while (at < text.size() && !ends_cell(text[at])) ++at;
    if (cells.size() <= kMostCells && (delimiter != ' ' || at > first)) {
      cells.push_back(text.substr(begin, at - begin));
    }
    if (at == text.size() || is_break(text[at])) return at;
  }
}

std::size_t RecordReader::split_next() {
  std::string_view text = rest_;
  // What may be a comment ends with its line, even if it leaves a quote open.
  const bool is_line = delimiter_ == kWholeLines || text.starts_with("# ");
  if (is_line) text = text.substr(0, text.find_first_of("\r\n"));
  const std::size_t length = split(text, delimiter_, Quotes::enclose, record_.cells);
  return is_line && length == std::string::npos
             ? split(text, delimiter_, Quotes::are_text, record_.cells)
             : length;
}

const Record* RecordReader::next() {
  std::size_t length = 0;
  while (true) {
    length = split_next();
    if (std::min(length, rest_.size()) > kLongestRecord) {
      text_.fail_at(position_.line,
                    "starts a row of more than 4 MiB, which is the limit. Look for a quote that is "
                    "never closed, or store such rows as Parquet.");
    }
    // The end of a line may take two bytes.
    if (loaded_ >= end_ || std::min(length, rest_.size()) + 2 <= rest_.size()) break;
    buffer_.erase(0, buffer_.size() - rest_.size());
    const std::int64_t count = std::min(end_ - loaded_, kPieceSize);
    text_.append(loaded_, count, buffer_);
    loaded_ += count;
    rest_ = buffer_;
  }
  if (rest_.empty()) return nullptr;
  if (length == std::string::npos) text_.fail_at(position_.line, kOpenQuote);

  record_.start = position_;
  record_.text = rest_.substr(0, length);
  if (record_.text.find('"') != std::string::npos) pass_quoted_lines();
  const std::string_view taken =
      rest_.substr(0, length + (rest_.substr(length, 2) == "\r\n" ? 2 : 1));
  position_ = {position_.offset + std::ssize(taken), position_.line + 1};
  rest_.remove_prefix(taken.size());
  return &record_;
}

void RecordReader::pass_quoted_lines() {
  for (const std::string_view cell : record_.cells) {
    const std::int64_t first = position_.line;
    for (std::size_t i = 1; i < cell.size(); ++i) {
      if (cell[i] == '\r' || (cell[i] == '\n' && cell[i - 1] != '\r')) ++position_.line;
    }
    // Two stray quotes would otherwise swallow the rows between them.
    if (position_.line > first && !is_quoted(trim(cell))) text_.fail_at(first, kOpenQuote);
  }
}

std::string_view trim(std::string_view text) {
  while (!text.empty() && (is_space(text.front()) || text.starts_with(kNoBreakSpace))) {
    text.remove_prefix(is_space(text.front()) ? 1 : kNoBreakSpace.size());
  }
  while (!text.empty() && (is_space(text.back()) || text.ends_with(kNoBreakSpace))) {
    text.remove_suffix(is_space(text.back()) ? 1 : kNoBreakSpace.size());
  }
  return text;
}

std::string_view bare(std::string_view cell) {
  cell = trim(cell);
  return is_quoted(cell) ? trim(cell.substr(1, cell.size() - 2)) : cell;
}

std::string text_of(std::string_view cell) {
  std::string text;
  if (const std::string_view inner = trim(cell); is_quoted(inner)) {
    for (std::size_t i = 1; i + 1 < inner.size(); i += inner[i] == '"' ? 2 : 1) text += inner[i];
  } else {
    text = cell;
  }
  return is_utf8(text) ? text : to_utf8(text, "windows-1252");
}

bool are_empty(std::span<const std::string_view> cells) {
  // DOS programs end a file with Ctrl-Z.
  return std::ranges::all_of(
      cells, [](std::string_view cell) { return bare(cell).empty() || cell == "\x1A"; });
}

}  // namespace baton::detail::csv
