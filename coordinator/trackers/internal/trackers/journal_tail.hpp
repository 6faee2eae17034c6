#pragma once

#include <cstdint>
#include <functional>
#include <optional>
#include <string>
#include <utility>
#include <vector>

#include "trial/journal_reader.hpp"

namespace baton::detail {

/// Reads a journal forwards while a job appends to it, and notices when a resume has cut it. Its
/// Feeder owns it. It changes no file, and a call that threw may be made again.
class JournalTail {
 public:
  using Predicate = std::function<bool(const JournalLine&)>;

  struct Lines {
    std::vector<JournalLine> lines{};
    bool has_more = false;
    std::string problem{};  ///< Of a line that was passed over, if one was.
  };

  explicit JournalTail(Path trial_dir) : trial_dir_(std::move(trial_dir)) {}

  /// Goes to the last line of which `is_behind` holds, and returns it. If none, goes to the start.
  std::optional<JournalLine> seek(const Predicate& is_behind);

  /// Some of the next whole lines, up to the first that is not due. Unreadable ones are passed
  /// over. Nothing if the line that it is at has been taken back; `seek` comes next then.
  std::optional<Lines> read(const Predicate& is_due);

 private:
  void take_lines(std::string_view text, const Predicate& is_due, Lines& next);

  Path trial_dir_;
  /// Where the last line that was read starts, and how it starts: with its iteration and time.
  std::int64_t offset_ = 0;
  std::string opening_;
};

}  // namespace baton::detail
