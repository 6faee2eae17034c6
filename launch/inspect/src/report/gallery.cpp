#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>
#include <boost/archive/iterators/base64_from_binary.hpp>
#include <boost/archive/iterators/transform_width.hpp>
#include <map>

#include "core/address.hpp"
#include "core/files.hpp"
#include "core/quantities.hpp"
#include "report/html.hpp"
#include "report/sections.hpp"

namespace baton::inspect {
namespace {

constexpr std::int64_t kMostImageBytes = std::int64_t{2} << 20;
constexpr std::int64_t kMostGalleryBytes = std::int64_t{8} << 20;

std::string base64_of(std::string_view bytes) {
  namespace iterators = boost::archive::iterators;
  using Digits =
      iterators::base64_from_binary<iterators::transform_width<std::string_view::iterator, 6, 8>>;
  std::string text{Digits{bytes.begin()}, Digits{bytes.end()}};
  return text.append((3 - (bytes.size() % 3)) % 3, '=');
}

/// Throws Error with the reason to leave the image out. Pages get shared, so a journal must not be
/// able to pull files from outside the trial into one.
std::string read_embeddable(const Path& trial_dir, const Path& name, std::int64_t room) {
  const Path file = trial_dir / name;
  const detail::FileStatus status = detail::file_system().status(file);
  if (status.type != detail::FileType::regular) throw Error("there is no such file");
  if (!detail::is_address(file) &&
      *canonical(file).lexically_relative(canonical(trial_dir)).begin() == "..") {
    throw Error("it is outside the trial's folder");
  }
  if (status.size > kMostImageBytes) {
    throw Error("it is larger than " + detail::format_size(kMostImageBytes));
  }
  if (status.size > room) {
    throw Error("the page has room for " + detail::format_size(kMostGalleryBytes) + " of images");
  }
  std::string bytes = detail::read_file(file, kMostImageBytes);
  if (!bytes.starts_with("\x89PNG\r\n\x1A\n")) throw Error("it is no PNG");
  return bytes;
}

std::string picture_html(const Path& trial_dir, const TrackedImage& image, std::int64_t& room) {
  try {
    const std::string bytes = read_embeddable(trial_dir, image.file, room);
    room -= std::ssize(bytes);
    std::string out = fmt::format(R"(<img alt="{}" src="data:image/png;base64,{}">)",
                                  html::escape(image.key), base64_of(bytes));
    if (!image.columns.empty()) {
      out += html::note(fmt::format("Columns: {}", fmt::join(image.columns, ", ")));
    }
    return out;
  } catch (const std::runtime_error& error) {
    return html::note(fmt::format("{} is left out: {}.", image.file.string(), error.what()));
  }
}

}  // namespace

std::string gallery_html(const std::vector<History>& histories) {
  std::int64_t room = kMostGalleryBytes;
  std::map<std::string, std::string> by_key;
  const bool has_several = std::ranges::count(histories, nullptr, &History::ancestor) > 1;
  for (const History& history : histories) {
    const Path& folder = history.trial->view.folder;
    const std::string trial = has_several ? html::isolate(folder.filename().string()) + ", " : "";
    for (const auto& [key, logged] : history.images) {
      by_key[key] += fmt::format(
          "<figure class=\"card picture\"><figcaption>{} <span class=\"note\">{}{} "
          "{}</span></figcaption>{}</figure>\n",
          html::isolate(key), trial, history.axis(), logged.place,
          picture_html(folder, logged.image, room));
    }
  }
  if (by_key.empty()) return "";
  std::string out;
  if (std::ranges::any_of(histories, &History::has_more_images)) {
    out =
        html::note(fmt::format("Showing a trial's first {} keys. Choose others with --metric GLOB.",
                               History::kMostImages));
  }
  out += R"(<div class="flow">)";
  for (const auto& [key, figures] : by_key) out += figures;
  return out + "</div>\n";
}

}  // namespace baton::inspect
