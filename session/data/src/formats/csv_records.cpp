#include "formats/csv_records.hpp"

#include <fmt/core.h>

#include <algorithm>

namespace baton::detail::csv {
namespace {

constexpr std::int64_t kPieceSize = std::int64_t{1} << 17U;
constexpr std::string_view kNoBreakSpace = "\xC2\xA0";
constexpr std::string_view kQuoteAdvice =
    "Close the quote. A cell whose text has quotes must be in quotes, with its own ones doubled.";

bool is_space(char c) { return c == ' ' || c == '\t'; }
bool is_break(char c) { return c == '\n' || c == '\r'; }
bool delimits(char c, char delimiter) { return c == delimiter || (delimiter == ' ' && c == '\t'); }

/// The index after the quote that closes the one at `open`, or the end.
std::size_t after_quotes(std::string_view record, std::size_t open) {
  std::size_t at = open;
  while (at < record.size() && record[at] == '"') {
    at = std::min(record.find('"', at + 1), record.size() - 1) + 1;
  }
  return at;
}

}  // namespace

RecordReader::RecordReader(const TextFile& text, char delimiter, Position start)
    : text_(text), delimiter_(delimiter) {
  seek(start, text.size());
}

void RecordReader::seek(Position start, std::int64_t end) {
  buffer_.clear();
  used_ = 0;
  position_ = start;
  loaded_ = start.offset;
  end_ = end;
}

void RecordReader::check_length(std::size_t length) const {
  if (length <= kLongestRecord) return;
  text_.fail_at(position_.line,
                fmt::format("starts a row of more than {} MiB, which is the limit. Look for a "
                            "quote that is never closed, or store such rows as HDF5 or .npy.",
                            kLongestRecord >> 20U));
}

bool RecordReader::ensure_loaded(std::size_t index) {
  while (index >= buffer_.size() - used_) {
    if (loaded_ >= end_) return false;
    check_length(index > 0 ? index - 1 : 0);
    buffer_.erase(0, used_);
    used_ = 0;
    loaded_ = text_.append(loaded_, std::min(end_, loaded_ + kPieceSize), buffer_);
  }
  return true;
}

bool RecordReader::starts_cell(std::size_t index) const {
  // A comment ends with its line, whatever its quotes.
  if (delimiter_ == kWholeLines || rest().starts_with("# ")) return false;
  for (const std::string_view record = rest(); index > 0; --index) {
    if (delimits(record[index - 1], delimiter_)) return true;
    if (!is_space(record[index - 1])) return false;
  }
  return true;
}

std::size_t RecordReader::skip_quoted(std::size_t index) {
  const std::int64_t breaks_before = breaks_;
  const std::int64_t line = position_.line + breaks_;
  while (true) {
    if (!ensure_loaded(++index)) {
      text_.fail_at(line, fmt::format("opens a quote that is never closed. {}", kQuoteAdvice));
    }
    const char c = rest()[index];
    if (c == '\r' || (c == '\n' && rest()[index - 1] != '\r')) ++breaks_;
    if (c == '"' && (!ensure_loaded(++index) || rest()[index] != '"')) break;
  }
  // Two stray quotes would otherwise swallow the rows between them.
  if (breaks_ > breaks_before && ensure_loaded(index)) {
    const char next = rest()[index];
    if (next != delimiter_ && !is_space(next) && !is_break(next)) {
      text_.fail_at(line, fmt::format("opens a quote that runs into a cell on line {}. {}",
                                      position_.line + breaks_, kQuoteAdvice));
    }
  }
  return index;
}

std::optional<Record> RecordReader::next() {
  if (!ensure_loaded(0)) return std::nullopt;
  breaks_ = 0;
  std::size_t length = 0;
  while (ensure_loaded(length)) {
    const std::string_view text = rest();
    while (length < text.size() && !is_break(text[length]) && text[length] != '"') ++length;
    if (length == text.size()) continue;
    if (text[length] != '"') break;
    length = starts_cell(length) ? skip_quoted(length) : length + 1;
  }
  check_length(length);

  std::size_t taken = length;
  if (ensure_loaded(taken) && rest()[taken] == '\r') ++taken;
  if (ensure_loaded(taken) && rest()[taken] == '\n') ++taken;
  const Record record{rest().substr(0, length), position_};
  position_.offset += text_.stored_size(rest().substr(0, taken));
  position_.line += breaks_ + 1;
  used_ += taken;
  return record;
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

void split(std::string_view record, char delimiter, Cells& cells) {
  cells.clear();
  if (delimiter == ' ') record = trim(record);
  for (std::size_t at = 0; at <= record.size() && cells.size() <= kMostCells; ++at) {
    while (at < record.size() && is_space(record[at]) &&
           (record[at] != delimiter || delimiter == ' ')) {
      ++at;
    }
    const std::size_t begin = at;
    at = after_quotes(record, at);
    const std::size_t quoted = at - begin;
    while (at < record.size() && !delimits(record[at], delimiter)) ++at;
    const std::string_view cell = trim(record.substr(begin, at - begin));
    const bool is_quoted = quoted >= 2 && cell.size() == quoted;
    cells.push_back(is_quoted ? trim(cell.substr(1, quoted - 2)) : cell);
  }
}

bool is_blank(std::string_view record, char delimiter) {
  // DOS programs end a file with Ctrl-Z.
  return std::ranges::all_of(trim(record), [&](char c) {
    return c == delimiter || is_space(c) || c == '"' || c == '\x1A';
  });
}

}  // namespace baton::detail::csv
