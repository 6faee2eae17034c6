#include <baton/error.hpp>
#include <baton/image.hpp>

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>
#include <cmath>

#include "images/sheet.hpp"

namespace baton {
namespace {

struct ImageLayout {
  std::int64_t height = 0;
  std::int64_t width = 0;
  std::int64_t channels = 1;
  bool is_planar = false;
};

[[noreturn]] void refuse_image_shape(const Shape& shape, std::string_view problem) {
  throw Refusal(fmt::format("cannot make an image of the shape {{{}}}: {}",
                            fmt::join(shape.extents, ", "), problem));
}

bool is_channel_count(std::int64_t extent) { return extent == 1 || extent == 3 || extent == 4; }

ImageLayout image_layout(const Shape& shape, Channels channels) {
  const std::vector<std::int64_t>& extents = shape.extents;
  if (extents.size() == 2) return {extents[0], extents[1]};
  if (extents.size() != 3) {
    refuse_image_shape(shape, "it needs a height and a width, and may have channels first or last");
  }
  const bool may_be_first = channels != Channels::last && is_channel_count(extents[0]);
  const bool may_be_last = channels != Channels::first && is_channel_count(extents[2]);
  if (may_be_first && may_be_last) {
    refuse_image_shape(shape,
                       "the channels could be first or last. Say which, as in "
                       "{.channels = baton::Channels::first}.");
  }
  if (may_be_first) return {extents[1], extents[2], extents[0], true};
  if (may_be_last) return {extents[0], extents[1], extents[2], false};
  const char* const end = channels == Channels::first  ? "first"
                          : channels == Channels::last ? "last"
                                                       : "first or last";
  refuse_image_shape(shape, fmt::format("its {} extent must be 1, 3 or 4 channels", end));
}

void check_image_size(const Shape& shape, const ImageLayout& layout, std::int64_t values) {
  if (std::min(layout.height, layout.width) < 1) refuse_image_shape(shape, "it has no pixels");
  if (std::max(layout.height, layout.width) > detail::kLongestImageSide ||
      layout.height * layout.width > detail::kMostImagePixels) {
    refuse_image_shape(shape, fmt::format("the limits are {} pixels a side and {} in all",
                                          detail::kLongestImageSide, detail::kMostImagePixels));
  }
  if (const auto needed = layout.height * layout.width * layout.channels; needed != values) {
    refuse_image_shape(shape, fmt::format("it takes {} values, but got {}", needed, values));
  }
}

template <typename T>
std::vector<std::uint8_t> quantize_image(std::span<const T> values, const ImageLayout& layout,
                                         double low, double high) {
  const auto level = [low, extent = high - low](double value) -> std::uint8_t {
    const double scaled = (value - low) / extent * 255;
    // NaN fails the comparison.
    return scaled > 0 ? static_cast<std::uint8_t>(std::lround(std::min(scaled, 255.0))) : 0;
  };
  std::vector<std::uint8_t> pixels(values.size());
  const auto planes = static_cast<std::size_t>(layout.is_planar ? layout.channels : 1);
  const std::size_t plane_size = values.size() / planes;
  for (std::size_t i = 0; i < plane_size; ++i) {
    for (std::size_t plane = 0; plane < planes; ++plane) {
      pixels[(i * planes) + plane] = level(values[(plane * plane_size) + i]);
    }
  }
  return pixels;
}

}  // namespace

void Image::fill(Values values, const Shape& shape, const ImageOptions& options) {
  const ImageLayout layout = image_layout(shape, options.channels);
  check_image_size(shape, layout, std::visit([](auto span) { return std::ssize(span); }, values));

  const auto* bytes = std::get_if<std::span<const std::uint8_t>>(&values);
  const double low = options.low;
  const double high = options.high.value_or(bytes != nullptr ? 255 : 1);
  if (!std::isfinite(high - low) || high <= low) {
    throw Refusal(fmt::format(
        "cannot make an image of values from {} to {}: low must be below high, and both finite",
        low, high));
  }
  height_ = layout.height;
  width_ = layout.width;
  channels_ = layout.channels;
  if (bytes != nullptr && low == 0 && high == 255 && !layout.is_planar) {
    pixels_.assign(bytes->begin(), bytes->end());
  } else {
    pixels_ =
        std::visit([&](auto span) { return quantize_image(span, layout, low, high); }, values);
  }
}

}  // namespace baton
