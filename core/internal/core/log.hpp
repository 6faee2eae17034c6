#pragma once

#include <fmt/core.h>

#include <cstdint>
#include <filesystem>
#include <string_view>
#include <utility>

// Baton's own log. Each line names its rank. Thread-safe, and never throws.
namespace baton::detail {

enum class LogLevel : std::uint8_t { debug, info, warning, error, off };

/// Writes to standard error at or above the level that is set, and to the file if there is one.
void log_message(LogLevel level, std::string_view message);

/// The least level that reaches standard error: `info` at first. The file takes `info` regardless.
void set_log_level(LogLevel level);

/// Appends later lines to this file, which is created by the first of them. Empty for no file.
void set_log_file(const std::filesystem::path& path);

template <typename... Args>
void log(LogLevel level, fmt::format_string<Args...> format, Args&&... args) {
  log_message(level, fmt::format(format, std::forward<Args>(args)...));
}

}  // namespace baton::detail
