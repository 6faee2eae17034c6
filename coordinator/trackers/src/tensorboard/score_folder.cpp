#include "tensorboard/score_folder.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <ranges>

#include "core/files.hpp"
#include "tensorboard/event_folder.hpp"
#include "tensorboard/events.hpp"

namespace baton::detail::tensorboard {
namespace {

constexpr std::string_view kScoresEnding = ".baton.scores";

std::string joined_records(const ScoreFolder::Records& records) {
  std::string all;
  for (const std::string& record : records | std::views::values) all += record;
  return all;
}

}  // namespace

ScoreFolder::ScoreFolder(Path folder, std::int64_t cursor) : folder_(std::move(folder)) {
  file_system().refresh(folder_);
  bool is_sound = true;
  for (const std::string& name : list_if_present(folder_)) {
    std::string_view rest = name;
    const auto serial = take_number_after(kEventFilePrefix, rest);
    if (!serial || rest != kScoresEnding) continue;
    serial_ = std::max(serial_, *serial);
    is_sound = load(folder_ / name, cursor) && is_sound;
  }
  if (!is_sound || files_.size() > 1) rewrite();
}

bool ScoreFolder::load(const Path& file, std::int64_t cursor) {
  const std::string contents = read_file(file, std::int64_t{2} << 30);
  if (!contents.empty()) files_.push_back(file);
  std::string_view rest = contents;
  while (const auto payload = take_record(rest)) {
    const std::optional<Moment> moment = summary_moment(*payload);
    if (!moment) continue;
    if (moment->iteration > cursor) return false;
    held_[{moment->iteration, moment->score_id}] = framed(*payload);
  }
  return rest.empty();
}

void ScoreFolder::add(Records records) {
  std::erase_if(records, [this](const auto& record) { return held_.contains(record.first); });
  if (records.empty()) return;
  const bool goes_at_end = !held_.empty() && held_.rbegin()->first < records.begin()->first;
  held_.insert(records.begin(), records.end());
  if (!goes_at_end) {
    rewrite();
    return;
  }
  const auto file = file_system().open(files_.back(), OpenMode::update);
  write_at(*file, file->size(), bytes_of(joined_records(records)));
  file->close();
}

/// What a crash in here loses, the Feeder offers again.
void ScoreFolder::rewrite() {
  make_directories(folder_);
  for (const Path& file : files_) shorten_event_file(file, 0);
  serial_ = next_serial(serial_);
  files_ = {folder_ / fmt::format("{}{:016}{}", kEventFilePrefix, serial_, kScoresEnding)};
  create_event_file(files_.back(), reports_head({}) + joined_records(held_));
}

}  // namespace baton::detail::tensorboard
