#pragma once

#include <cstdint>
#include <string>
#include <string_view>

#include "run/news.hpp"

namespace baton::launch {

/// Reads the launcher's standard error. It takes out rank 0's messages to `baton run`, and mpirun's
/// remarks on what Baton asked for or has already explained. All else passes unchanged.
class ErrorStream {
 public:
  ErrorStream(std::string_view token, News& news)
      : marker_(detail::event_marker(token)), news_(news) {}

  /// Returns what to show now. A line with no end yet is held back.
  std::string feed(std::string_view bytes);
  /// Returns what is held back, once the stream has gone quiet.
  std::string flush();

  [[nodiscard]] bool holds_text() const { return !partial_.empty() || banner_ == Banner::maybe; }

 private:
  enum class Banner : std::uint8_t { none, maybe, dropped };

  std::string take_line(std::string_view line);

  std::string marker_;
  News& news_;
  std::string partial_;
  Banner banner_ = Banner::none;
};

}  // namespace baton::launch
