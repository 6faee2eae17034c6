#pragma once

// Everything that these commands print on standard output passes through here, which escapes the
// control characters in users' text.

#include <baton/metrics.hpp>

#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

#include "core/terminal.hpp"

namespace baton::inspect {

struct Cell {
  std::string text{};
  detail::Style style = detail::Style::plain;
  bool is_number = false;  ///< Numbers line up on the right.
};

using Row = std::vector<Cell>;

Cell heading(std::string text);
/// For a column of numbers.
Cell number_heading(std::string text);
Cell number_cell(std::string text);

/// Prints the rows in columns. A row may be shorter than others.
void print_table(const std::vector<Row>& rows);
/// It is flushed, so that a long command shows how far it is.
void print_line(std::string_view text = "");

/// The metric's value to six digits, or "-" if there is none.
Cell metric_cell(const Metrics& metrics, const std::string& key);

/// A measurement, to six digits.
std::string rounded_text(const Metrics::Value& value);
/// A param, with every digit.
std::string exact_text(const Metrics::Value& value);
/// "lr=0.1, optimizer=adam".
std::string pairs_text(const Metrics& values);
std::string duration_text(double seconds);
/// "1 trial" or "2 trials".
std::string count_text(std::int64_t count, std::string_view noun);

}  // namespace baton::inspect

// For report/html.hpp.
namespace baton::launch::html {
using namespace inspect;
}
namespace baton::inspect {
namespace html = launch::html;
}
