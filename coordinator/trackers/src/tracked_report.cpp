#include <algorithm>
#include <utility>

#include "core/files.hpp"
#include "trackers/feeder.hpp"

namespace baton::detail {
namespace {

/// Where the underscore of `train_x` or `eval_x` is; 0 for any other key.
std::size_t phase_underscore(std::string_view key) {
  for (const std::string_view prefix : {"train_", "eval_"}) {
    if (key.starts_with(prefix) && key.size() > prefix.size()) return prefix.size() - 1;
  }
  return 0;
}

Metrics with_tracker_keys(Metrics metrics) {
  if (std::ranges::none_of(metrics, phase_underscore, &Metrics::Entry::key)) return metrics;
  Metrics renamed;
  for (const auto& [key, value] : metrics) {
    std::string name = key;
    if (const std::size_t at = phase_underscore(key); at > 0) name[at] = '/';
    renamed.set(metrics.contains(name) ? key : name, value);
  }
  return renamed;
}

bool is_whole_png(const Path& path) {
  constexpr std::string_view kSignature = "\x89PNG\r\n\x1a\n";
  constexpr std::string_view kEnd = "IEND\xae\x42\x60\x82";
  constexpr std::int64_t kSmallest = 57;
  const FileStatus status = file_system().status(path);
  if (status.type != FileType::regular || status.size < kSmallest) return false;
  const auto file = file_system().open(path, OpenMode::read);
  return read_text(*file, 0, std::ssize(kSignature)) == kSignature &&
         read_text(*file, status.size - std::ssize(kEnd), std::ssize(kEnd)) == kEnd;
}

}  // namespace

TrackedReport tracked_report(JournalLine line, const Path& trial_dir, Path& unreadable) {
  const auto locate = [&](Path& file) {
    file = trial_dir / file;
    const bool is_sound = is_whole_png(file);
    if (!is_sound) unreadable = file;
    return is_sound;
  };
  const auto locate_row = [&](std::vector<Path>& row) { return std::ranges::all_of(row, locate); };

  TrackedReport report{line.iteration, line.time, with_tracker_keys(std::move(line.metrics))};
  report.step = line.step.value_or(line.iteration);
  for (TrackedImage& image : line.images) {
    if (locate(image.file) && std::ranges::all_of(image.rows, locate_row)) {
      report.images.push_back(std::move(image));
    }
  }
  return report;
}

}  // namespace baton::detail
