#include "run/error_stream.hpp"

#include <utility>

namespace baton::launch {
namespace {

/// The line above and below each of Open MPI's longer messages.
std::string rule() { return std::string(74, '-') + "\n"; }

bool has(std::string_view line, std::string_view text) {
  return line.find(text) != std::string_view::npos;
}

/// Whether a banner that starts so only repeats that the job has ended.
bool is_needless(std::string_view first_line, bool is_explained) {
  return first_line.starts_with("Primary job  terminated normally") ||
         (is_explained &&
          (has(first_line, " detected that one or more processes exited with non-zero") ||
           first_line.starts_with("MPI_ABORT was invoked on rank")));
}

}  // namespace

std::string ErrorStream::feed(std::string_view bytes) {
  constexpr std::size_t kLongestHeld = 65536;
  std::string shown;
  for (auto end = bytes.find('\n'); end != std::string_view::npos; end = bytes.find('\n')) {
    partial_ += bytes.substr(0, end + 1);
    shown += take_line(std::exchange(partial_, {}));
    bytes.remove_prefix(end + 1);
  }
  partial_ += bytes;
  if (partial_.size() > kLongestHeld) shown += flush();
  return shown;
}

std::string ErrorStream::flush() {
  const bool held_rule = std::exchange(banner_, Banner::none) == Banner::maybe;
  return (held_rule ? rule() : "") + std::exchange(partial_, {});
}

std::string ErrorStream::take_line(std::string_view line) {
  // What comes before a message is another rank's line, not yet ended.
  if (const std::size_t position = line.find(marker_); position != std::string_view::npos) {
    if (const auto event = detail::RunEvent::decode(line.substr(position + marker_.size())))
      news_.take(*event);
    return std::string{line.substr(0, position)};
  }
  if (line.ends_with(" to job\n") && has(line, ": Forwarding signal ")) return {};

  if (banner_ == Banner::dropped) {
    if (line == rule()) banner_ = Banner::none;
    return {};
  }
  if (banner_ == Banner::maybe && is_needless(line, news_.ending || news_.death_code)) {
    banner_ = Banner::dropped;
    return {};
  }
  std::string shown = flush();
  if (line == rule()) {
    banner_ = Banner::maybe;
    return shown;
  }
  return shown += line;
}

}  // namespace baton::launch
