#pragma once

namespace baton::detail {

/// The terminal on which this process's standard output ends up, if it is sure that there is one.
///
/// `isatty` cannot tell. Open MPI gives a rank a pseudo-terminal even when its own output is a
/// file, and srun gives it a pipe even when its own is a terminal.
class ProgressTerminal {
 public:
  ProgressTerminal();

  [[nodiscard]] bool exists() const { return columns_ > 0; }
  /// The width now, if the terminal is on this host, and otherwise when the job was launched.
  [[nodiscard]] int columns() const;

 private:
  int columns_ = 0;
  int owner_ = 0;  ///< A process whose standard output is that terminal, or 0.
};

}  // namespace baton::detail
