#include "core/terminal.hpp"

#include <fmt/core.h>
#include <unistd.h>

#include <array>

#include "core/process.hpp"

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
  for (std::size_t i = 0; i < text.size(); ++i) {
    const auto byte = static_cast<unsigned char>(text[i]);
    const auto next = static_cast<unsigned char>(i + 1 < text.size() ? text[i + 1] : 0);
    if (byte == '\n') {
      out += "\\n";
    } else if (byte < ' ' || byte == 0x7F) {
      out += fmt::format("\\x{:02x}", byte);
    } else if (byte == 0xC2 && next >= 0x80 && next < 0xA0) {  // The second set of controls.
      out += fmt::format("\\u{:04x}", next);
      ++i;
    } else {
      out += text[i];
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
