#pragma once

#include <cstdint>
#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "core/file_system.hpp"
#include "tensorboard/events.hpp"

namespace baton::detail::tensorboard {

// Durable, or a power cut could bring back old reports in place of their repeats.
void create_event_file(const Path& path, std::string_view contents);
void shorten_event_file(const Path& path, std::int64_t size);

/// The serial after `last` in the names of event files. It follows the clock, so that it still
/// rises after the folder has been deleted.
std::int64_t next_serial(std::int64_t last);
/// Removes `prefix` and the number that follows it from the front of `name`.
std::optional<std::int64_t> take_number_after(std::string_view prefix, std::string_view& name);

inline constexpr std::string_view kEventFilePrefix = "events.out.tfevents.";

/// A run's event files. TensorBoard reads them in the order of their names, which begin
/// `events.out.tfevents.` and go on:
///
///     0.baton.params
///     <serial>.baton.<after>.<offset>    a segment: the reports after iteration `after`
///     <serial>.baton.status
///
/// `offset` is the total size of the segments before, so that one which is missing or short shows
/// without being read. A running TensorBoard never reads a name or a byte twice, so serials only
/// rise, and what follows a cut goes to a new file. Files with other names are left alone.
///
/// Each call throws IoError on failure. The object is then of no use, but a new one recovers.
class EventFolder {
 public:
  static constexpr std::int64_t kSegmentSize = std::int64_t{16} << 20;

  /// Drops the reports after `cursor`, and those after any damage.
  EventFolder(Path folder, std::int64_t cursor, std::int64_t segment_size = kSegmentSize);

  /// That of the last report, or zeros.
  [[nodiscard]] const Moment& last() const { return last_; }

  /// Takes a SummaryRecord for each report, the last of them at `last`. Drops the status.
  void append(std::string_view records, const Moment& last);
  /// Ends the segment, durably.
  void seal();

  /// These change no file if the contents are there already. An empty status is none.
  void set_params(std::string_view contents);
  void set_status(std::string_view contents);

 private:
  struct Segment {
    std::string name;
    std::int64_t after = 0;
    std::int64_t offset = 0;
    std::int64_t size = 0;
  };

  [[nodiscard]] std::vector<Segment> survey();
  [[nodiscard]] bool cut(const Segment& segment, std::int64_t cursor);
  void drop(const std::string& name);
  void drop_statuses();
  [[nodiscard]] std::string next_name(std::string_view ending);

  Path folder_;
  std::int64_t segment_size_;
  Moment last_;
  std::int64_t serial_ = 0;  ///< The highest in use.
  std::int64_t sealed_size_ = 0;
  std::vector<std::string> statuses_;
  std::string emptied_;  ///< See `drop`.
  std::unique_ptr<File> segment_;
  std::int64_t written_ = 0;  ///< To `segment_`.
};

}  // namespace baton::detail::tensorboard
