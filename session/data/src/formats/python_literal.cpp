#include "formats/python_literal.hpp"

#include <algorithm>
#include <charconv>

namespace baton::detail {
namespace {

using Kind = PythonLiteral::Kind;
using Parsed = std::optional<PythonLiteral>;

constexpr int kDeepestLiteral = 32;

class Parser {
 public:
  explicit Parser(std::string_view text) : rest_(text) {}

  Parsed whole() {
    Parsed literal = value(0);
    skip_space();
    return rest_.empty() ? literal : std::nullopt;
  }

 private:
  void skip_space() {
    rest_.remove_prefix(std::min(rest_.size(), rest_.find_first_not_of(" \t\r\n")));
  }

  bool take(std::string_view token) {
    skip_space();
    if (!rest_.starts_with(token)) return false;
    rest_.remove_prefix(token.size());
    return true;
  }

  char next() {
    const char first = rest_.front();
    rest_.remove_prefix(1);
    return first;
  }

  Parsed value(int depth) {
    if (depth > kDeepestLiteral) return std::nullopt;
    if (take("(")) return items(Kind::sequence, ")", depth);
    if (take("[")) return items(Kind::sequence, "]", depth);
    if (take("{")) return items(Kind::dictionary, "}", depth);
    if (take("True")) return PythonLiteral{.kind = Kind::boolean, .number = 1};
    if (take("False")) return PythonLiteral{.kind = Kind::boolean, .number = 0};
    if (take("'") || take("u'")) return string('\'');
    if (take("\"")) return string('"');
    return integer();
  }

  Parsed items(Kind kind, std::string_view closer, int depth) {
    PythonLiteral literal{.kind = kind};
    while (!take(closer)) {
      const bool is_key = kind == Kind::dictionary && literal.items.size() % 2 == 0;
      Parsed item = value(depth + 1);
      if (!item) return std::nullopt;
      literal.items.push_back(std::move(*item));
      if (!take(is_key ? ":" : ",") && (is_key || !rest_.starts_with(closer))) return std::nullopt;
    }
    return literal;
  }

  /// An escape that stands for a character that cannot be printed stays as it is written.
  Parsed string(char closer) {
    PythonLiteral literal{.kind = Kind::string};
    while (!rest_.empty()) {
      const char letter = next();
      if (letter == closer) return literal;
      const bool escapes = letter == '\\' && (rest_.starts_with(closer) || rest_.starts_with('\\'));
      literal.text += escapes ? next() : letter;
    }
    return std::nullopt;
  }

  Parsed integer() {
    PythonLiteral literal{.kind = Kind::integer};
    const auto [end, failure] =
        std::from_chars(rest_.data(), rest_.data() + rest_.size(), literal.number);
    if (failure != std::errc{} || literal.number < 0) return std::nullopt;
    rest_.remove_prefix(static_cast<std::size_t>(end - rest_.data()));
    take("L");  // Python 2 marked long integers so.
    return literal;
  }

  std::string_view rest_;
};

}  // namespace

const PythonLiteral* PythonLiteral::find(std::string_view key) const {
  if (kind != Kind::dictionary) return nullptr;
  for (std::size_t index = 0; index + 1 < items.size(); index += 2) {
    if (items[index].text == key) return &items[index + 1];
  }
  return nullptr;
}

std::optional<PythonLiteral> parse_python_literal(std::string_view text) {
  return Parser{text}.whole();
}

}  // namespace baton::detail
