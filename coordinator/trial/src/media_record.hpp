#pragma once

#include <baton/detail/tracked_image.hpp>

#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "core/json.hpp"

// The "media" member of a journal line. Paths are relative to the trial's folder.
namespace baton::detail {

inline constexpr std::string_view kMediaFolder = "media";

void append_media(std::string& out, std::span<const TrackedImage> images);

/// Leaves out an entry that is malformed or names anything but a PNG under media/: trackers upload
/// these files, and the journal may be someone else's.
std::vector<TrackedImage> media_from_json(const Json& media);

}  // namespace baton::detail
