#include "trial/journal.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <iterator>
#include <utility>
#include <vector>

#include "core/files.hpp"
#include "core/json.hpp"
#include "core/log.hpp"
#include "core/process.hpp"
#include "media_record.hpp"
#include "trial/journal_reader.hpp"

namespace baton::detail {
namespace {

void copy_range(File& from, std::int64_t begin, std::int64_t end, File& to, std::int64_t at) {
  constexpr std::int64_t kPiece = std::int64_t{1} << 20;
  for (std::int64_t done = 0; begin + done < end; done += kPiece) {
    write_at(to, at + done,
             bytes_of(read_text(from, begin + done, std::min(kPiece, end - begin - done))));
  }
}

}  // namespace

Journal::Journal(Path trial_dir) : trial_dir_(std::move(trial_dir)) {
  const Path path = trial_dir_ / kJournalFile;
  file_ = file_system().open(path, path_exists(path) ? OpenMode::update : OpenMode::create);
  file_system().sync_directory(trial_dir_);
  synced_ = size_ = file_->size();
  repair_end();
}

void Journal::repair_end() {
  std::int64_t whole = 0;
  bool lacks_newline = false;
  std::string problem;  // Of the first line that has to go, unless all are blank.
  read_lines_backwards(*file_, [&](std::int64_t offset, std::string_view text) {
    if (text.find_first_not_of(" \t\r\n") == std::string_view::npos) return true;
    if (!parse_journal_line(text)) {
      problem = journal_line_problem(text);
      return true;
    }
    whole = offset + std::ssize(text);
    lacks_newline = !text.ends_with('\n');
    return false;
  });
  if (lacks_newline) write_at(*file_, size_++, bytes_of("\n"));
  if (lacks_newline || whole == size_) return;

  if (!problem.empty()) {
    const Path torn = unused_name(trial_dir_ / "logs" / "metrics-torn-end.txt");
    copy_out(whole, size_, torn);
    log(LogLevel::warning,
        "the last {} bytes of {} are torn or hold no reports ({}). They move to {}", size_ - whole,
        kJournalFile, problem, torn.string());
  }
  cut_at(whole);
}

void Journal::roll_back(std::int64_t iteration) {
  struct Segment {  // Consecutive lines of one attempt.
    int attempt = 0;
    std::int64_t first_iteration = 0;
    std::int64_t begin = 0;
    std::int64_t end = 0;
  };
  // Unreadable lines, as a power cut can leave, go with the readable one that follows them.
  std::vector<Segment> segments;
  std::int64_t last_kept = 0;
  read_lines_backwards(*file_, [&](std::int64_t offset, std::string_view text) {
    const auto line = parse_journal_line(text);
    if (line && line->iteration <= iteration) {
      last_kept = line->iteration;
      return false;
    }
    if (segments.empty() || (line && line->attempt != segments.back().attempt)) {
      segments.push_back({.attempt = line ? line->attempt : 0, .end = offset + std::ssize(text)});
    }
    if (line) segments.back().first_iteration = line->iteration;
    segments.back().begin = offset;
    return true;
  });
  for (const Segment& segment : segments) {
    copy_out(segment.begin, segment.end,
             trial_dir_ / "logs" /
                 fmt::format("metrics-attempt-{}-from-{}.jsonl", segment.attempt,
                             segment.first_iteration));
  }
  if (!segments.empty()) cut_at(segments.back().begin);
  if (last_kept < iteration) {
    log(LogLevel::warning,
        "{} goes on without iterations {} to {}, for which it has no readable line", kJournalFile,
        last_kept + 1, iteration);
  }
}

void Journal::copy_out(std::int64_t begin, std::int64_t end, const Path& to) {
  replace_file(to, [&](File& copy) { copy_range(*file_, begin, end, copy, 0); });
}

void Journal::cut_at(std::int64_t size) {
  file_->resize(size);
  synced_ = size_ = size;
  file_->sync();
}

void Journal::append(std::int64_t iteration, int attempt, const Metrics& metrics,
                     std::span<const TrackedImage> images) {
  const std::scoped_lock lock{mutex_};
  fmt::format_to(std::back_inserter(unwritten_),
                 R"({{"iteration": {}, "time": {}, "attempt": {}, "metrics": )", iteration,
                 unix_time(), attempt);
  append_json(unwritten_, metrics);
  if (!images.empty()) {
    unwritten_ += R"(, "media": )";
    append_media(unwritten_, images);
  }
  unwritten_ += "}\n";
  try {
    flush();
  } catch (const IoError& error) {
    if (!std::exchange(has_warned_, true)) {
      log(LogLevel::warning, "{}. Reports wait in memory until it can be written.", error.what());
    }
  }
}

void Journal::flush() {
  if (unwritten_.empty()) return;
  write_at(*file_, size_, bytes_of(unwritten_));  // A later try overwrites what this one tore.
  size_ += std::ssize(unwritten_);
  unwritten_.clear();
}

void Journal::sync() {
  std::unique_lock lock{mutex_};
  flush();
  const std::int64_t size = size_;
  lock.unlock();

  // After a failed fsync Linux marks the pages clean, and a second one would succeed without them.
  if (sync_has_failed_) copy_range(*file_, synced_, size, *file_, synced_);
  sync_has_failed_ = true;
  file_->sync();
  sync_has_failed_ = false;
  synced_ = size;
}

}  // namespace baton::detail
