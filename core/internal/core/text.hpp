#pragma once

#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

namespace baton::detail {

bool is_utf8(std::string_view text);

/// Appends `text` as a JSON string. Bytes that are not UTF-8 become U+FFFD.
void append_quoted(std::string& out, std::string_view text);

/// Users' text for a message: in double quotes, on one line, with control characters escaped.
std::string quote(std::string_view text);

/// `"a", "b", "c"` for a message: "none" if there are none, and cut short if there are many.
std::string quote_list(const std::vector<std::string>& names);

/// Of ASCII letters only, whatever the locale.
std::string lower_case(std::string_view text);

/// The name that `text` is most likely a slip for, ignoring case. Empty if none is near.
std::string nearest_name(std::string_view text, const std::vector<std::string>& names);

/// The refusal of a file whose format is newer than this Baton's.
std::string newer_format(std::string_view file, std::int64_t version, int newest_known);

/// "2026-01-02 03:04:05 UTC", from seconds since 1970.
std::string utc_time(double seconds);

}  // namespace baton::detail
