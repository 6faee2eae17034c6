#pragma once

#include <chrono>
#include <optional>
#include <string_view>

#include "core/terminal.hpp"
#include "run/output_queue.hpp"
#include "run/signal_queue.hpp"

namespace baton::launch {

/// Everything between `baton run` and whoever started it: signals in, and output out. No call but
/// `wait` and `flush` blocks, whatever becomes of the output.
class Console {
 public:
  /// What the signals have asked for so far.
  struct Request {
    bool is_urgent = false;  ///< The stop_timeout runs.
    bool must_quit = false;
  };

  /// `erase_bar` takes rank 0's progress bar out of the way of an error.
  void set_erase_bar(std::string_view erase_bar) { erase_bar_ = erase_bar; }
  void erase_bar() { errors_.add(erase_bar_); }
  void show_output(std::string_view text) { output_.add(text); }
  void show_errors(std::string_view text);
  void say(detail::Style style, std::string_view message);
  /// Whether the job should be held back for a reader that is slow. It never is for a stop.
  [[nodiscard]] bool asks_to_wait() const;
  /// Waits until all is written, for as long as the readers take any of it.
  void flush();

  /// As SignalQueue's. Returns whether Ctrl-Z was pressed.
  bool wait(const std::vector<int>& descriptors, std::chrono::milliseconds timeout);
  /// Nothing until a signal has asked for a stop.
  [[nodiscard]] const std::optional<Request>& request() const { return request_; }

 private:
  SignalQueue signals_;  ///< First, so that the queues' threads take no signal.
  OutputQueue output_{STDOUT_FILENO, nullptr};
  OutputQueue errors_{STDERR_FILENO, &output_};
  std::string_view erase_bar_;
  std::optional<Request> request_;
};

/// "SIGTERM". Empty for one that seldom ends a process.
std::string_view signal_name(int number);

}  // namespace baton::launch
