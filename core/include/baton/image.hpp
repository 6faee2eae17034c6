#pragma once

#include <baton/element.hpp>
#include <baton/shape.hpp>

#include <cstdint>
#include <optional>
#include <ranges>
#include <span>
#include <string>
#include <variant>
#include <vector>

namespace baton {

/// Where the channels are in a shape of three extents.
enum class Channels : std::uint8_t {
  automatic,  ///< At the end that is 1, 3 or 4. An error if both are.
  first,      ///< {channels, height, width}
  last,       ///< {height, width, channels}
};

struct ImageOptions {
  Channels channels = Channels::automatic;
  /// The values that become 0 and 255. Those beyond them are clipped, and NaN becomes 0.
  double low = 0;
  std::optional<double> high{};  ///< Unset: 255 for bytes, and otherwise 1.
};

/// A grey, RGB or RGBA picture with 8 bits a channel. It owns its pixels.
class Image {
 public:
  /// `shape` is {height, width}, or has 1, 3 or 4 channels as well. Throws Refusal for any other,
  /// for one that is too large or does not match the number of values, and for an empty range.
  template <std::ranges::contiguous_range Range>
    requires std::ranges::sized_range<Range> &&
             detail::is_one_of<std::ranges::range_value_t<Range>, std::uint8_t, float, double>
  Image(const Range& values, const Shape& shape, const ImageOptions& options = {}) {
    fill(std::span<const std::ranges::range_value_t<Range>>{values}, shape, options);
  }

  [[nodiscard]] std::int64_t height() const { return height_; }
  [[nodiscard]] std::int64_t width() const { return width_; }
  [[nodiscard]] std::int64_t channels() const { return channels_; }
  /// Row by row from the top, with the channels last.
  [[nodiscard]] std::span<const std::uint8_t> pixels() const { return pixels_; }

 private:
  using Values =
      std::variant<std::span<const std::uint8_t>, std::span<const float>, std::span<const double>>;

  void fill(Values values, const Shape& shape, const ImageOptions& options);

  std::int64_t height_ = 0;
  std::int64_t width_ = 0;
  std::int64_t channels_ = 0;
  std::vector<std::uint8_t> pixels_;
};

/// Rows of images under distinct headings, such as truth, reconstruction and generation. Each row
/// has one image for each column. They may differ in size and in channels.
struct ImageTable {
  std::vector<std::string> columns{};
  std::vector<std::vector<Image>> rows{};
};

}  // namespace baton
