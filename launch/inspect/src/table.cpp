#include "table.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <cmath>
#include <cstdio>
#include <utility>

#include "core/json.hpp"
#include "core/quantities.hpp"

namespace baton::inspect {
namespace {

/// In terminal columns. fmt has no public function for it, so this measures the padding it adds.
std::size_t width_of(const std::string& text) {
  const std::size_t room = (2 * text.size()) + 1;
  return room - (fmt::formatted_size("{:<{}}", text, room) - text.size());
}

}  // namespace

Cell heading(std::string text) { return {std::move(text), detail::Style::bold}; }
Cell number_heading(std::string text) { return {std::move(text), detail::Style::bold, true}; }
Cell number_cell(std::string text) { return {std::move(text), detail::Style::plain, true}; }

void print_table(const std::vector<Row>& rows) {
  std::vector<std::size_t> widths;
  for (const Row& row : rows) {
    widths.resize(std::max(widths.size(), row.size()));
    for (std::size_t i = 0; i < row.size(); ++i) {
      // Text in a row's last cell may overflow: it does not widen the column.
      if (i + 1 == row.size() && !row[i].is_number) break;
      widths[i] = std::max(widths[i], width_of(detail::printable(row[i].text)));
    }
  }
  for (const Row& row : rows) {
    std::string line;
    for (std::size_t i = 0; i < row.size(); ++i) {
      const std::string text = detail::printable(row[i].text);
      const std::string gap(widths[i] - std::min(widths[i], width_of(text)), ' ');
      const std::string shown = text.empty() ? "" : detail::styled(stdout, row[i].style, text);
      line += row[i].is_number ? gap + shown : shown + gap;
      line += "  ";
    }
    line.erase(line.find_last_not_of(' ') + 1);
    fmt::print("{}\n", line);
  }
  static_cast<void>(std::fflush(stdout));  // main reports a failure.
}

void print_line(std::string_view text) { print_table({Row{Cell{std::string{text}}}}); }

Cell metric_cell(const Metrics& metrics, const std::string& key) {
  return number_cell(metrics.contains(key) ? rounded_text(metrics.at(key)) : "-");
}

std::string rounded_text(const Metrics::Value& value) {
  const auto* real = std::get_if<double>(&value);
  if (real == nullptr || !std::isfinite(*real)) return exact_text(value);
  return fmt::format("{:.6g}", *real);
}

std::string exact_text(const Metrics::Value& value) {
  if (const auto* text = std::get_if<std::string>(&value)) return *text;
  std::string text = detail::to_json_text(value);
  std::erase(text, '"');  // From around NaN and the infinities.
  return text;
}

std::string pairs_text(const Metrics& values) {
  std::string text;
  for (const auto& [key, value] : values) {
    text += fmt::format("{}{}={}", text.empty() ? "" : ", ", key, exact_text(value));
  }
  return text;
}

std::string duration_text(double seconds) { return detail::format_duration(Seconds{seconds}); }

std::string count_text(std::int64_t count, std::string_view noun) {
  return fmt::format("{} {}{}", count, noun, count == 1 ? "" : "s");
}

}  // namespace baton::inspect
