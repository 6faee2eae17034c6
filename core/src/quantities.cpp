#include "core/quantities.hpp"

#include <baton/error.hpp>

#include <fmt/core.h>

#include <algorithm>
#include <array>
#include <charconv>
#include <cmath>
#include <limits>
#include <optional>
#include <utility>
#include <vector>

#include "core/text.hpp"

namespace baton::detail {
namespace {

bool is_digit(char c) { return c >= '0' && c <= '9'; }
bool is_letter(char c) { return c >= 'a' && c <= 'z'; }

/// Takes numbers and words off the front of a text, passing over the spaces after each.
class Scanner {
 public:
  explicit Scanner(std::string_view text) : text_(lower_case(text)) { skip_spaces(); }

  [[nodiscard]] bool is_done() const { return at_ == text_.size(); }

  std::optional<double> number() {
    const std::string_view digits = take([](char c) { return is_digit(c) || c == '.'; });
    double value = 0;
    const auto [end, error] = std::from_chars(digits.data(), digits.data() + digits.size(), value);
    if (error != std::errc{} || end != digits.data() + digits.size()) return std::nullopt;
    return value;
  }
  std::string_view word() { return take(is_letter); }
  bool accept(char wanted) {
    if (is_done() || text_[at_] != wanted) return false;
    ++at_;
    return true;
  }

 private:
  std::string_view take(bool (*belongs)(char)) {
    const std::size_t begin = at_;
    while (!is_done() && belongs(text_[at_])) ++at_;
    const auto taken = std::string_view{text_}.substr(begin, at_ - begin);
    skip_spaces();
    return taken;
  }
  void skip_spaces() { at_ = std::min(text_.find_first_not_of(" \t\r\n", at_), text_.size()); }

  std::string text_;
  std::size_t at_ = 0;
};

std::optional<double> seconds_in(std::string_view unit) {
  constexpr auto kUnits = std::to_array<std::pair<std::string_view, double>>({
      {" ms msec millisecond milliseconds ", 0.001},
      {" s sec secs second seconds ", 1},
      {" m min mins minute minutes ", 60},
      {" h hr hrs hour hours ", 3600},
      {" d day days ", 86400},
      {" w week weeks ", 604800},
  });
  for (const auto& [names, seconds] : kUnits) {
    if (names.find(fmt::format(" {} ", unit)) != std::string_view::npos) return seconds;
  }
  return std::nullopt;
}

std::optional<double> read_with_units(Scanner scanner) {
  double total = 0;
  double last_unit = std::numeric_limits<double>::infinity();
  do {
    const auto count = scanner.number();
    const auto unit = seconds_in(scanner.word());
    if (!count || !unit || *unit >= last_unit) return std::nullopt;
    total += *count * *unit;
    last_unit = *unit;
  } while (!scanner.is_done());
  return total;
}

std::optional<double> read_clock(Scanner scanner) {
  auto first = scanner.number();
  std::optional<double> days;
  if (first && scanner.accept('-')) days = std::exchange(first, scanner.number());
  std::vector<std::optional<double>> fields{first};
  while (scanner.accept(':')) fields.push_back(scanner.number());
  if (!scanner.is_done() || fields.size() > 3) return std::nullopt;
  if (days) fields.resize(3, 0.0);  // After days come hours; otherwise the last field is seconds.

  double total = 0;
  for (const auto& field : fields) {
    if (!field || (&field != fields.data() && *field >= 60)) return std::nullopt;
    total = (total * 60) + *field;
  }
  return (days.value_or(0) * 86400) + total;
}

}  // namespace

std::chrono::duration<double> parse_duration(std::string_view text) {
  auto seconds = read_clock(Scanner{text});
  if (!seconds) seconds = read_with_units(Scanner{text});
  if (!seconds || *seconds > 1000 * 365.25 * 86400) {
    throw Refusal(
        fmt::format("{} is not a duration such as 90s, 1.5h, 1h30m or 2-00:00:00", quote(text)));
  }
  return std::chrono::duration<double>{*seconds};
}

std::int64_t parse_size(std::string_view text) {
  Scanner scanner{text};
  const auto count = scanner.number();
  const std::string_view unit = scanner.word();
  const std::size_t power = std::string_view{"bkmgtp"}.find(unit.empty() ? '?' : unit[0]);
  if (count && scanner.is_done() && power != std::string_view::npos) {
    const std::string_view rest = unit.substr(1);
    const double bytes = std::ceil(std::ldexp(*count, 10 * static_cast<int>(power)));
    if ((rest.empty() || (power > 0 && (rest == "b" || rest == "i" || rest == "ib"))) &&
        bytes < 0x1p62) {
      return static_cast<std::int64_t>(bytes);
    }
  }
  throw Refusal(fmt::format("{} is not a size such as 512M or 1.5GiB", quote(text)));
}

std::string format_duration(std::chrono::duration<double> duration) {
  const double seconds = std::clamp(duration.count(), 0.0, 1e15);
  if (seconds < 9.995) return fmt::format("{:.2f}s", seconds);
  const std::int64_t whole = std::llround(seconds);
  if (whole < 60) return fmt::format("{}s", whole);
  if (whole < 3600) return fmt::format("{}m{:02}s", whole / 60, whole % 60);
  if (whole < 86400) return fmt::format("{}h{:02}m", whole / 3600, whole / 60 % 60);
  return fmt::format("{}d{:02}h", whole / 86400, whole / 3600 % 24);
}

std::string format_size(std::int64_t bytes) {
  if (bytes < 1024) return fmt::format("{} B", bytes);
  auto size = static_cast<double>(bytes) / 1024;
  std::string_view prefixes = "KMGTPE";
  for (; size >= 1023.95; prefixes.remove_prefix(1)) size /= 1024;
  return fmt::format("{:.1f} {}iB", size, prefixes[0]);
}

}  // namespace baton::detail
