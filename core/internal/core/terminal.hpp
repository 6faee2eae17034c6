#pragma once

#include <cstdint>
#include <cstdio>
#include <string>
#include <string_view>

// Output for people. Any thread may call it, and a failure to write is ignored.
namespace baton::detail {

enum class Style : std::uint8_t { plain, bold, good, warning, bad };

/// `text`, with colour if `stream` is a terminal and NO_COLOR is not set.
std::string styled(std::FILE* stream, Style style, std::string_view text);

/// Users' text with its control characters spelled out, so that it stays one harmless line.
std::string printable(std::string_view text);

/// One line on standard error, after "baton: ".
void say(Style style, std::string_view message);

}  // namespace baton::detail
