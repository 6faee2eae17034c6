#include "formats/json_lines.hpp"

#include <baton/error.hpp>

#include <fmt/core.h>
#include <nlohmann/json.hpp>

#include <algorithm>
#include <span>

#include "core/encoding.hpp"
#include "core/json.hpp"
#include "core/text.hpp"
#include "formats/arrow_fields.hpp"
#include "input_stream.hpp"

namespace baton::detail {
namespace {

constexpr std::size_t kJsonBlockBytes = std::size_t{1} << 20;
constexpr std::int64_t kJsonBlockRows = 4096;
constexpr std::size_t kLongestJsonLine = std::size_t{64} << 20;
constexpr std::int64_t kMostJsonUnpacked = std::int64_t{1} << 30;
constexpr std::size_t kMostJsonKeys = 4096;
constexpr int kDeepestJson = 30;
constexpr std::string_view kJsonBlanks = " \t\r\n";
constexpr std::string_view kOneObject =
    "is not one whole object. JSON Lines has one on each line, as pandas's to_json(lines=True, "
    "orient=\"records\") writes them";

std::size_t after_blanks(std::string_view line, std::size_t at) {
  return std::min(line.find_first_not_of(kJsonBlanks, at), line.size());
}

/// Past the quote that closes the string at `at`, or the line's end.
std::size_t after_string(std::string_view line, std::size_t at) {
  for (at = line.find('"', at + 1); at != std::string_view::npos; at = line.find('"', at + 1)) {
    if ((at - line.find_last_not_of('\\', at - 1)) % 2 == 1) return at + 1;
  }
  return line.size();
}

std::string unquoted_key(std::string_view key) {
  if (key.find('\\') == std::string_view::npos) return std::string{key.substr(1, key.size() - 2)};
  const Json parsed = Json::parse(key, nullptr, false);
  return parsed.is_string() ? parsed.get<std::string>() : std::string{};
}

bool is_part_of_number(char c) {
  return (c >= '0' && c <= '9') || c == '.' || c == 'e' || c == 'E' || c == '+' || c == '-';
}

bool is_too_long_for_double(std::string_view number) {
  constexpr std::string_view kLargestExact = "9007199254740992";
  if (number.size() < kLargestExact.size() || number.find_first_of(".eE") != std::string_view::npos)
    return false;
  return number.size() > kLargestExact.size() || number > kLargestExact;
}

/// The length of the first line with its end, which may be a lone CR. 0 if it has none yet.
std::size_t first_line_size(std::string_view text) {
  const std::size_t feed = text.find('\n');
  const std::size_t carriage = text.substr(0, feed).find('\r');
  if (carriage == std::string_view::npos || carriage + 1 == feed) return feed + 1;
  return carriage + 1 < text.size() ? carriage + 1 : 0;
}

/// Of text that Arrow has refused. It does not always say where.
std::size_t first_bad_row(ArrowLibrary& arrow, std::string_view text) {
  std::vector<std::size_t> ends;
  for (std::size_t end = text.find('\n'); end + 1 < text.size(); end = text.find('\n', end + 1))
    ends.push_back(end + 1);
  const auto is_sound = [&](std::size_t end) {
    try {
      ArrowBatch batch;
      arrow.parse_json(text.substr(0, end), batch);
    } catch (const Error&) {
      return false;
    }
    return true;
  };
  return static_cast<std::size_t>(std::ranges::partition_point(ends, is_sound) - ends.begin());
}

}  // namespace

void JsonBlock::add_line(std::string_view line, std::int64_t number) {
  if (line.starts_with(kByteOrderMark)) line.remove_prefix(kByteOrderMark.size());
  std::size_t at = after_blanks(line, 0);
  if (at == line.size()) return;
  lines_.push_back(number);
  if (line[at] != '{') fail(kOneObject);
  if (after_blanks(line, select(line, at, "", 0)) != line.size()) fail(kOneObject);
  text_ += '\n';
}

std::size_t JsonBlock::select(std::string_view line, std::size_t at, const std::string& prefix,
                              int depth) {
  if (depth > kDeepestJson)
    fail(fmt::format("is nested over {} deep, which is the limit", kDeepestJson));
  const bool is_object = line[at] == '{';
  const char closing = is_object ? '}' : ']';
  text_ += line[at];
  const std::size_t empty_size = text_.size();
  for (at = after_blanks(line, at + 1); at < line.size() && line[at] != closing;) {
    std::string_view key = R"("")";
    std::string name = prefix;
    Share share = Share::some;
    if (is_object) {
      key = line.substr(at, after_string(line, at) - at);
      at = after_blanks(line, at + key.size());
      if (!key.starts_with('"') || !line.substr(at).starts_with(':')) fail(kOneObject);
      at = after_blanks(line, at + 1);
      if (!columns_->empty()) name += unquoted_key(key) + "/";
      share = share_of(name);
    }
    if (share != Share::none && text_.size() > empty_size) text_ += ',';
    if (share != Share::none && is_object) {
      note_key(key);
      text_.append(key) += ':';
    }
    const bool is_nested = line.substr(at, 1).find_first_of("{[") == 0;
    at = share == Share::some && is_nested ? after_blanks(line, select(line, at, name, depth + 1))
                                           : scan_value(line, at, key, share != Share::none);
    if (!line.substr(at).starts_with(',')) break;
    at = after_blanks(line, at + 1);
  }
  if (!line.substr(at).starts_with(closing)) fail(kOneObject);
  text_ += closing;
  return at + 1;
}

std::size_t JsonBlock::scan_token(std::string_view line, std::size_t at, std::string_view& key,
                                  bool is_taken) {
  std::size_t end = at + 1;
  if (line[at] == '"') {
    end = after_string(line, at);
    if (is_taken && line.substr(after_blanks(line, end)).starts_with(':'))
      note_key(key = line.substr(at, end - at));
    return end;
  }
  while (end < line.size() && is_part_of_number(line[end])) ++end;
  if (is_taken && is_too_long_for_double(line.substr(at, end - at)))
    long_keys_.insert(unquoted_key(key));
  return end;
}

std::size_t JsonBlock::scan_value(std::string_view line, std::size_t at, std::string_view key,
                                  bool is_taken) {
  std::size_t copied = at;
  for (int depth = 0; at < line.size();) {
    const char c = line[at];
    std::size_t end = at + 1;
    if (c == '"' || (c >= '0' && c <= '9')) {
      end = scan_token(line, at, key, is_taken);
    } else if (is_taken && line.substr(at).starts_with("NaN")) {
      // Python writes a missing number so, although it is not JSON.
      text_.append(line.substr(copied, at - copied)).append("null");
      copied = end = at + 3;
    } else if (c == ',' || c == '}' || c == ']') {
      if (depth == 0) break;
      depth -= c == ',' ? 0 : 1;
      values_ += is_taken ? 1 : 0;
    } else if ((c == '{' || c == '[') && ++depth > kDeepestJson && is_taken) {
      fail(fmt::format("is nested over {} deep, which is the limit", kDeepestJson));
    }
    at = end;
  }
  if (is_taken) text_.append(line.substr(copied, at - copied));
  return at;
}

JsonBlock::Share JsonBlock::share_of(const std::string& name) const {
  Share share = columns_->empty() ? Share::all : Share::none;
  for (const std::string& column : *columns_) {
    if (is_within(name, column)) return Share::all;
    if (column.starts_with(name)) share = Share::some;
  }
  return share;
}

void JsonBlock::note_key(std::string_view key) {
  if (keys_.contains(key)) return;
  keys_.emplace(key);
  if (keys_.size() > kMostJsonKeys) {
    fail(
        fmt::format("brings the keys to over {}, which is the limit, as each is a column. Name the "
                    "columns to read in OpenOptions::columns",
                    kMostJsonKeys));
  }
}

std::int64_t JsonBlock::bytes() const {
  return std::ssize(text_) + (8 * (values_ + (rows() * std::ssize(keys_))));
}

void JsonBlock::parse(ArrowBatch& into) const {
  ArrowLibrary& arrow = arrow_library();
  try {
    arrow.parse_json(text_, into);
  } catch (const Error& error) {
    std::string_view cause = error.what();
    cause = cause.substr(0, std::min(cause.rfind(" in row "), cause.find_last_not_of('.') + 1));
    throw Error(fmt::format(
        "line {}: {}{}", lines_[first_bad_row(arrow, text_)], cause,
        cause.find("Column(") == std::string_view::npos
            ? ". Arrow takes no Infinity, no half of a surrogate pair, and no integer past 64 bits"
            : ". Mend that, or leave it out of OpenOptions::columns"));
  }
  if (long_keys_.empty()) return;
  for (const ArrowField& field : fields_of(into.schema)) {
    if (field.column.type == ElementType::float64 && long_keys_.contains(field.path.back())) {
      throw Error(
          fmt::format("from line {} on, its column {} has whole numbers that would lose digits as "
                      "float64. Save "
                      "them as strings, or leave it out of OpenOptions::columns",
                      first_line(), quote(field.column.name)));
    }
  }
}

void JsonBlock::fail(std::string_view cause) const {
  throw Error(fmt::format("line {} {}", lines_.back(), cause));
}

void cut_json_lines(
    const Path& path, const std::vector<std::string>& columns,
    const std::function<void(const JsonBlock&, std::int64_t begin, std::int64_t end)>& take) {
  const std::unique_ptr<InputStream> input = open_stream(path);
  JsonBlock block{columns};
  std::int64_t begin = 0;
  std::int64_t end = 0;
  std::int64_t number = 0;
  const auto add = [&](std::string_view line) {
    ++number;
    if (line.find('\0') != std::string_view::npos || !is_utf8(line))
      throw Error(fmt::format("line {} is not in UTF-8, as JSON must be. Save it in that encoding",
                              number));
    block.add_line(line, number);
    end += std::ssize(line);
    if (block.rows() == 0 ||
        (std::cmp_less(end - begin, kJsonBlockBytes) && block.rows() < kJsonBlockRows))
      return;
    take(std::exchange(block, JsonBlock{columns}), std::exchange(begin, end), end);
  };
  std::string pending;
  for (std::size_t count = 1; count > 0;) {
    const std::size_t held = pending.size();
    pending.resize(held + kJsonBlockBytes);
    count = static_cast<std::size_t>(
        input->read(std::as_writable_bytes(std::span{pending}.subspan(held))));
    pending.resize(held + count);
    std::string_view rest = pending;
    for (std::size_t size = 0; (size = first_line_size(rest)) > 0; rest.remove_prefix(size))
      add(rest.substr(0, size));
    pending.erase(0, pending.size() - rest.size());
    if (pending.size() > kLongestJsonLine)
      throw Error(fmt::format("line {} has over 64 MiB, which is the limit", number + 1));
    if (!input->size() && end > kMostJsonUnpacked)
      throw Error("it unpacks to over 1 GiB, which is the limit. Unpack it");
  }
  add(pending);
  if (block.rows() > 0) take(block, begin, end);
}

void parse_json_lines(std::string_view text, const std::vector<std::string>& columns,
                      ArrowBatch& into) {
  JsonBlock block{columns};
  while (!text.empty()) {
    const std::size_t size = first_line_size(text);
    block.add_line(text.substr(0, size > 0 ? size : text.size()), block.rows() + 1);
    text.remove_prefix(size > 0 ? size : text.size());
  }
  if (block.rows() > 0) block.parse(into);
}

}  // namespace baton::detail
