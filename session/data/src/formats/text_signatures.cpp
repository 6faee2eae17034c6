#include <algorithm>
#include <array>
#include <string>
#include <vector>

#include "core/encoding.hpp"
#include "core/text.hpp"
#include "formats/signatures.hpp"

// Text that is no table, but that the CSV reader could take for one.
namespace baton::detail {
namespace {

constexpr std::string_view kWhiteSpace = " \t\r\n";
constexpr std::string_view kLineEnds = "\r\n";

bool is_among(char letter, std::string_view letters) {
  return letters.find(letter) != std::string_view::npos;
}

bool has_only(std::string_view text, std::string_view letters) {
  return !text.empty() && text.find_first_not_of(letters) == std::string_view::npos;
}

std::string_view from_first_letter(std::string_view text) {
  if (text.starts_with(kByteOrderMark)) text.remove_prefix(kByteOrderMark.size());
  return text.substr(std::min(text.size(), text.find_first_not_of(kWhiteSpace)));
}

std::string_view first_line_of(std::string_view text) {
  const std::string_view line = text.substr(0, text.find_first_of(kLineEnds));
  return line.substr(0, line.find_last_not_of(kWhiteSpace) + 1);
}

/// None is empty.
std::vector<std::string_view> pieces_of(std::string_view text, std::string_view separators) {
  std::vector<std::string_view> pieces;
  for (std::size_t begin = text.find_first_not_of(separators); begin < text.size();) {
    const std::size_t end = std::min(text.size(), text.find_first_of(separators, begin));
    pieces.push_back(text.substr(begin, end - begin));
    begin = text.find_first_not_of(separators, end);
  }
  return pieces;
}

/// What follows the JSON array or object with which `text` starts: empty if the head ends first.
/// Nothing if it is an interval, as in "[0, 10)".
std::optional<std::string_view> after_brackets(std::string_view text) {
  int depth = 0;
  bool is_in_string = false;
  for (std::size_t at = 0; at < text.size(); ++at) {
    const char letter = text[at];
    if (letter == '"') {
      is_in_string = !is_in_string;
    } else if (is_in_string) {
      if (letter == '\\') ++at;
    } else if (is_among(letter, "[{")) {
      ++depth;
    } else if (is_among(letter, "]}") && --depth == 0) {
      return text.substr(at + 1);
    } else if (letter == ')' && text.front() == '[' && depth == 1) {
      return std::nullopt;
    }
  }
  return std::string_view{};
}

/// What follows a line of nothing but arrays or objects. Nothing if it has other cells.
std::optional<std::string_view> after_json_line(std::string_view text) {
  while (!text.empty() && !is_among(text.front(), kLineEnds)) {
    const auto rest = is_among(text.front(), "[{") ? after_brackets(text) : std::nullopt;
    if (!rest) return std::nullopt;
    text = rest->substr(std::min(rest->size(), rest->find_first_not_of(", \t")));
  }
  return from_first_letter(text);
}

std::optional<ForeignFormat> json_arrays_format(std::string_view text) {
  if (!text.starts_with('[')) return std::nullopt;
  const std::string_view inside = from_first_letter(text.substr(1));
  const bool starts_value =
      inside.empty() || is_among(inside.front(), "[]{\"'-0123456789") ||
      std::ranges::any_of(std::array{"true", "false", "null", "NaN", "Infinity"},
                          [&](const char* word) { return inside.starts_with(word); });
  const auto rest = starts_value ? after_json_line(text) : std::nullopt;
  if (!rest || !after_json_line(*rest)) return std::nullopt;
  if (rest->empty()) {
    return ForeignFormat{"one JSON array",
                         "Convert it to JSON Lines, with an object on each line: for an array of "
                         "objects, `jq -c '.[]'` does that."};
  }
  return ForeignFormat{"JSON Lines of arrays, which name no columns",
                       "Make each line an object, as `jq -c '{data: .}'` does."};
}

constexpr std::string_view kDecimalDigits = "0123456789";

/// As in "12:30" or "7:05:59".
bool is_time_of_day(std::string_view hours, std::string_view rest) {
  const std::string_view minutes = rest.substr(0, rest.find_first_not_of(kDecimalDigits));
  return hours.size() <= 2 && minutes.size() == 2 && minutes < "60";
}

/// Lines of labels and then pairs, as in "-1 3:0.25 7:1".
bool is_libsvm(std::string_view text) {
  bool has_pair = false;
  // The head may end inside a word.
  for (const auto line : pieces_of(text.substr(0, text.find_last_of(kWhiteSpace)), kLineEnds)) {
    for (const std::string_view word : pieces_of(line.substr(0, line.find('#')), kWhiteSpace)) {
      const std::size_t colon = word.find(':');
      const std::string_view value = word.substr(colon + 1);
      if (!has_only(value, "0123456789+-.,:eE") && value != "nan") return false;
      if (colon == std::string_view::npos) continue;
      const std::string_view index = word.substr(0, colon);
      if (!has_only(index, kDecimalDigits) && index != "qid") return false;
      has_pair |=
          !is_time_of_day(index, value) && !is_among(',', value) && word.data() != line.data();
    }
  }
  return has_pair;
}

bool is_arff(std::string_view text) {
  const std::vector<std::string_view> lines = pieces_of(text, kLineEnds);
  const auto first = std::ranges::find_if(lines, [](std::string_view line) {
    return !has_only(line, kWhiteSpace) && !from_first_letter(line).starts_with('%');
  });
  if (first == lines.end()) return false;
  const std::string start = lower_case(from_first_letter(*first).substr(0, 10));
  return start == "@relation " || start == "@relation\t";
}

/// Unlike a header such as "<DATE>,<OPEN>", markup closes its tags.
bool is_markup(std::string_view text) {
  return text.starts_with("<?xml") ||
         (text.starts_with('<') && first_line_of(text).ends_with('>') &&
          text.find("</") != std::string_view::npos);
}

}  // namespace

bool is_json_lines(std::string_view text) {
  text = from_first_letter(text);
  // A stray line may lie on top. No table has a row like the next, as its quotes would be doubled.
  if (!text.starts_with('{')) {
    const std::string_view next = from_first_letter(text.substr(first_line_of(text).size()));
    return next.starts_with("{\"") && after_json_line(next);
  }
  // Anything like an object counts, so that the JSON reader says what is wrong with it.
  const std::string_view inside = from_first_letter(text.substr(1));
  const bool starts_member =
      inside.empty() || is_among(inside.front(), "\"}") || is_among(':', first_line_of(inside));
  const auto rest = starts_member ? after_brackets(text) : std::nullopt;
  return rest && (after_json_line(text) || !is_among(rest->front(), ",;|\t"));
}

std::optional<ForeignFormat> foreign_text_format(std::string_view text) {
  text = from_first_letter(text);
  const std::string start = lower_case(text.substr(0, 32));
  if (start.starts_with("version https://")) {
    return ForeignFormat{"a Git LFS pointer", "Run `git lfs pull`."};
  }
  if (start.starts_with("<!doctype html") || start.starts_with("<html")) {
    return ForeignFormat{"a web page", "Download the file again."};
  }
  if (is_markup(text)) {
    return ForeignFormat{"XML or HTML, as a server's error message may be",
                         "Download the file again, or convert it to CSV."};
  }
  if (start.starts_with("%%matrixmarket")) {
    return ForeignFormat{"a Matrix Market file",
                         "Load it with scipy.io.mmread, and save a dense array with numpy.save."};
  }
  if (start.starts_with("(dp0\n") || start.starts_with("(lp0\n") || start.starts_with("cnumpy.")) {
    return ForeignFormat{"a Python pickle", "Load it, and save its arrays with numpy.savez."};
  }
  if (is_arff(text)) {
    return ForeignFormat{"an ARFF file",
                         "Load it with scipy.io.arff.loadarff, and save it as CSV."};
  }
  if (is_libsvm(text)) {
    return ForeignFormat{"in the sparse format of LIBSVM",
                         "Load it with sklearn.datasets.load_svmlight_file, and save dense arrays "
                         "with numpy.savez."};
  }
  return json_arrays_format(text);
}

}  // namespace baton::detail
