#include "tensorboard/event_folder.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <charconv>
#include <chrono>
#include <optional>
#include <utility>

#include "core/files.hpp"
#include "tensorboard/events.hpp"

namespace baton::detail::tensorboard {
namespace {

constexpr std::string_view kParamsFileName = "events.out.tfevents.0.baton.params";

bool file_holds(const Path& path, std::string_view contents) {
  const FileStatus status = file_system().status(path);
  return status.type == FileType::regular && status.size == std::ssize(contents) &&
         read_file(path, status.size) == contents;
}

}  // namespace

void create_event_file(const Path& path, std::string_view contents) {
  const auto file = file_system().open(path, OpenMode::create);
  write_at(*file, 0, bytes_of(contents));
  file->sync();
  file->close();
}

void shorten_event_file(const Path& path, std::int64_t size) {
  const auto file = file_system().open(path, OpenMode::update);
  file->resize(size);
  file->sync();
  file->close();
}

std::int64_t next_serial(std::int64_t last) {
  const auto now = std::chrono::duration_cast<std::chrono::microseconds>(
      std::chrono::system_clock::now().time_since_epoch());
  return std::max<std::int64_t>(last + 1, now.count());
}

std::optional<std::int64_t> take_number_after(std::string_view prefix, std::string_view& name) {
  if (!name.starts_with(prefix)) return std::nullopt;
  std::int64_t number = 0;
  const auto [end, error] =
      std::from_chars(name.data() + prefix.size(), name.data() + name.size(), number);
  if (error != std::errc{} || number < 0 || number > (std::int64_t{1} << 62)) return std::nullopt;
  name.remove_prefix(static_cast<std::size_t>(end - name.data()));
  return number;
}

EventFolder::EventFolder(Path folder, std::int64_t cursor, std::int64_t segment_size)
    : folder_{std::move(folder)}, segment_size_{segment_size} {
  file_system().make_directory(folder_);
  const std::vector<Segment> segments = survey();

  std::size_t unbroken = 0;
  for (std::int64_t offset = 0; unbroken < segments.size(); ++unbroken) {
    if (segments[unbroken].offset != offset) break;
    offset += segments[unbroken].size;
  }
  for (std::size_t count = segments.size(); count > 0; --count) {
    const Segment& segment = segments[count - 1];
    if (count <= unbroken && segment.after < cursor && cut(segment, cursor)) break;
    drop_statuses();
    drop(segment.name);
  }
}

void EventFolder::append(std::string_view records, const Moment& last) {
  if (!segment_) {
    drop_statuses();
    const std::string name = next_name(fmt::format("{}.{}", last_.iteration, sealed_size_));
    segment_ = file_system().open(folder_ / name, OpenMode::create);
    // The next report may share the last one's step, whose values must stay.
    const std::string head = reports_head({.step = last_.step + 1, .time = last.time});
    write_at(*segment_, 0, bytes_of(head));
    written_ = std::ssize(head);
  }
  write_at(*segment_, written_, bytes_of(records));
  written_ += std::ssize(records);
  last_ = last;
  if (written_ >= segment_size_) seal();
}

void EventFolder::seal() {
  if (!segment_) return;
  // Before the next one begins, since only the last segment is ever read back.
  segment_->sync();
  segment_->close();
  segment_.reset();
  sealed_size_ += written_;
}

void EventFolder::set_params(std::string_view contents) {
  const Path path = folder_ / kParamsFileName;
  if (file_holds(path, contents)) return;
  // TensorBoard keeps the first params that it reads, and would read a temporary file too.
  file_system().remove(path);
  create_event_file(path, contents);
}

void EventFolder::set_status(std::string_view contents) {
  seal();
  if (statuses_.size() == 1 && file_holds(folder_ / statuses_.front(), contents)) return;
  drop_statuses();
  if (contents.empty()) return;
  statuses_.push_back(next_name("status"));
  create_event_file(folder_ / statuses_.back(), contents);
}

std::vector<EventFolder::Segment> EventFolder::survey() {
  std::vector<Segment> segments;
  for (const std::string& name : file_system().list(folder_)) {
    std::string_view rest = name;
    const auto serial = take_number_after(kEventFilePrefix, rest);
    const bool is_status = rest == ".baton.status";
    const auto after = take_number_after(".baton.", rest);
    const auto offset = take_number_after(".", rest);
    const bool is_segment = after && offset && rest.empty();
    if (!serial || (!is_status && !is_segment)) continue;

    serial_ = std::max(serial_, *serial);
    const std::int64_t size = file_system().status(folder_ / name).size;
    if (size == 0) {
      if (!emptied_.empty()) file_system().remove(folder_ / emptied_);
      emptied_ = name;
    } else if (is_segment) {
      segments.push_back({.name = name, .after = *after, .offset = *offset, .size = size});
    } else {
      statuses_.push_back(name);
    }
  }
  return segments;
}

/// Makes the segment end with its last whole report up to `cursor`. False if it has none.
bool EventFolder::cut(const Segment& segment, std::int64_t cursor) {
  const Path path = folder_ / segment.name;
  const std::string contents = read_file(path, segment.size);
  std::string_view rest = contents;
  std::int64_t kept = 0;
  while (const auto payload = take_record(rest)) {
    const std::optional<Moment> moment = summary_moment(*payload);
    if (!moment) continue;
    if (moment->iteration > cursor) break;
    last_ = *moment;
    kept = std::ssize(contents) - std::ssize(rest);
  }
  if (kept == 0) return false;
  if (kept < segment.size) {
    drop_statuses();
    shorten_event_file(path, kept);
  }
  sealed_size_ = segment.offset + kept;
  return true;
}

/// A running Python loader waits at the last file, and never moves on if that vanishes. So of the
/// files that are dropped, the last stays behind, empty.
void EventFolder::drop(const std::string& name) {
  shorten_event_file(folder_ / name, 0);
  if (!emptied_.empty()) file_system().remove(folder_ / std::min(name, emptied_));
  emptied_ = std::max(name, emptied_);
}

void EventFolder::drop_statuses() {
  for (const std::string& name : std::exchange(statuses_, {})) drop(name);
}

std::string EventFolder::next_name(std::string_view ending) {
  serial_ = next_serial(serial_);
  return fmt::format("{}{:016}.baton.{}", kEventFilePrefix, serial_, ending);
}

}  // namespace baton::detail::tensorboard
