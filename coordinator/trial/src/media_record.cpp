#include "media_record.hpp"

#include <algorithm>
#include <nlohmann/json.hpp>
#include <optional>
#include <utility>

#include "core/file_system.hpp"
#include "core/text.hpp"

namespace baton::detail {
namespace {

template <typename Text>
void append_text_list(std::string& out, const std::vector<Text>& texts) {
  out += '[';
  std::string_view separator;
  for (const Text& text : texts) {
    out += std::exchange(separator, ", ");
    append_quoted(out, std::string{text});
  }
  out += ']';
}

bool is_media_file(const Path& file) {
  return file.extension() == ".png" && *file.begin() == kMediaFolder &&
         file.native().find('\0') == std::string::npos &&
         std::ranges::none_of(file, [](const Path& part) { return part == ".."; });
}

std::optional<TrackedImage> media_entry(const std::string& key, const Json& entry) {
  using Texts = std::vector<std::string>;
  try {
    TrackedImage image{key, entry.at("file").get<std::string>(), entry.value("columns", Texts{})};
    for (const Texts& row : entry.value("rows", std::vector<Texts>{})) {
      const auto& files = image.rows.emplace_back(row.begin(), row.end());
      if (files.size() != image.columns.size() || !std::ranges::all_of(files, is_media_file)) {
        return std::nullopt;
      }
    }
    if (key.empty() || !is_media_file(image.file) || image.rows.empty() != image.columns.empty()) {
      return std::nullopt;
    }
    return image;
  } catch (const Json::exception&) {
    return std::nullopt;
  }
}

}  // namespace

void append_media(std::string& out, std::span<const TrackedImage> images) {
  out += '{';
  std::string_view separator;
  for (const TrackedImage& image : images) {
    out += std::exchange(separator, ", ");
    append_quoted(out, image.key);
    out += R"(: {"file": )";
    append_quoted(out, image.file.native());
    if (!image.columns.empty()) {
      out += R"(, "columns": )";
      append_text_list(out, image.columns);
      out += R"(, "rows": [)";
      std::string_view row_separator;
      for (const auto& row : image.rows) {
        out += std::exchange(row_separator, ", ");
        append_text_list(out, row);
      }
      out += ']';
    }
    out += '}';
  }
  out += '}';
}

std::vector<TrackedImage> media_from_json(const Json& media) {
  std::vector<TrackedImage> images;
  if (!media.is_object()) return images;
  for (const auto& [key, entry] : media.items()) {
    if (auto image = media_entry(key, entry)) images.push_back(std::move(*image));
  }
  return images;
}

}  // namespace baton::detail
