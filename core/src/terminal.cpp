#include "core/terminal.hpp"

#include <fmt/core.h>
#include <unistd.h>

#include <array>

#include "core/process.hpp"
#include "core/text.hpp"

namespace baton::detail {

std::string styled(std::FILE* stream, Style style, std::string_view text) {
  constexpr std::array kCodes{0, 1, 32, 33, 31};
  if (style == Style::plain || ::isatty(::fileno(stream)) == 0 || environment("NO_COLOR") ||
      environment("TERM") == "dumb") {
    return std::string{text};
  }
  return fmt::format("\x1b[{}m{}\x1b[0m", kCodes.at(static_cast<std::size_t>(style)), text);
}

std::string printable(std::string_view text) {
  std::string out;
  for (const char32_t code : code_points(text)) {
    if (code == '\n') {
      out += "\\n";
    } else if (!is_control(code)) {
      out += from_code_points({&code, 1});
    } else {
      out +=
          fmt::format(fmt::runtime(code < 0x80 ? "\\x{:02x}" : "\\u{:04x}"), std::uint32_t{code});
    }
  }
  return out;
}

void say(Style style, std::string_view message) {
  const std::string line =
      fmt::format("{} {}\n", styled(stderr, style, "baton:"), printable(message));
  static_cast<void>(std::fputs(line.c_str(), stderr));
}

}  // namespace baton::detail
