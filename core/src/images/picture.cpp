#include "core/images/picture.hpp"

#include <baton/error.hpp>

#include <fmt/core.h>
#include <png.h>

#include <algorithm>
#include <set>

#include "core/text.hpp"
#include "images/sheet.hpp"

namespace baton::detail {
namespace {

[[noreturn]] void refuse_picture(std::string_view key, std::string_view problem) {
  throw Refusal(fmt::format("cannot log {}: {}", quote(key), problem));
}

void check_picture_key(std::string_view key) {
  if (key.empty() || !is_utf8(key)) refuse_picture(key, "a key must be UTF-8 text, and not empty");
}

void check_table_columns(std::string_view key, const std::vector<std::string>& columns) {
  if (columns.empty()) refuse_picture(key, "the table has rows, but no columns");
  std::set<std::string_view> seen;
  for (const std::string& column : columns) {
    if (column.empty() || !is_utf8(column)) {
      refuse_picture(key, fmt::format("the heading {} is empty or not UTF-8", quote(column)));
    }
    if (!seen.insert(column).second) {
      refuse_picture(key, fmt::format("two columns are both named {}", quote(column)));
    }
  }
}

std::string encode_png(const Image& image) {
  png_image png{};
  png.version = PNG_IMAGE_VERSION;
  png.width = static_cast<png_uint_32>(image.width());
  png.height = static_cast<png_uint_32>(image.height());
  png.format = image.channels() == 1   ? PNG_FORMAT_GRAY
               : image.channels() == 3 ? PNG_FORMAT_RGB
                                       : PNG_FORMAT_RGBA;
  png.flags = PNG_IMAGE_FLAG_FAST;

  png_alloc_size_t size = PNG_IMAGE_PNG_SIZE_MAX(png);
  std::string bytes(size, '\0');
  if (png_image_write_to_memory(&png, bytes.data(), &size, 0, image.pixels().data(), 0, nullptr) ==
      0) {
    throw Error(fmt::format("cannot encode an image as PNG: {}", std::data(png.message)));
  }
  bytes.resize(size);
  bytes.shrink_to_fit();
  return bytes;
}

}  // namespace

void check_loggable(std::string_view key, const Image& image) {
  check_picture_key(key);
  if (image.pixels().empty()) refuse_picture(key, "an image has been moved from");
}

void check_loggable(std::string_view key, const ImageTable& table) {
  check_picture_key(key);
  if (table.rows.empty()) return;
  check_table_columns(key, table.columns);
  if (const auto cells = std::ssize(table.rows) * std::ssize(table.columns);
      cells > kMostTableCells) {
    refuse_picture(
        key, fmt::format("the table has {} cells, and the limit is {}", cells, kMostTableCells));
  }
  for (std::size_t row = 0; row < table.rows.size(); ++row) {
    if (table.rows[row].size() != table.columns.size()) {
      refuse_picture(key, fmt::format("row {} has {} images, but the columns are {}", row,
                                      table.rows[row].size(), quote_list(table.columns)));
    }
    for (const Image& cell : table.rows[row]) check_loggable(key, cell);
  }
  const SheetPlan sheet = plan_sheet(table);
  if (std::max(sheet.height, sheet.width) > kLongestImageSide ||
      sheet.height * sheet.width > kMostImagePixels) {
    refuse_picture(key,
                   fmt::format("a sheet of all its cells would be {} pixels high and {} wide, "
                               "and the limits are {} a side and {} in all. Log fewer rows.",
                               sheet.height, sheet.width, kLongestImageSide, kMostImagePixels));
  }
}

Picture encode_picture(const Image& image) { return {.png = encode_png(image)}; }

Picture encode_picture(const ImageTable& table) {
  Picture picture{.png = encode_png(draw_sheet(table)), .columns = table.columns};
  for (const std::vector<Image>& row : table.rows) {
    std::ranges::transform(row, picture.rows.emplace_back(row.size()).begin(), encode_png);
  }
  return picture;
}

}  // namespace baton::detail
