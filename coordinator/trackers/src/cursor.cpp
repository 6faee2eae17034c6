#include "trackers/cursor.hpp"

#include <limits>
#include <nlohmann/json.hpp>

#include "core/files.hpp"
#include "core/json.hpp"
#include "core/log.hpp"
#include "trackers/feeder_claim.hpp"

namespace baton::detail {
namespace {

TrackerCursor decode_tracker_cursor(std::string_view text) {
  const Json json = parse_json(text);
  TrackerCursor cursor{
      whole_number_at(json, "iteration"),
      static_cast<int>(whole_number_at(json, "attempt", std::numeric_limits<int>::max())),
      json.value("id", ""), json.value("trial_dir", ""),
      json.value("flags", std::vector<std::string>{})};
  if (cursor.id.find_first_not_of("0123456789abcdef") != std::string::npos) {
    throw Error("its id is not hexadecimal");
  }
  return cursor;
}

}  // namespace

CursorFile::CursorFile(const Path& trial_dir, const std::string& name)
    : stem_(trial_dir / "trackers" / name) {}

TrackerCursor CursorFile::read() const {
  const Path path = with_suffix(".json");
  if (create_if_absent(path)) {  // The last feeder may have just replaced it, from another host.
    file_system().remove(path);
    return {};
  }
  return peek().value_or(TrackerCursor{});
}

std::optional<TrackerCursor> CursorFile::peek() const {
  const Path path = with_suffix(".json");
  file_system().refresh(path);
  if (!path_exists(path)) return std::nullopt;
  const std::string text = read_text(*file_system().open(path, OpenMode::read), 0, 8 * kPageSize);
  if (text.empty()) return std::nullopt;
  try {
    return decode_tracker_cursor(text);
  } catch (const std::exception& error) {
    log(LogLevel::warning, "{} is damaged ({}), so the tracker goes on from what it holds",
        path.string(), error.what());
    return TrackerCursor{};
  }
}

void CursorFile::write(const TrackerCursor& cursor) const {
  Json json{{"iteration", cursor.iteration}, {"attempt", cursor.attempt}};
  if (!cursor.id.empty()) json["id"] = cursor.id;
  if (!cursor.trial_dir.empty()) json["trial_dir"] = cursor.trial_dir;
  if (!cursor.flags.empty()) json["flags"] = cursor.flags;
  replace_file(with_suffix(".json"), dump_json(json) + "\n");
}

Path CursorFile::folder_for(const TrackerCursor& cursor) const {
  return cursor.id.empty() ? stem_ : with_suffix("." + cursor.id);
}

}  // namespace baton::detail
