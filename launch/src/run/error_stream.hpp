#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>

#include "coordinator/src/supervisor_link.hpp"

namespace baton::launch {

/// What rank 0 has told of one launch.
struct News {
  bool entered_fit = false;
  bool saved = false;
  std::optional<detail::RunEvent> ending{};  ///< Of the last `fit`, if that has ended.
};

/// Reads the launcher's standard error. It takes out rank 0's messages to `baton run`, and mpirun's
/// remarks on what Baton asked for or has already explained. All else passes unchanged.
class ErrorStream {
 public:
  explicit ErrorStream(std::string token) : token_(std::move(token)) {}

  /// Returns what to show now. A line with no end yet is held back.
  std::string feed(std::string_view bytes);
  /// Returns what is held back, once the stream has gone quiet.
  std::string flush();

  [[nodiscard]] bool holds_text() const { return !partial_.empty() || banner_ == Banner::maybe; }
  [[nodiscard]] const News& news() const { return news_; }

 private:
  enum class Banner : std::uint8_t { none, maybe, dropped };

  std::string take_line(std::string_view line);

  std::string token_;
  News news_;
  std::string partial_;
  Banner banner_ = Banner::none;
};

}  // namespace baton::launch
