#pragma once

#include <cstddef>
#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

// Helpers for UTF-8 text and for messages. They keep no state, so any thread may call them.
namespace baton::detail {

inline constexpr std::string_view kReplacementCharacter = "\uFFFD";

bool is_utf8(std::string_view text);

/// Bytes that are not UTF-8 become U+FFFD.
std::u32string code_points(std::string_view text);
std::string from_code_points(std::u32string_view codes);

/// The longest start of `text` that has at most `bytes` bytes and cuts no character.
std::string_view text_prefix(std::string_view text, std::size_t bytes);

/// Appends `text` as a JSON string. Bytes that are not UTF-8 become U+FFFD.
void append_quoted(std::string& out, std::string_view text);

/// Whether a terminal may obey it instead of showing it.
inline bool is_control(char32_t code) { return code < ' ' || (code >= 0x7F && code < 0xA0); }

/// Users' text for a message: in double quotes, on one line, with control characters escaped.
std::string quote(std::string_view text);

/// `"a", "b", "c"` for a message: "none" if there are none, and cut short if there are many.
std::string quote_list(const std::vector<std::string>& names);

/// Of ASCII letters only, whatever the locale.
std::string lower_case(std::string_view text);

/// The runs of ASCII letters and digits in a name, in lower case. "valLoss/top_1" has four.
std::vector<std::string> words_of(std::string_view name);

/// Whether `name` is `group`, or is nested under it. Every name is within "".
inline bool is_within(std::string_view name, std::string_view group) {
  return group.empty() ||
         (name.starts_with(group) && (name.size() == group.size() || name[group.size()] == '/'));
}

/// The name that `text` is most likely a slip for, ignoring case. Empty if none is near.
std::string nearest_name(std::string_view text, const std::vector<std::string>& names);

/// The refusal of a file whose format is newer than this Baton's.
std::string newer_format(std::string_view file, std::int64_t version, int newest_known);

/// "2026-01-02 03:04:05 UTC", from seconds since 1970.
std::string utc_time(double seconds);

}  // namespace baton::detail
