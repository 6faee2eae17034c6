#include "progress_terminal.hpp"

#include <fcntl.h>
#include <fmt/core.h>
#include <sys/ioctl.h>
#include <sys/stat.h>
#include <unistd.h>

#include <charconv>
#include <filesystem>
#include <fstream>
#include <sstream>

#include "core/process.hpp"

namespace baton::detail {
namespace {

/// `baton run` sets it to the width of its terminal, or to 0 if it has none.
constexpr const char* kColumnsVariable = "BATON_TERMINAL_COLUMNS";

/// 0 if it is no terminal.
int columns_of_descriptor(int descriptor) {
  constexpr int kUsualColumns = 80;
  winsize size{};
  if (::ioctl(descriptor, TIOCGWINSZ, &size) != 0) return 0;
  return size.ws_col > 0 ? size.ws_col : kUsualColumns;
}

/// Of the process's standard output. 0 if that is no terminal.
int columns_of_process(int pid) {
  if (pid == ::getpid()) return columns_of_descriptor(STDOUT_FILENO);
  const std::string link = fmt::format("/proc/{}/fd/1", pid);
  std::error_code error;
  // Nothing else is opened: a reader would change what becomes of a pipe.
  if (!std::filesystem::is_character_file(link, error)) return 0;
  const int descriptor = ::open(link.c_str(), O_WRONLY | O_NOCTTY | O_NONBLOCK | O_CLOEXEC);
  if (descriptor < 0) return 0;
  const int columns = columns_of_descriptor(descriptor);
  ::close(descriptor);
  return columns;
}

std::string process_file_line(int pid, std::string_view name) {
  std::string line;
  std::getline(std::ifstream{fmt::format("/proc/{}/{}", pid, name)}, line);
  return line;
}

/// The bar of a job in the background would erase what is typed at the prompt.
bool is_in_background(int pid) {
  const std::string line = process_file_line(pid, "stat");
  std::istringstream fields{line.substr(line.rfind(')') + 1)};
  std::string unused;
  int group = 0;
  int foreground = 0;
  fields >> unused >> unused >> group >> unused >> unused >> foreground;
  return foreground > 0 && foreground != group;
}

/// The nearest ancestor whose name starts with one of these. 0 if none is on this host.
int ancestor_named(std::initializer_list<const char*> launchers) {
  for (int pid = ::getppid(); pid > 0;) {
    const std::string name = process_file_line(pid, "comm");
    for (const char* launcher : launchers) {
      if (name.starts_with(launcher)) return pid;
    }
    pid = inspect_process(pid).value_or(ProcessFacts{}).parent;
  }
  return 0;
}

bool output_is_a_pipe() {
  struct stat facts{};
  return ::fstat(STDOUT_FILENO, &facts) == 0 && S_ISFIFO(facts.st_mode);
}

}  // namespace

ProgressTerminal::ProgressTerminal() {
  const bool is_open_mpi = environment("OMPI_COMM_WORLD_RANK").has_value();
  const bool is_terminal = ::isatty(STDOUT_FILENO) != 0;
  if (is_open_mpi) {
    // A script around the program has redirected it, or mpirun copies it to a file.
    if (!is_terminal || environment("OMPI_MCA_orte_output_filename")) return;
    owner_ = ancestor_named({"mpirun", "mpiexec", "orterun", "prterun"});
  } else if (is_terminal && (!environment("SLURM_STEP_ID") || environment("SLURM_PTY_PORT"))) {
    owner_ = ::getpid();  // Without --pty, a step's terminal is the one that --unbuffered makes up.
  }

  if (const auto given = environment(kColumnsVariable)) {
    owner_ = ancestor_named({"baton"});  // The launcher writes to a pipe.
    if (is_terminal || output_is_a_pipe()) {
      std::from_chars(given->data(), given->data() + given->size(), columns_);
    }
  } else if (owner_ != 0 && environment("TERM").value_or("dumb") != "dumb" &&
             !is_in_background(owner_)) {
    columns_ = columns_of_process(owner_);
  }
}

int ProgressTerminal::columns() const {
  const int now = exists() && owner_ != 0 ? columns_of_process(owner_) : 0;
  return now > 0 ? now : columns_;
}

}  // namespace baton::detail
