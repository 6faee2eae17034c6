#pragma once

// Users' text reaches the page only through these functions, and never within a script or a style.
// A parameter named `html` is markup, and all others are text.

#include <cstddef>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "table.hpp"

namespace baton::launch::html {

/// The most rows in one of a trial's tables.
inline constexpr std::size_t kMostRows = 100;

/// For an element or a quoted attribute. Controls, those that turn the direction of writing too,
/// are spelled out, and the middle of a long text is cut.
std::string escape(std::string_view text, std::size_t most_bytes = 200);
/// Escaped, and kept from reordering what is around it if it runs from right to left.
std::string isolate(std::string_view text);

/// The first row holds the headings.
std::string table(const std::vector<Row>& rows);
/// A row of large figures, each under its name.
struct Tile {
  // No aggregate: g++ 12 mishandles one within another when a later initializer can throw.
  Tile(std::string title, Cell shown, std::string below = {})
      : name(std::move(title)), value(std::move(shown)), remark(std::move(below)) {}

  std::string name;
  Cell value;
  std::string remark;
};
std::string tiles(const std::vector<Tile>& all);

std::string note(std::string_view text);
std::string warning(std::string_view text);
/// A note such as "Showing the last 100 of 250 attempts." Empty if all are shown.
std::string showing(std::string_view which, std::size_t shown, std::size_t all,
                    std::string_view nouns);

/// Empty if `html` is.
std::string section(std::string_view title, std::string_view html);
/// A whole page, with the style sheet, the script, and a policy that forbids all else.
std::string page(std::string_view title, std::string_view html);

}  // namespace baton::launch::html
