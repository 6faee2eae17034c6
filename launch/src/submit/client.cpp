#include "submit/client.hpp"

#include <spawn.h>
#include <sys/wait.h>
#include <unistd.h>

#include <cerrno>
#include <csignal>
#include <cstdio>
#include <memory>

#include "core/file_system.hpp"

namespace baton::launch {
namespace {

using detail::IoError;

struct CloseFile {
  void operator()(std::FILE* file) const { static_cast<void>(std::fclose(file)); }
};
using Stream = std::unique_ptr<std::FILE, CloseFile>;

/// Files, not pipes: PBS's qsub leaves a helper running that could hold a pipe open.
Stream temporary_file(std::string_view text = "") {
  Stream file{std::tmpfile()};
  if (!file || std::fwrite(text.data(), 1, text.size(), file.get()) != text.size() ||
      std::fseek(file.get(), 0, SEEK_SET) != 0) {
    throw IoError("write", "a temporary file", errno);
  }
  return file;
}

std::vector<std::string> lines_of(const Stream& file) {
  std::vector<std::string> lines{""};
  if (std::fseek(file.get(), 0, SEEK_SET) != 0) throw IoError("read", "a temporary file", errno);
  for (int c = 0; (c = std::fgetc(file.get())) != EOF;) {
    if (c == '\n') {
      lines.emplace_back();
    } else {
      lines.back() += static_cast<char>(c);
    }
  }
  std::erase(lines, "");
  return lines;
}

}  // namespace

Answer call_client(const std::vector<std::string>& command, std::string_view input) {
  std::vector<char*> words;
  words.reserve(command.size() + 1);
  for (const std::string& word : command) words.push_back(const_cast<char*>(word.c_str()));
  words.push_back(nullptr);

  const Stream script = temporary_file(input);
  const Stream output = temporary_file();
  const Stream errors = temporary_file();
  static_cast<void>(std::signal(SIGCHLD, SIG_DFL));  // If it is ignored, the exit code is lost.
  posix_spawn_file_actions_t actions;
  posix_spawn_file_actions_init(&actions);
  posix_spawn_file_actions_adddup2(&actions, ::fileno(script.get()), STDIN_FILENO);
  posix_spawn_file_actions_adddup2(&actions, ::fileno(output.get()), STDOUT_FILENO);
  posix_spawn_file_actions_adddup2(&actions, ::fileno(errors.get()), STDERR_FILENO);
  pid_t child = 0;
  const int error = ::posix_spawn(&child, words[0], &actions, nullptr, words.data(), environ);
  posix_spawn_file_actions_destroy(&actions);
  if (error != 0) throw IoError("run", command[0], error);

  int status = 0;
  while (::waitpid(child, &status, 0) < 0 && errno == EINTR) {
  }
  return {.succeeded = status == 0, .output = lines_of(output), .errors = lines_of(errors)};
}

}  // namespace baton::launch
