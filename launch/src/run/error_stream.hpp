#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <utility>

#include "coordinator/supervisor_link.hpp"

namespace baton::launch {

/// What rank 0 has told of one launch.
struct News {
  /// A checkpoint's iteration, after the number of the `fit` that saved it.
  using Progress = std::pair<int, std::int64_t>;

  int fits = 0;                     ///< That have been entered.
  std::optional<Progress> saved{};  ///< The first checkpoint of the last `fit` that has one.
  bool has_stop_command = false;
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

  /// Takes in a line that may have a message of rank 0's. Returns where that starts, if it has.
  std::optional<std::size_t> take_event(std::string_view line);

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
