#pragma once

#include <baton/image.hpp>

#include <string>
#include <string_view>
#include <vector>

// Turns logged images into PNG files. It keeps no state, so any thread may call it.
namespace baton::detail {

/// An image or a table on its way to the trial's folder, as the bytes of PNG files.
struct Picture {
  std::string png{};  ///< For a table, the sheet of all its cells.
  std::vector<std::string> columns{};
  std::vector<std::vector<std::string>> rows{};
};

/// These throw Refusal, naming the key, for what cannot be logged. They look at no pixel.
void check_loggable(std::string_view key, const Image& image);
void check_loggable(std::string_view key, const ImageTable& table);

/// Of what has passed its check. A table must have rows.
Picture encode_picture(const Image& image);
Picture encode_picture(const ImageTable& table);

}  // namespace baton::detail
