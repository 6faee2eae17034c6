#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include "progress_terminal.hpp"

namespace baton::detail {

/// A piece of a line, free of control characters.
struct ProgressPart {
  /// In the order in which they get room.
  enum class Kind : std::uint8_t {
    position,
    main_metric,
    eta,
    bar,
    metric,
    learning_rate,
    step_time,
    elapsed,
    further_metric,
  };

  Kind kind{};
  std::string text{};
};
using ProgressLine = std::vector<ProgressPart>;

/// Writes to standard output. Its end takes the bar off the screen.
class ProgressDisplay {
 public:
  ProgressDisplay() = default;
  ProgressDisplay(const ProgressDisplay&) = delete;
  ProgressDisplay& operator=(const ProgressDisplay&) = delete;
  ~ProgressDisplay() { erase_bar(); }

  [[nodiscard]] bool has_terminal() const { return terminal_.exists(); }
  [[nodiscard]] bool shows_bar() const { return shows_bar_; }

  /// Replaces the bar with the parts that fit. The first is the position. Needs a terminal.
  void draw_bar(ProgressLine line, double fraction);
  void erase_bar();
  /// Prints all the parts, to stay. On a terminal they are folded to its width.
  void print(const ProgressLine& line);

 private:
  ProgressTerminal terminal_;
  bool shows_bar_ = false;
};

}  // namespace baton::detail
