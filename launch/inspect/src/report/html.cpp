#include "report/html.hpp"

#include <fmt/core.h>

#include <array>
#include <cstdint>
#include <map>

#include "core/process.hpp"
#include "core/text.hpp"

namespace baton::launch::html {
namespace {

constexpr std::size_t kMostMessageBytes = 1000;

std::string shortened(std::string_view text, std::size_t most_bytes) {
  if (text.size() <= most_bytes) return std::string{text};
  return fmt::format("{}…{}", detail::text_prefix(text, most_bytes / 2),
                     text.substr(detail::text_prefix(text, text.size() - (most_bytes / 2)).size()));
}

/// An embedding, an override or an isolate.
bool is_direction_control(char32_t code) {
  return (code >= 0x202A && code <= 0x202E) || (code >= 0x2066 && code <= 0x2069);
}

std::string element_of(std::string_view tag, const Cell& cell) {
  constexpr std::array kClasses{"", "bold", "good", "warning", "bad"};
  std::string classes = kClasses.at(static_cast<std::size_t>(cell.style));
  if (cell.is_number) classes += classes.empty() ? "number" : " number";
  return fmt::format("<{0}{1}>{2}</{0}>", tag,
                     classes.empty() ? "" : fmt::format(R"( class="{}")", classes),
                     escape(cell.text, cell.is_number ? 80 : kMostMessageBytes));
}

}  // namespace

std::string escape(std::string_view text, std::size_t most_bytes) {
  const std::string shown = detail::printable(shortened(text, most_bytes));
  std::string out;
  for (const char32_t code : detail::code_points(shown)) {
    if (is_direction_control(code)) {
      out += fmt::format("\\u{:04x}", std::uint32_t{code});
    } else if (std::u32string_view{U"<>&\"'"}.find(code) != std::u32string_view::npos) {
      out += fmt::format("&#{};", std::uint32_t{code});
    } else {
      out += detail::from_code_points({&code, 1});
    }
  }
  return out;
}

std::string isolate(std::string_view text) { return fmt::format("<bdi>{}</bdi>", escape(text)); }

std::string table(const std::vector<Row>& rows) {
  if (rows.size() < 2) return "";
  std::string out = R"(<div class="card scroll"><table>)";
  for (const Row& row : rows) {
    out += "\n<tr>";
    for (const Cell& cell : row) out += element_of(&row == &rows.front() ? "th" : "td", cell);
    out += "</tr>";
  }
  return out + "</table></div>\n";
}

std::string tiles(const std::vector<Tile>& all) {
  std::string out;
  for (const Tile& tile : all) {
    out += fmt::format(R"(<div class="card"><dt>{}</dt>{}<dd class="note">{}</dd></div>)",
                       escape(tile.name), element_of("dd", tile.value), escape(tile.remark));
  }
  return fmt::format("<dl class=\"tiles\">{}</dl>\n", out);
}

std::string note(std::string_view text) {
  return fmt::format("<p class=\"note\">{}</p>\n", escape(text, kMostMessageBytes));
}

std::string warning(std::string_view text) {
  return fmt::format("<p class=\"alert\">{}</p>\n", escape(text, 4 * kMostMessageBytes));
}

std::string showing(std::string_view which, std::size_t shown, std::size_t all,
                    std::string_view nouns) {
  if (shown >= all) return "";
  return note(fmt::format("Showing the {} {} of {} {}.", which, shown, all, nouns));
}

std::string section(std::string_view title, std::string_view html) {
  if (html.empty()) return "";
  return fmt::format("<section><h2>{}</h2>\n{}</section>\n", escape(title), html);
}

std::string page(std::string_view title, std::string_view html) {
  const std::map<std::string_view, std::string_view> assets{
#include "report_assets.inc"
  };
  return fmt::format(fmt::runtime(assets.at("frame")), fmt::arg("nonce", detail::random_token()),
                     fmt::arg("title", escape(title)), fmt::arg("style", assets.at("style")),
                     fmt::arg("version", BATON_VERSION),
                     fmt::arg("time", detail::utc_time(detail::unix_time())),
                     fmt::arg("body", html), fmt::arg("script", assets.at("script")));
}

}  // namespace baton::launch::html
