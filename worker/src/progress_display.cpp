#include "progress_display.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <cstdio>
#include <limits>
#include <numeric>
#include <utility>

#include "core/text.hpp"

namespace baton::detail {
namespace {

constexpr std::string_view kPartGap = "  ";
constexpr std::string_view kEraseDown = "\x1b[J";

/// Never too few: any character beyond ASCII counts as a wide one.
std::size_t most_columns(std::string_view text) {
  std::size_t columns = 0;
  for (const char32_t code : code_points(text)) columns += code < 0x80 ? 1 : 2;
  return columns;
}

std::string bar_picture(double fraction, std::size_t columns) {
  const std::size_t length = std::clamp<std::size_t>(columns / 7, 10, 30);
  const auto done =
      static_cast<std::size_t>(std::clamp(fraction, 0.0, 1.0) * static_cast<double>(length));
  return fmt::format("[{}{}]", std::string(done, '#'), std::string(length - done, '.'));
}

std::string fit_parts(ProgressLine line, std::size_t columns) {
  std::string text = std::move(line.front().text);
  while (most_columns(text) > columns) text.resize(text_prefix(text, text.size() - 1).size());

  std::vector<std::size_t> by_use(line.size() - 1);
  std::iota(by_use.begin(), by_use.end(), 1);
  std::ranges::stable_sort(by_use, {}, [&](std::size_t i) { return line[i].kind; });
  std::size_t room = columns - most_columns(text);
  for (const std::size_t i : by_use) {
    const std::size_t needed = kPartGap.size() + most_columns(line[i].text);
    if (needed <= room) {
      room -= needed;
    } else {
      line[i].text.clear();
    }
  }
  for (std::size_t i = 1; i < line.size(); ++i) {
    if (!line[i].text.empty()) text.append(kPartGap).append(line[i].text);
  }
  return text;
}

/// Training does not depend on its display, so a failure is ignored.
void write_progress(std::string_view text) {
  static_cast<void>(std::fwrite(text.data(), 1, text.size(), stdout));
  static_cast<void>(std::fflush(stdout));
}

}  // namespace

void ProgressDisplay::draw_bar(ProgressLine line, double fraction) {
  const auto columns = static_cast<std::size_t>(terminal_.columns());
  line.insert(line.begin() + 1, {ProgressPart::Kind::bar, bar_picture(fraction, columns)});
  // The bar is on the row below the cursor, so a line that anyone else prints gets an empty row.
  // Wrapping is off, in case the width is out of date. srun passes on only what ends in a newline.
  constexpr std::string_view kDownWithoutWrapping = "\033D\033[?7l";
  constexpr std::string_view kBackWithWrapping = "\033[?7h\033[2A\n";
  write_progress(fmt::format("\r{}{}{}{}", kEraseDown, kDownWithoutWrapping,
                             fit_parts(std::move(line), columns - 1), kBackWithWrapping));
  shows_bar_ = true;
}

void ProgressDisplay::erase_bar() {
  if (std::exchange(shows_bar_, false)) write_progress(kEraseDown);
}

void ProgressDisplay::print(const ProgressLine& line) {
  const std::size_t columns = has_terminal() ? static_cast<std::size_t>(terminal_.columns())
                                             : std::numeric_limits<std::size_t>::max();
  std::string text{std::exchange(shows_bar_, false) ? kEraseDown : ""};
  std::size_t used = 0;
  for (const ProgressPart& part : line) {
    if (used > 0) {
      if (used + kPartGap.size() + most_columns(part.text) >= columns) {
        text += '\n';
        used = 0;
      }
      text += kPartGap;
      used += kPartGap.size();
    }
    text += part.text;
    used += most_columns(part.text);
  }
  write_progress(text + '\n');
}

}  // namespace baton::detail
