#include "core/shell.hpp"

#include <fmt/core.h>

#include <algorithm>

namespace baton::detail {
namespace {

bool is_printable(char c) { return c >= ' ' && c <= '~'; }

/// As arguments these are harmless, but they look like slips to ShellCheck.
bool is_keyword(std::string_view text) {
  return text == "do" || text == "done" || text == "then" || text == "fi" || text == "esac";
}

}  // namespace

bool is_made_of(std::string_view text, std::string_view marks) {
  return std::ranges::all_of(text, [marks](char c) {
    return (c >= 'a' && c <= 'z') || (c >= 'A' && c <= 'Z') || (c >= '0' && c <= '9') ||
           marks.find(c) != std::string_view::npos;
  });
}

std::string shell_word(std::string_view text) {
  if (!text.empty() && is_made_of(text, "._-+,:/@%=") && !is_keyword(text)) {
    return std::string{text};
  }
  if (std::ranges::all_of(text, is_printable) &&
      text.find_first_of("'\\$`~") == std::string_view::npos) {
    return fmt::format("'{}'", text);
  }
  std::string word = "$'";
  for (const char c : text) {
    if (c == '\'' || c == '\\') word += '\\';
    if (is_printable(c)) {
      word += c;
    } else {
      word += c == '\n' ? "\\n" : fmt::format("\\x{:02x}", static_cast<unsigned char>(c));
    }
  }
  return word + "'";
}

}  // namespace baton::detail
