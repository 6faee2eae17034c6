#include "trial/media_store.hpp"

#include <fmt/core.h>

#include <chrono>
#include <functional>
#include <utility>

#include "core/files.hpp"
#include "core/log.hpp"
#include "core/text.hpp"
#include "media_record.hpp"

namespace baton::detail {
namespace {

/// Removes the files of a picture that failed: they may fill the disk that a checkpoint needs.
void remove_partial_picture(const std::vector<Path>& files) {
  try {
    for (const Path& file : files) file_system().remove(file);
  } catch (const IoError&) {
    // No journal line names them, so they do no other harm.
  }
}

}  // namespace

void MediaStore::add(std::string key, Picture picture) {
  const std::scoped_lock lock{mutex_};
  waiting_.insert_or_assign(std::move(key), std::move(picture));
  has_waiting_ = true;
}

std::vector<TrackedImage> MediaStore::write(int attempt, std::int64_t iteration) {
  auto images = write_waiting(attempt, fmt::format("{:06}", iteration));
  sync_if_many();
  return images;
}

std::vector<TrackedImage> MediaStore::write_waiting(int attempt, std::string_view prefix) {
  std::unique_lock lock{mutex_};
  const auto pictures = std::exchange(waiting_, {});
  has_waiting_ = false;
  lock.unlock();

  std::vector<TrackedImage> images;
  int number = 0;
  for (const auto& [key, picture] : pictures) {
    std::vector<Path> files;
    try {
      make_folder(attempt);
      images.push_back(write_picture(picture, fmt::format("{}-{}", prefix, number++), files));
      images.back().key = key;
      const std::scoped_lock relock{mutex_};
      unsynced_.insert(unsynced_.end(), files.begin(), files.end());
    } catch (const IoError& error) {
      remove_partial_picture(files);
      if (++lost_ == 1) {
        log(LogLevel::warning, "{}. The run goes on without the picture {}.", error.what(),
            quote(key));
      }
    }
  }
  return images;
}

void MediaStore::make_folder(int attempt) {
  if (has_folder_) return;
  if (folder_.empty()) {
    // An attempt's number is used again if its record was lost.
    const Path wanted = trial_dir_ / kMediaFolder / fmt::format("attempt-{}", attempt);
    folder_ = kMediaFolder / unused_name(wanted).filename();
  }
  make_directories(trial_dir_ / folder_);
  has_folder_ = true;
}

TrackedImage MediaStore::write_picture(const Picture& picture, const std::string& stem,
                                       std::vector<Path>& files) const {
  const auto write_png = [&](const std::string& name, const std::string& png) {
    Path path = folder_ / (name + ".png");
    const auto file = file_system().open(trial_dir_ / path, OpenMode::create);
    files.push_back(trial_dir_ / path);
    write_at(*file, 0, bytes_of(png));
    file->close();
    return path;
  };
  TrackedImage image{.file = write_png(stem, picture.png), .columns = picture.columns};
  for (std::size_t row = 0; row < picture.rows.size(); ++row) {
    std::vector<Path>& cells = image.rows.emplace_back();
    for (const std::string& png : picture.rows[row]) {
      cells.push_back(write_png(fmt::format("{}-{}-{}", stem, row, cells.size()), png));
    }
  }
  return image;
}

void MediaStore::sync_if_many() {
  // Otherwise the checkpoint that answers a preemption could wait for thousands of files.
  constexpr std::size_t kMostUnsynced = 256;
  if (background_sync_.valid() &&
      background_sync_.wait_for(std::chrono::seconds{0}) != std::future_status::ready) {
    return;
  }
  const std::scoped_lock lock{mutex_};
  if (unsynced_.size() >= kMostUnsynced) {
    background_sync_ = std::async(std::launch::async, [this] { sync(); });
  }
}

void MediaStore::sync() {
  const std::scoped_lock one_at_a_time{sync_mutex_};
  std::unique_lock lock{mutex_};
  const std::vector<Path> files = std::exchange(unsynced_, {});
  lock.unlock();
  if (files.empty()) return;

  const auto try_to = [this](const std::function<void()>& work) {
    try {
      work();
    } catch (const IoError& error) {
      if (!std::exchange(has_warned_of_sync_, true)) {
        log(LogLevel::warning, "{}. A power cut may lose pictures.", error.what());
      }
    }
  };
  for (const Path& path : files) {
    try_to([&] {
      const auto file = file_system().open(path, OpenMode::update);
      file->sync();
      file->close();
    });
  }
  try_to([&] { file_system().sync_directory(trial_dir_ / folder_); });
}

void MediaStore::finish(int attempt) {
  std::vector<std::string> keys;
  for (const TrackedImage& image : write_waiting(attempt, "unreported")) keys.push_back(image.key);
  if (!keys.empty()) {
    log(LogLevel::warning, "no report followed the pictures {}, so no tracker gets them. See {}",
        quote_list(keys), (trial_dir_ / folder_ / "unreported-*.png").string());
  }
  if (lost_ > 1) log(LogLevel::warning, "{} pictures of this attempt could not be stored", lost_);
  sync();
}

}  // namespace baton::detail
