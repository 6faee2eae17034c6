#include "trackers/cursor.hpp"

#include <fcntl.h>
#include <sys/file.h>
#include <unistd.h>

#include <cerrno>
#include <limits>
#include <nlohmann/json.hpp>
#include <utility>

#include "core/files.hpp"
#include "core/json.hpp"
#include "core/log.hpp"

namespace baton::detail {
namespace {

TrackerCursor decode_tracker_cursor(std::string_view text) {
  const Json json = parse_json(text);
  TrackerCursor cursor{
      whole_number_at(json, "iteration"),
      static_cast<int>(whole_number_at(json, "attempt", std::numeric_limits<int>::max())),
      json.value("id", ""), json.value("trial_dir", "")};
  if (cursor.id.find_first_not_of("0123456789abcdef") != std::string::npos) {
    throw Error("its id is not hexadecimal");
  }
  return cursor;
}

}  // namespace

CursorFile::CursorFile(const Path& trial_dir, const std::string& name)
    : stem_(trial_dir / "trackers" / name) {}

bool CursorFile::try_lock() {
  if (lock_ >= 0) return true;
  // Never the trial's own folder, in case it has been moved or deleted.
  file_system().make_directory(stem_.parent_path());
  const Path path = with_suffix(".lock");
  const int file = ::open(path.c_str(), O_RDWR | O_CREAT | O_CLOEXEC, 0666);
  if (file < 0) throw IoError("open", path, errno);
  if (::flock(file, LOCK_EX | LOCK_NB) != 0 && errno == EWOULDBLOCK) {
    ::close(file);
    return false;
  }
  lock_ = file;
  return true;
}

void CursorFile::unlock() noexcept {
  if (lock_ < 0) return;
  ::flock(lock_, LOCK_UN);  // Closing would not do it while a forked child has the descriptor.
  ::close(std::exchange(lock_, -1));
}

TrackerCursor CursorFile::read() const {
  const Path path = with_suffix(".json");
  if (!path_exists(path)) return {};
  const std::string text = read_text(*file_system().open(path, OpenMode::read), 0, 8 * kPageSize);
  try {
    return decode_tracker_cursor(text);
  } catch (const std::exception& error) {
    log(LogLevel::warning, "{} is damaged ({}), so the tracker goes on from what it holds",
        path.string(), error.what());
    return {};
  }
}

void CursorFile::write(const TrackerCursor& cursor) const {
  Json json{{"iteration", cursor.iteration}, {"attempt", cursor.attempt}};
  if (!cursor.id.empty()) json["id"] = cursor.id;
  if (!cursor.trial_dir.empty()) json["trial_dir"] = cursor.trial_dir;
  replace_file(with_suffix(".json"), dump_json(json) + "\n");
}

Path CursorFile::folder_for(const TrackerCursor& cursor) const {
  return cursor.id.empty() ? stem_ : with_suffix("." + cursor.id);
}

}  // namespace baton::detail
