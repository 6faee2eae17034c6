#include "run/progress_screen.hpp"

#include <sys/ioctl.h>
#include <unistd.h>

#include <algorithm>
#include <string>

#include "core/process.hpp"

namespace baton::launch {
namespace {

/// Whether a flag of the launcher may send the ranks' output to files.
bool may_redirect_output(std::string_view flag) {
  return flag.starts_with("--out") || (flag.starts_with("-o") && !flag.starts_with("-over"));
}

/// 0 unless standard output is a terminal that a bar may be drawn on.
int columns_for_progress() {
  constexpr int kUsualColumns = 80;
  winsize size{};
  const pid_t foreground = ::tcgetpgrp(STDOUT_FILENO);
  if (::ioctl(STDOUT_FILENO, TIOCGWINSZ, &size) != 0 ||
      (foreground > 0 && foreground != ::getpgrp()) ||
      detail::environment("TERM").value_or("dumb") == "dumb") {
    return 0;
  }
  return size.ws_col > 0 ? size.ws_col : kUsualColumns;
}

}  // namespace

std::string_view share_terminal(const RunOptions& options, Variables& for_ranks) {
  std::string& columns = for_ranks["BATON_TERMINAL_COLUMNS"];
  const bool is_plain = columns == "0" || detail::environment("SLURM_STDOUTMODE") ||
                        std::ranges::any_of(options.launcher_flags, may_redirect_output);
  columns = std::to_string(is_plain ? 0 : columns_for_progress());
  // The bar is below the cursor.
  return columns != "0" && ::isatty(STDERR_FILENO) != 0 ? "\x1b[J" : "";
}

}  // namespace baton::launch
