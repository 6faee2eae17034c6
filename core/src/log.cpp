#include "core/log.hpp"

#include <spdlog/logger.h>
#include <spdlog/sinks/base_sink.h>
#include <spdlog/sinks/stdout_color_sinks.h>

#include <algorithm>
#include <array>
#include <mutex>

#include "core/files.hpp"
#include "core/process.hpp"
#include "core/secrets.hpp"

namespace baton::detail {
namespace {

spdlog::level::level_enum to_spdlog(LogLevel level) {
  constexpr std::array kLevels{spdlog::level::debug, spdlog::level::info, spdlog::level::warn,
                               spdlog::level::err, spdlog::level::off};
  return kLevels.at(static_cast<std::size_t>(level));
}

/// Creates its file at the first line, so the many ranks that stay quiet leave no file.
class FileSink final : public spdlog::sinks::base_sink<std::mutex> {
 public:
  void set_path(const Path& path) {
    const std::scoped_lock lock{mutex_};
    path_ = path;
  }

 private:
  void sink_it_(const spdlog::details::log_msg& message) override {
    if (path_.empty()) return;
    spdlog::memory_buf_t line;
    formatter_->format(message, line);
    try {
      const auto file =
          file_system().open(path_, path_exists(path_) ? OpenMode::update : OpenMode::create);
      write_at(*file, file->size(), bytes_of({line.data(), line.size()}));
    } catch (const IoError&) {
      return;  // Failing storage is reported by the save that meets it; the terminal has the line.
    }
  }
  void flush_() override {}

  Path path_;
};

/// Kept out of spdlog's registry, so that the program's own use of spdlog is not disturbed.
struct Log {
  std::shared_ptr<spdlog::sinks::sink> terminal =
      std::make_shared<spdlog::sinks::stderr_color_sink_mt>();
  std::shared_ptr<FileSink> file = std::make_shared<FileSink>();
  spdlog::logger logger{"baton", {terminal, file}};

  Log() {
    logger.set_level(spdlog::level::debug);
    terminal->set_pattern("[baton %^%l%$] %v");
    terminal->set_level(spdlog::level::info);
    file->set_pattern("%Y-%m-%dT%H:%M:%S.%e%z [%l] %v");
    file->set_level(spdlog::level::info);
  }
};

Log& the_log() {
  static Log& instance = *new Log;  // Never destroyed: static destructors may still log.
  return instance;
}

}  // namespace

void log_message(LogLevel level, std::string_view message) {
  const std::string shown = redact_known(message);
  message = shown;
  while (!message.empty()) {
    const std::string_view line = message.substr(0, message.find('\n'));
    the_log().logger.log(to_spdlog(level), "[rank {}] {}", current_place().rank, line);
    message.remove_prefix(std::min(message.size(), line.size() + 1));
  }
}

void set_log_level(LogLevel level) {
  the_log().terminal->set_level(to_spdlog(level));
  the_log().file->set_level(to_spdlog(std::min(level, LogLevel::info)));
}

void set_log_file(const std::filesystem::path& path) { the_log().file->set_path(path); }

}  // namespace baton::detail
