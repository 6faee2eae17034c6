#pragma once

#include <array>
#include <cstdint>
#include <memory>
#include <string>
#include <string_view>

namespace baton::launch {

/// Copies one launch's output into its trial, without secrets, and of a line that is redrawn only
/// the last state. No call waits for the storage, and a failure there only ends the copy.
class OutputCopy {
 public:
  enum class Stream : std::uint8_t { output, errors };

  OutputCopy() = default;
  OutputCopy(const OutputCopy&) = delete;
  OutputCopy& operator=(const OutputCopy&) = delete;
  /// Waits a moment for the rest to be written.
  ~OutputCopy();

  /// `file` is where it goes from now on. What comes before any is named waits for it.
  void add(Stream stream, std::string_view text, const std::string& file);

 private:
  struct Writer;

  void write_out();

  std::array<std::string, 2> unfinished_lines_;
  std::string lines_;
  std::int64_t room_ = 0;
  std::string file_;
  std::shared_ptr<Writer> writer_;
};

}  // namespace baton::launch
