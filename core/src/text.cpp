#include "core/text.hpp"

#include <fmt/chrono.h>
#include <fmt/core.h>
#include <utf8.h>

#include <algorithm>
#include <ctime>
#include <iterator>
#include <nlohmann/json.hpp>

#include "core/json.hpp"

namespace baton::detail {
namespace {

constexpr std::size_t kLongestCharacter = 4;

/// One U+FFFD for each bad byte, and not for each bad sequence as libraries have it: a resume
/// compares params with those that were stored this way.
std::string with_replacements(std::string_view text) {
  std::string valid;
  while (true) {
    const std::string_view good{text.begin(), utf8::find_invalid(text.begin(), text.end())};
    valid += good;
    if (good.size() == text.size()) return valid;
    valid += kReplacementCharacter;
    text.remove_prefix(good.size() + 1);
  }
}

/// Goes back from `at` to the nearest start of a character. `at` itself if there is none near.
std::size_t character_start(std::string_view text, std::size_t at) {
  for (std::size_t back = 0; back <= std::min(at, kLongestCharacter - 1); ++back) {
    const std::string_view part = text.substr(at - back, kLongestCharacter);
    if (utf8::find_invalid(part.begin(), part.end()) != part.begin()) return at - back;
  }
  return at;
}

/// The number of letters to add, drop or change, with a swap of neighbours counted as one.
std::size_t edit_distance(std::string_view a, std::string_view b) {
  std::vector cost(a.size() + 1, std::vector<std::size_t>(b.size() + 1));
  for (std::size_t i = 0; i <= a.size(); ++i) {
    for (std::size_t j = 0; j <= b.size(); ++j) {
      cost[i][j] = std::max(i, j);
      if (i == 0 || j == 0) continue;
      cost[i][j] = std::min({cost[i - 1][j] + 1, cost[i][j - 1] + 1,
                             cost[i - 1][j - 1] + (a[i - 1] == b[j - 1] ? 0 : 1)});
      if (i > 1 && j > 1 && a[i - 1] == b[j - 2] && a[i - 2] == b[j - 1]) {
        cost[i][j] = std::min(cost[i][j], cost[i - 2][j - 2] + 1);
      }
    }
  }
  return cost[a.size()][b.size()];
}

}  // namespace

bool is_utf8(std::string_view text) {
  // Every key of every report comes here, and ASCII passes five times as fast this way.
  return std::ranges::all_of(text, [](unsigned char c) { return c < 0x80; }) ||
         utf8::is_valid(text.begin(), text.end());
}

std::u32string code_points(std::string_view text) {
  const std::string valid = with_replacements(text);
  std::u32string codes;
  utf8::utf8to32(valid.begin(), valid.end(), std::back_inserter(codes));
  return codes;
}

std::string from_code_points(std::u32string_view codes) {
  std::string text;
  utf8::utf32to8(codes.begin(), codes.end(), std::back_inserter(text));
  return text;
}

std::string_view text_prefix(std::string_view text, std::size_t bytes) {
  return text.size() <= bytes ? text : text.substr(0, character_start(text, bytes));
}

void append_quoted(std::string& out, std::string_view text) {
  const auto is_plain = [](char c) { return c >= ' ' && c <= '~' && c != '"' && c != '\\'; };
  if (std::ranges::all_of(text, is_plain)) {
    out.append(1, '"').append(text).append(1, '"');
  } else {
    out += dump_json(with_replacements(text));
  }
}

std::string quote(std::string_view text) {
  std::string out = "\"";
  for (const char32_t code : code_points(text)) {
    if (const auto i = std::u32string_view{U"\"\\\n\t"}.find(code); i != std::string::npos) {
      out += {'\\', R"("\nt)"[i]};
    } else if (is_control(code)) {
      out += fmt::format("\\u{:04x}", std::uint32_t{code});
    } else {
      out += from_code_points({&code, 1});
    }
  }
  return out + '"';
}

std::string quote_list(const std::vector<std::string>& names) {
  constexpr std::size_t kMostShown = 20;
  if (names.empty()) return "none";
  std::string out;
  for (std::size_t i = 0; i < std::min(names.size(), kMostShown); ++i) {
    if (i > 0) out += ", ";
    out += quote(names[i]);
  }
  if (names.size() > kMostShown) out += fmt::format(" and {} more", names.size() - kMostShown);
  return out;
}

std::string lower_case(std::string_view text) {
  std::string lower{text};
  for (char& c : lower) c = c >= 'A' && c <= 'Z' ? static_cast<char>(c - 'A' + 'a') : c;
  return lower;
}

std::vector<std::string> words_of(std::string_view name) {
  const auto is_lower = [](char c) { return c >= 'a' && c <= 'z'; };
  const auto is_upper = [](char c) { return c >= 'A' && c <= 'Z'; };
  const auto is_part = [&](char c) { return is_lower(c) || is_upper(c) || (c >= '0' && c <= '9'); };
  std::vector<std::string> words;
  for (char last = ' '; const char c : name) {
    if (is_part(c) && (!is_part(last) || (is_lower(last) && is_upper(c)))) words.emplace_back();
    if (is_part(c)) words.back() += lower_case({&c, 1});
    last = c;
  }
  return words;
}

std::string nearest_name(std::string_view text, const std::vector<std::string>& names) {
  std::string nearest;
  std::size_t least = text.size() <= 4 ? 2 : 3;
  for (const std::string& name : names) {
    if (text.size() > name.size() + least) continue;
    if (const auto distance = edit_distance(lower_case(text), lower_case(name)); distance < least) {
      least = distance;
      nearest = name;
    }
  }
  return nearest;
}

std::string newer_format(std::string_view file, std::int64_t version, int newest_known) {
  return fmt::format(
      "{} has format version {}, but Baton {} reads only up to version {}. Use a newer Baton.",
      file, version, BATON_VERSION, newest_known);
}

std::string utc_time(double seconds) {
  const auto whole = static_cast<std::time_t>(std::clamp(seconds, 0.0, 1e11));
  return fmt::format("{:%F %T} UTC", fmt::gmtime(whole));
}

}  // namespace baton::detail
