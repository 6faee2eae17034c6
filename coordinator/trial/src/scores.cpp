#include "trial/scores.hpp"

#include <fmt/core.h>
#include <nlohmann/json.hpp>

#include <algorithm>
#include <charconv>
#include <tuple>

#include "checkpoint/storage/store.hpp"
#include "checkpoint/storage/stored_checkpoint.hpp"
#include "core/address.hpp"
#include "core/bucket/objects.hpp"
#include "core/files.hpp"
#include "core/json.hpp"
#include "core/process.hpp"
#include "core/secrets.hpp"
#include "core/text.hpp"
#include "trial/journal_bisect.hpp"
#include "trial/run_record.hpp"

namespace baton::detail {

void put_small_file(const Path& path, std::string_view text) {
  if (is_address(path)) {
    bucket::put(path, text);
    return;
  }
  const Path own = path.parent_path() / fmt::format(".{}.new", random_token());
  const auto file = file_system().open(own, OpenMode::create);
  write_at(*file, 0, bytes_of(text));
  file->sync();
  file->close();
  file_system().rename(own, path);
  file_system().sync_directory(path.parent_path());
}

namespace {

Metrics metrics_in_file(const Path& path) {
  constexpr std::int64_t kLargestScore = std::int64_t{1} << 20;
  const auto file = file_system().open(path, OpenMode::read);
  const std::string text = read_text(*file, 0, std::min(file->size(), kLargestScore));
  try {
    return metrics_from_json(parse_json(text));
  } catch (const Error&) {
    return {};
  }
}

void require_in_trial(const StoredCheckpoint& checkpoint) {
  const Path& folder = checkpoint.folder();
  const Summary& summary = checkpoint.summary();
  const auto refusal = [&](std::string_view cause) {
    return Refusal(fmt::format("cannot add metrics to {}: {}", folder.string(), cause));
  };
  if (summary.is_point || folder.parent_path().filename() != kCheckpointsFolder ||
      iteration_named(folder.filename().string()) != summary.iteration) {
    throw refusal("it is not one of a trial's checkpoints.");
  }
  file_system().refresh(folder);
  if (!path_exists(folder / kStateFile) ||
      StoredCheckpoint{folder}.summary().attempt != summary.attempt)
    throw refusal(
        "it has been pruned or rewound since it was opened. baton.follow holds checkpoints against "
        "pruning.");
}

}  // namespace

void require_number(const Metrics& metrics, const std::string& ranked_by) {
  if (ranked_by.empty() || !metrics.contains(ranked_by) || is_number(metrics.at(ranked_by))) return;
  throw Refusal(fmt::format("checkpoints are ranked by {}, but its value {} is not a number",
                            quote(ranked_by), to_json_text(metrics.at(ranked_by))));
}

Metrics metrics_in(const Path& location, const ScoreFile& score) {
  return metrics_in_file(location / kScoresFolder / score.name);
}

Metrics added_metrics(const StoredCheckpoint& checkpoint) {
  const Path file = checkpoint.folder() / kAddedMetricsFile;
  const Path location = checkpoint.folder().parent_path().parent_path();
  file_system().refresh(file);
  Metrics all = path_exists(file) ? metrics_in_file(file) : Metrics{};
  for (const ScoreFile& score : list_scores(location)) {
    if (score.iteration != checkpoint.summary().iteration ||
        score.attempt != checkpoint.summary().attempt)
      continue;
    for (const auto& [key, value] : metrics_in(location, score)) all.set(key, value);
  }
  return all;
}

std::shared_ptr<const StoredCheckpoint> add_metrics(const StoredCheckpoint& checkpoint,
                                                    const Metrics& metrics) {
  require_in_trial(checkpoint);
  const Summary& summary = checkpoint.summary();
  const Path location = checkpoint.folder().parent_path().parent_path();
  require_number(metrics, read_run_record(location).value_or(RunRecord{}).ranking().metric);
  remember_secrets(metrics);
  write_score(location, summary.iteration, summary.attempt, redact(metrics));
  // Another process may add some meanwhile, and this must not overwrite those for good.
  for (std::string written, wanted; (wanted = to_json_text(added_metrics(checkpoint))) != written;
       written = wanted)
    put_small_file(checkpoint.folder() / kAddedMetricsFile, wanted + "\n");
  return std::make_shared<StoredCheckpoint>(checkpoint.folder());
}

void write_score(const Path& location, std::int64_t iteration, int attempt,
                 const Metrics& metrics) {
  const std::string name = fmt::format("{:06}-{}-{:.0f}-{}.json", iteration, attempt,
                                       unix_time() * 1e6, random_token().substr(0, 8));
  if (!is_address(location)) file_system().make_directory(location / kScoresFolder);
  put_small_file(location / kScoresFolder / name, to_json_text(metrics) + "\n");
}

std::vector<ScoreFile> list_scores(const Path& location) {
  const Path folder = location / kScoresFolder;
  file_system().refresh(folder);
  std::vector<ScoreFile> all;
  for (const std::string& name : list_if_present(folder)) {
    ScoreFile score{name};
    const char* const end = name.data() + name.size();
    const auto [dash, failure] = std::from_chars(name.data(), end, score.iteration);
    if (failure != std::errc{} || dash == end || !name.ends_with(".json")) continue;
    if (std::from_chars(dash + 1, end, score.attempt).ec == std::errc{})
      all.push_back(std::move(score));
  }
  std::ranges::sort(all, {},
                    [](const ScoreFile& one) { return std::tie(one.iteration, one.name); });
  return all;
}

std::optional<JournalLine> read_score(const Path& location, const ScoreFile& score, File& journal) {
  auto found = last_line_where(
      journal, 0, [&](const JournalLine& line) { return line.iteration <= score.iteration; });
  if (!found || found->line.iteration != score.iteration || found->line.attempt != score.attempt)
    return std::nullopt;
  found->line.metrics = metrics_in(location, score);
  if (found->line.metrics.empty()) return std::nullopt;
  found->line.images.clear();
  return std::move(found->line);
}

std::vector<JournalLine> read_scores(const Path& location) {
  const std::vector<ScoreFile> files = list_scores(location);
  const std::unique_ptr<File> journal = files.empty() ? nullptr : open_journal(location);
  std::vector<JournalLine> all;
  for (const ScoreFile& file : files) {
    auto line = journal ? read_score(location, file, *journal) : std::nullopt;
    if (!line) continue;
    if (all.empty() || all.back().iteration != line->iteration) {
      all.push_back(std::move(*line));
      continue;
    }
    for (const auto& [key, value] : line->metrics) all.back().metrics.set(key, value);
  }
  return all;
}

}  // namespace baton::detail
