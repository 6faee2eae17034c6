#include "trial/journal.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <iterator>
#include <ranges>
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

/// As far as they can still be read.
std::string lines_after(File& file, std::int64_t iteration) {
  std::vector<std::string> lines;
  try {
    read_lines_backwards(file, [&](std::int64_t /*offset*/, std::string_view text) {
      const auto line = parse_journal_line(text);
      if (line && line->iteration <= iteration) return false;
      if (line && text.ends_with('\n')) lines.emplace_back(text);
      return true;
    });
  } catch (const IoError& error) {
    log(LogLevel::warning, "{}, so its last reports are lost", error.what());
  }
  std::string text;
  for (const std::string& line : lines | std::views::reverse) text += line;
  return text;
}

}  // namespace

Journal::Journal(Path trial_dir) : trial_dir_(std::move(trial_dir)) {
  open();
  if (const Path path = trial_dir_ / kJournalFile; file_system().status(path).has_other_names) {
    copy_out(0, size_, path);  // A copy of the trial by `cp -al` must keep its own history.
    open();
  }
  synced_ = size_;
  repair_end();
}

void Journal::open() {
  const Path path = trial_dir_ / kJournalFile;
  auto file = file_system().open(path, path_exists(path) ? OpenMode::update : OpenMode::create);
  file_system().sync_directory(trial_dir_);
  const FileStatus status = file_system().status(path);
  size_ = file->size();
  looked_ = size_;
  identity_ = status.identity;
  file_ = std::move(file);
}

void Journal::follow_name() {
  const auto began = Clock::now();
  const FileStatus status = file_system().status(trial_dir_ / kJournalFile);
  const bool is_torn = status.size > size_ && has_failed_write_;
  const bool is_ours = status.identity == identity_ && (status.size == size_ || is_torn);
  if (is_ours) close_hole();
  // On NFS a look flushes the file, so looks get a hundredth of the time at most.
  next_look_ = Clock::now() + std::max<Clock::duration>(100 * (Clock::now() - began), kLookPeriod);
  if (is_ours) return;

  const std::shared_ptr<File> old = file_;
  open();
  synced_ = 0;
  std::int64_t last = 0;
  read_lines_backwards(*file_, [&](std::int64_t /*offset*/, std::string_view text) {
    last = parse_journal_line(text).value_or(JournalLine{}).iteration;
    return last == 0;
  });
  const bool lacks_newline = size_ > 0 && read_text(*file_, size_ - 1, 1) != "\n";
  unwritten_ = (lacks_newline ? "\n" : "") + lines_after(*old, last) + unwritten_;
}

/// A write after the user has shortened the file in place leaves zeros between the two.
void Journal::close_hole() {
  const std::int64_t from = std::max<std::int64_t>(looked_ - 1, 0);
  std::string lines = size_ == looked_ ? "" : read_text(*file_, from, size_ - from);
  if (lines.find('\0') != std::string::npos) {
    // A network client can show zeros for its own writes until they have reached the server.
    file_->sync();
    lines = read_text(*file_system().open(trial_dir_ / kJournalFile, OpenMode::read), from,
                      size_ - from);
  }
  const std::size_t zero = lines.find('\0');
  if (zero == std::string::npos) {
    looked_ = size_;
    return;
  }
  lines.erase(0, zero);
  std::erase(lines, '\0');
  std::int64_t end = from + static_cast<std::int64_t>(zero);
  for (std::size_t last = std::string::npos; end > 0 && last == std::string::npos;) {
    const std::int64_t begin = std::max<std::int64_t>(end - 65536, 0);
    const std::string piece = read_text(*file_, begin, end - begin);
    last = piece.find_last_not_of('\0');
    end = begin + static_cast<std::int64_t>(last + 1);  // npos + 1 is 0.
    if (last != std::string::npos && piece[last] != '\n') lines.insert(0, "\n");
  }
  cut_at(end);
  synced_ = 0;
  unwritten_.insert(0, lines);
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
  looked_ = synced_ = size_ = size;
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
    if (Clock::now() >= next_look_) follow_name();
    flush();
  } catch (const IoError& error) {
    if (!std::exchange(has_warned_, true)) {
      log(LogLevel::warning, "{}. Reports wait in memory until it can be written.", error.what());
    }
  }
}

void Journal::flush() {
  if (unwritten_.empty()) return;
  has_failed_write_ = true;
  write_at(*file_, size_, bytes_of(unwritten_));  // A later try overwrites what this one tore.
  has_failed_write_ = false;
  size_ += std::ssize(unwritten_);
  unwritten_.clear();
}

void Journal::sync() {
  file_system().refresh(trial_dir_ / kJournalFile);
  std::unique_lock lock{mutex_};
  follow_name();
  flush();
  const std::shared_ptr<File> file = file_;
  const std::int64_t synced = synced_;
  const std::int64_t size = size_;
  const bool must_rewrite = std::exchange(sync_has_failed_, true);
  lock.unlock();

  // After a failed fsync Linux marks the pages clean, and a second one would succeed without them.
  if (must_rewrite) copy_range(*file, synced, size, *file, synced);
  file->sync();
  lock.lock();
  sync_has_failed_ = false;
  if (file == file_) synced_ = size;
}

}  // namespace baton::detail
