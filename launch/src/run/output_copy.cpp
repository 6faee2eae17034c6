#include "run/output_copy.hpp"

#include <chrono>
#include <condition_variable>
#include <fstream>
#include <mutex>
#include <thread>
#include <utility>

#include "core/secrets.hpp"

namespace baton::launch {
namespace {

constexpr std::size_t kMostWaiting = std::size_t{1} << 20;
constexpr std::int64_t kMostCopied = std::int64_t{64} << 20;

}  // namespace

/// Its thread shares it, and is left behind if the storage hangs.
struct OutputCopy::Writer {
  void run(const std::string& path) {
    std::unique_lock lock{mutex};
    while (!is_closed || !waiting.empty()) {
      changed.wait(lock, [this] { return is_closed || !waiting.empty(); });
      const std::string text = std::exchange(waiting, {});
      lock.unlock();
      // Closed each time, since a network file system publishes at the close.
      std::ofstream{path, std::ios::app} << detail::redact_known(text);
      lock.lock();
      changed.wait_for(lock, std::chrono::milliseconds{200}, [this] { return is_closed; });
    }
    is_done = true;
    changed.notify_all();
  }

  void close() {
    std::unique_lock lock{mutex};
    is_closed = true;
    changed.notify_all();
    changed.wait_for(lock, std::chrono::seconds{1}, [this] { return is_done; });
  }

  std::mutex mutex;
  std::condition_variable changed;
  std::string waiting;
  bool is_closed = false;
  bool is_done = false;
};

OutputCopy::~OutputCopy() {
  lines_ += unfinished_lines_[0] + unfinished_lines_[1];
  write_out();
  if (writer_) writer_->close();
}

void OutputCopy::add(Stream stream, std::string_view text, const std::string& file) {
  if (file != file_) {
    if (writer_) writer_->close();
    file_ = file;
    room_ = kMostCopied;
    writer_ = std::make_shared<Writer>();
    std::thread{[writer = writer_, file] { writer->run(file); }}.detach();
  }
  // Whole lines, so that no secret is cut in two.
  std::string& line = unfinished_lines_.at(static_cast<std::size_t>(stream));
  for (const char c : text) {
    if (line.ends_with('\r') && c != '\n') line.clear();
    if (line.size() < kMostWaiting || c == '\n') line += c;
    if (c == '\n') lines_ += std::exchange(line, {});
  }
  write_out();
}

void OutputCopy::write_out() {
  if (!writer_) {
    if (lines_.size() > kMostWaiting) lines_.clear();
    return;
  }
  const std::string lines = std::exchange(lines_, {});
  if (lines.empty() || room_ < 0) return;
  room_ -= std::ssize(lines);
  const std::scoped_lock lock{writer_->mutex};
  writer_->waiting +=
      room_ >= 0 ? lines : "baton: the rest is not copied, since there is over 64 MiB.\n";
  writer_->changed.notify_all();
}

}  // namespace baton::launch
