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
#include "journal_segments.hpp"
#include "media_record.hpp"
#include "trial/journal_reader.hpp"

namespace baton::detail {
namespace {

constexpr std::int64_t kCopyPiece = std::int64_t{1} << 20;
/// How much of what a job has written it remembers, beyond what it has yet to look at.
constexpr std::size_t kLeastTail = 32768;

std::string tail_before(File& file, std::int64_t end) {
  const std::int64_t size = std::min(end, kPageSize);
  std::string tail = read_text(file, end - size, size);
  if (std::ssize(tail) < size) return {};
  return tail.erase(0, tail.rfind('\0') + 1);  // npos + 1 is 0.
}

void copy_range(File& from, std::int64_t begin, std::int64_t end, File& to, std::int64_t at) {
  for (std::int64_t done = 0; begin + done < end; done += kCopyPiece) {
    write_at(to, at + done,
             bytes_of(read_text(from, begin + done, std::min(kCopyPiece, end - begin - done))));
  }
}

/// As far as they can still be read.
std::string lines_after(File& file, std::int64_t end, std::int64_t iteration) {
  std::vector<std::string> lines;
  try {
    read_lines_backwards(file, end, [&](std::int64_t /*offset*/, std::string_view text) {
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

Journal::Journal(Path trial_dir, Locality locality)
    : trial_dir_(std::move(trial_dir)), locality_(locality) {
  fold_segments(trial_dir_);
  open();
  if (file_system().status(path()).has_other_names) {
    copy_out(0, size_, path());  // A copy of the trial by `cp -al` must keep its own history.
    open();
  }
  repair_end();
}

Path Journal::path() const { return trial_dir_ / kJournalFile; }

void Journal::open() {
  file_system().refresh(path());
  if (locality_ == Locality::network) forget_pages(path());
  // Before the open, so that the next look notices a file that has taken the name in between.
  FileStatus status = file_system().status(path());
  const bool is_new = status.type == FileType::missing;
  std::shared_ptr<File> file =
      file_system().open(path(), is_new ? OpenMode::create : OpenMode::update);
  file_system().sync_directory(trial_dir_);
  if (is_new) status = file_system().status(path());
  const std::int64_t size = readable_size(*file);
  tail_ = tail_before(*file, size);
  looked_ = synced_ = size_ = size;
  identity_ = status.identity;
  file_ = std::move(file);
}

void Journal::follow_name() {
  const auto began = Clock::now();
  const FileStatus status = file_system().status(path());
  const bool is_ours = status.identity == identity_ && reconcile(status.size);
  if (is_ours) close_hole();
  // On NFS a look flushes the file, so looks get a hundredth of the time at most.
  next_look_ = Clock::now() + std::max<Clock::duration>(100 * (Clock::now() - began), kLookPeriod);
  if (is_ours) return;

  const std::shared_ptr<File> old = file_;
  const std::int64_t old_size = size_;
  const auto old_identity = identity_;
  open();
  synced_ = 0;
  if (identity_ != old_identity) {
    std::int64_t last = 0;
    read_lines_backwards(*file_, size_, [&](std::int64_t /*offset*/, std::string_view text) {
      last = parse_journal_line(text).value_or(JournalLine{}).iteration;
      return last == 0;
    });
    unwritten_.insert(0, lines_after(*old, old_size, last));
  }
  if (!tail_.empty() && !tail_.ends_with('\n')) unwritten_.insert(0, "\n");
}

/// Makes the file end at `size_`. Returns false if the user has lengthened it in place.
bool Journal::reconcile(std::int64_t shown_size) {
  if (shown_size == size_ || (shown_size > size_ && has_failed_write_)) return true;
  if (shown_size > size_) {
    if (read_past_zeros(path(), *file_, size_ - std::ssize(tail_), std::ssize(tail_)) != tail_)
      return locality_ == Locality::network && rewrite_tail();
    if (const std::int64_t end = readable_size(*file_); end > size_)
      move_end_out(size_, end, "this job did not write them");
  }
  // This changes nothing if the size was stale. If the user has shortened the file, it adds zeros.
  file_->resize(size_);
  return true;
}

/// If zeros are all that is wrong with the newest lines, and they begin there, writes those again.
bool Journal::rewrite_tail() {
  const std::int64_t begin = size_ - std::ssize(tail_);
  const std::string shown = read_text(*file_, begin, std::ssize(tail_));
  const auto fits = [](char seen, char written) { return seen == written || seen == '\0'; };
  if ((begin > 0 && shown.starts_with('\0')) ||
      !std::equal(shown.begin(), shown.end(), tail_.begin(), fits)) {
    return false;
  }
  write_at(*file_, begin, bytes_of(tail_));
  synced_ = std::min(synced_, begin);
  return true;
}

/// A write after the user has shortened the file in place leaves zeros between the two.
void Journal::close_hole() {
  const std::int64_t from = std::max<std::int64_t>(looked_ - 1, 0);
  std::string lines = read_text(*file_, from, size_ - from);
  if (locality_ == Locality::network && lines.find('\0') != std::string::npos) {
    file_->sync();
    forget_pages(path());
    lines = rewrite_tail() ? "" : read_text(*file_, from, size_ - from);
  }
  const std::size_t zero = lines.find('\0');
  if (zero == std::string::npos) {
    looked_ = size_;
    if (tail_.size() > 2 * kLeastTail) tail_.erase(0, tail_.size() - kLeastTail);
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
  read_lines_backwards(*file_, size_, [&](std::int64_t offset, std::string_view text) {
    if (text.find_first_not_of(" \t\r\n") == std::string_view::npos) return true;
    if (!parse_journal_line(text)) {
      problem = journal_line_problem(text);
      return true;
    }
    whole = offset + std::ssize(text);
    lacks_newline = !text.ends_with('\n');
    return false;
  });
  if (lacks_newline) {
    write_at(*file_, size_++, bytes_of("\n"));
    tail_ += '\n';
  }
  if (lacks_newline || whole == size_) return;
  if (!problem.empty()) move_end_out(whole, size_, problem);
  cut_at(whole);
}

void Journal::move_end_out(std::int64_t begin, std::int64_t end, std::string_view problem) {
  const Path torn = unused_name(trial_dir_ / "logs" / "metrics-torn-end.txt");
  copy_out(begin, end, torn);
  log(LogLevel::warning,
      "the last {} bytes of {} are torn or hold no reports ({}). They move to {}", end - begin,
      kJournalFile, problem, torn.string());
}

void Journal::roll_back(std::int64_t iteration) {
  struct Segment {  // Consecutive lines of one attempt.
    int attempt = 0;
    std::int64_t first_iteration = 0;
    std::int64_t begin = 0;
    std::int64_t end = 0;
  };
  if (locality_ == Locality::network) {
    open();  // A dead job's writes may have landed meanwhile.
    repair_end();
  }
  // Unreadable lines, as a power cut can leave, go with the readable one that follows them.
  std::vector<Segment> segments;
  std::int64_t last_kept = 0;
  read_lines_backwards(*file_, size_, [&](std::int64_t offset, std::string_view text) {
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
  const std::int64_t kept = segments.empty() ? size_ : segments.back().begin;
  const bool is_renewed = locality_ == Locality::network && renew(kept);
  if (!is_renewed && kept < size_) cut_at(kept);
  if (last_kept < iteration) {
    log(LogLevel::warning,
        "{} goes on without iterations {} to {}, for which it has no readable line", kJournalFile,
        last_kept + 1, iteration);
  }
}

/// Gives the name to a copy of the first `size` bytes. Returns false, with nothing changed, if
/// there is no room for it, or if it would hold zeros, which may be in this host's cache alone.
bool Journal::renew(std::int64_t size) {
  if (file_system().status(path()).is_symlink) return false;
  const Path temporary = trial_dir_ / fmt::format(".{}.new", kJournalFile);
  file_system().remove(temporary);
  std::int64_t done = 0;
  try {
    const auto copy = file_system().open(temporary, OpenMode::create);
    while (done < size) {
      const std::string piece = read_text(*file_, done, std::min(kCopyPiece, size - done));
      if (piece.empty() || piece.find('\0') != std::string::npos) break;
      write_at(*copy, done, bytes_of(piece));
      done += std::ssize(piece);
    }
    copy->sync();
    copy->close();
  } catch (const IoError& error) {
    if (!error.is_full_disk()) throw;
    done = -1;
  }
  if (done != size) {
    file_system().remove(temporary);
    return false;
  }
  file_system().rename(temporary, path());
  open();
  return true;
}

void Journal::copy_out(std::int64_t begin, std::int64_t end, const Path& to) {
  replace_file(to, [&](File& copy) { copy_range(*file_, begin, end, copy, 0); });
}

void Journal::cut_at(std::int64_t size) {
  file_->resize(size);
  tail_.clear();
  looked_ = synced_ = size_ = size;
  file_->sync();
  tail_ = tail_before(*file_, size);
}

void Journal::append(std::int64_t iteration, int attempt, const Metrics& metrics,
                     std::span<const TrackedImage> images, std::optional<std::int64_t> step) {
  const std::scoped_lock lock{mutex_};
  const auto out = std::back_inserter(unwritten_);
  fmt::format_to(out, R"({{"iteration": {}, )", iteration);
  if (step) fmt::format_to(out, R"("step": {}, )", *step);
  fmt::format_to(out, R"("time": {}, "attempt": {}, "metrics": )", unix_time(), attempt);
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
  tail_ += unwritten_;
  unwritten_.clear();
}

void Journal::sync() {
  file_system().refresh(path());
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
