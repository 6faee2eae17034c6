#include "report/fast_line.hpp"

#include <algorithm>
#include <charconv>
#include <limits>

#include "core/text.hpp"

namespace baton::inspect {
namespace {

// Each of these consumes one token from the start of `rest`, and returns whether it was there.

bool take_word(std::string_view& rest, std::string_view word) {
  if (!rest.starts_with(word)) return false;
  rest.remove_prefix(word.size());
  return true;
}

template <typename T>
bool take_number(std::string_view& rest, T& number) {
  const auto [end, error] = std::from_chars(rest.data(), rest.data() + rest.size(), number);
  // from_chars also accepts "inf" and "nan", which JSON does not.
  if (error != std::errc{} || end[-1] < '0' || end[-1] > '9') return false;
  rest.remove_prefix(static_cast<std::size_t>(end - rest.data()));
  return true;
}

bool take_plain_string(std::string_view& rest, std::string_view& text) {
  if (!take_word(rest, "\"")) return false;
  const auto* const end =
      std::ranges::find_if(rest, [](unsigned char c) { return c == '"' || c == '\\' || c < ' '; });
  text = {rest.begin(), end};
  rest.remove_prefix(text.size());
  return take_word(rest, "\"");
}

bool take_step(std::string_view& rest, LineNumbers& line) {
  line.step.reset();
  if (!take_word(rest, R"(, "step": )")) return true;
  return take_number(rest, line.step.emplace()) && line.step >= 0;
}

bool take_metric(std::string_view& rest, LineNumbers& line) {
  using Limits = std::numeric_limits<double>;
  std::string_view key;
  if (!take_plain_string(rest, key) || key.empty() || !take_word(rest, ": ")) return false;
  double value = 0;
  if (take_number(rest, value) || take_word(rest, "false")) {
    line.numbers.push_back({key, value});
  } else if (take_word(rest, "true")) {
    line.numbers.push_back({key, 1});
  } else if (take_word(rest, R"("NaN")")) {
    line.numbers.push_back({key, Limits::quiet_NaN()});
  } else if (take_word(rest, R"("Infinity")")) {
    line.numbers.push_back({key, Limits::infinity()});
  } else if (take_word(rest, R"("-Infinity")")) {
    line.numbers.push_back({key, -Limits::infinity()});
  } else {
    std::string_view text;
    return take_plain_string(rest, text);
  }
  return true;
}

}  // namespace

bool read_line_fast(std::string_view text, LineNumbers& line) {
  line.numbers.clear();
  double time = 0;
  unsigned attempt = 0;
  const bool has_head = detail::is_utf8(text) && take_word(text, R"({"iteration": )") &&
                        take_number(text, line.iteration) && take_step(text, line) &&
                        take_word(text, R"(, "time": )") && take_number(text, time) &&
                        take_word(text, R"(, "attempt": )") && take_number(text, attempt) &&
                        take_word(text, R"(, "metrics": {)");
  if (!has_head) return false;
  if (text == "}}") return true;
  while (take_metric(text, line)) {
    if (!take_word(text, ", ")) return text == "}}";
  }
  return false;
}

}  // namespace baton::inspect
