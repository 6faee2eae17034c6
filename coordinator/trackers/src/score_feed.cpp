#include "trackers/score_feed.hpp"

#include <fmt/core.h>

#include <sstream>
#include <vector>

#include "core/files.hpp"
#include "trackers/feeder.hpp"
#include "trial/journal_bisect.hpp"
#include "trial/scores.hpp"

namespace baton::detail {
namespace {

/// When it was added. Its name begins with its iteration, its attempt and that, in microseconds.
double time_of_score(const ScoreFile& file) {
  std::istringstream name{file.name};
  std::int64_t number = 0;
  for (int field = 0; field < 3; ++field) (name >> number).ignore();
  return static_cast<double>(number) / 1e6;
}

}  // namespace

void ScoreFeed::start(Path record, std::int64_t iteration) {
  constexpr std::int64_t kLargestRecord = std::int64_t{1} << 30;
  record_ = std::move(record);
  sent_.clear();
  void_.clear();
  if (record_.empty()) return;
  file_system().refresh(record_);
  if (!path_exists(record_)) return;

  std::istringstream lines{read_file(record_, kLargestRecord)};
  std::int64_t scored = 0;
  for (std::string name; std::getline(lines >> scored >> std::ws, name);) sent_[name] = scored;
  if (std::erase_if(sent_, [&](const auto& one) { return one.second > iteration; }) > 0) save();
}

void ScoreFeed::send(Tracker& tracker, std::int64_t iteration) {
  std::vector<TrackedReport> scores;
  std::unique_ptr<File> journal;
  for (const ScoreFile& file : list_scores(location_)) {
    if (file.iteration > iteration) break;
    if (sent_.contains(file.name) || void_.contains(file.name)) continue;
    if (!journal) journal = open_journal(trial_dir_);
    auto line = journal ? read_score(location_, file, *journal) : std::nullopt;
    if (!line) {
      void_.insert(file.name);
      continue;
    }
    line->time = time_of_score(file);
    Path no_image;
    scores.push_back(tracked_report(std::move(*line), trial_dir_, no_image));
    scores.back().score_id = file.name;
  }
  if (scores.empty()) return;
  tracker.log_scores(scores);
  for (const TrackedReport& score : scores) sent_[score.score_id] = score.iteration;
  if (!record_.empty()) save();
}

void ScoreFeed::save() const {
  std::string text;
  for (const auto& [name, iteration] : sent_) text += fmt::format("{} {}\n", iteration, name);
  replace_file(record_, text);
}

}  // namespace baton::detail
