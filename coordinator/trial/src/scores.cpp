#include "trial/scores.hpp"

#include <fmt/core.h>
#include <nlohmann/json.hpp>

#include <algorithm>
#include <charconv>
#include <tuple>

#include "core/address.hpp"
#include "core/bucket/objects.hpp"
#include "core/files.hpp"
#include "core/json.hpp"
#include "core/process.hpp"
#include "trial/journal_bisect.hpp"

namespace baton::detail {

void put_small_file(const Path& path, std::string_view text) {
  if (is_address(path)) {
    bucket::put(path, text);
    return;
  }
  file_system().make_directory(path.parent_path());
  replace_file(path, text);
}

void write_score(const Path& location, std::int64_t iteration, int attempt,
                 const Metrics& metrics) {
  const std::string name = fmt::format("{:06}-{}-{:.0f}-{}.json", iteration, attempt,
                                       unix_time() * 1e6, random_token().substr(0, 8));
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
  constexpr std::int64_t kLargestScore = std::int64_t{1} << 20;
  auto found = last_line_where(
      journal, 0, [&](const JournalLine& line) { return line.iteration <= score.iteration; });
  if (!found || found->line.iteration != score.iteration || found->line.attempt != score.attempt)
    return std::nullopt;
  const auto file = file_system().open(location / kScoresFolder / score.name, OpenMode::read);
  const std::string text = read_text(*file, 0, std::min(file->size(), kLargestScore));
  try {
    found->line.metrics = metrics_from_json(parse_json(text));
  } catch (const Error&) {
    return std::nullopt;
  }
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
