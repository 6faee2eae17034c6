// Preloaded into a program, this makes some of its system calls fail.
//
//   FAULT_CALL   read, write, sync, close or rename;
//                renamed, which reports the error after it has succeeded;
//                direct_fcntl or direct_write, which refuse O_DIRECT;
//                or lock, which is flock and the locks of fcntl
//   FAULT_PATH   a pattern for the file's path, in which * matches slashes too
//   FAULT_ERRNO  the error; 0 kills the process instead, and -1 freezes it before the call
//   FAULT_RANK   only on this rank, if it is set
//   FAULT_WHILE  only while this file exists, if it is set
//
// Each fault prints a line that starts with "fault:".

// The headers that declare these calls are left out, so that their declarations cannot disagree.
#include <dlfcn.h>
#include <fnmatch.h>
#include <linux/fcntl.h>
#include <sys/types.h>

#include <cerrno>
#include <cstdarg>
#include <cstdio>
#include <cstdlib>
#include <filesystem>
#include <string>
#include <string_view>

namespace {

constexpr int kSigkill = 9;
constexpr int kSigstop = 19;

std::string_view variable(const char* name) {
  const char* value = std::getenv(name);
  return value != nullptr ? value : "";
}

template <typename Result, typename... Args>
Result call_real(const char* name, Args... args) {
  return reinterpret_cast<Result (*)(Args...)>(::dlsym(RTLD_NEXT, name))(args...);
}

bool is_chosen(std::string_view call) {
  return variable("FAULT_CALL") == call &&
         (variable("FAULT_RANK").empty() ||
          variable("FAULT_RANK") == variable("OMPI_COMM_WORLD_RANK"));
}

bool fails(const char* call, const char* path) {
  if (!is_chosen(call) || ::fnmatch(std::string{variable("FAULT_PATH")}.c_str(), path, 0) != 0) {
    return false;
  }
  const std::string_view condition = variable("FAULT_WHILE");
  if (!condition.empty() && !std::filesystem::exists(condition)) return false;
  static_cast<void>(std::fprintf(stderr, "fault: %s %s\n", call, path));
  const int error = std::stoi(std::string{variable("FAULT_ERRNO")});
  if (error == 0) call_real<int>("raise", kSigkill);
  if (error < 0) call_real<int>("raise", kSigstop);
  errno = error;
  return error > 0;
}

bool fails(const char* call, int descriptor) {
  if (!is_chosen(call)) return false;
  std::error_code ignored;
  const auto path =
      std::filesystem::read_symlink("/proc/self/fd/" + std::to_string(descriptor), ignored);
  return fails(call, path.c_str());
}

}  // namespace

// NOLINTBEGIN(cert-dcl50-cpp, readability-inconsistent-declaration-parameter-name): libc's own
extern "C" {

ssize_t pwritev(int descriptor, const void* vectors, int count, off_t offset) {
  const bool is_direct = (call_real<int>("fcntl", descriptor, F_GETFL) & O_DIRECT) != 0;
  if (fails("write", descriptor) || (is_direct && fails("direct_write", descriptor))) return -1;
  return call_real<ssize_t>("pwritev", descriptor, vectors, count, offset);
}

ssize_t pread(int descriptor, void* into, size_t size, off_t offset) {
  return fails("read", descriptor) ? -1
                                   : call_real<ssize_t>("pread", descriptor, into, size, offset);
}

int fsync(int descriptor) {
  return fails("sync", descriptor) ? -1 : call_real<int>("fsync", descriptor);
}

int close(int descriptor) {
  const int error = fails("close", descriptor) ? errno : 0;
  const int result = call_real<int>("close", descriptor);
  if (error == 0) return result;
  errno = error;
  return -1;
}

int rename(const char* from, const char* to) noexcept {
  const int result = fails("rename", from) ? -1 : call_real<int>("rename", from, to);
  return fails("renamed", from) ? -1 : result;
}

int fcntl(int descriptor, int command, ...) {
  std::va_list rest;
  va_start(rest, command);
  const long argument = va_arg(rest, long);
  va_end(rest);
  const bool is_lock = command == F_SETLK || command == F_SETLKW || command == F_OFD_SETLK ||
                       command == F_OFD_SETLKW;
  const bool is_direct = command == F_SETFL && (argument & O_DIRECT) != 0;
  if ((is_lock && fails("lock", descriptor)) || (is_direct && fails("direct_fcntl", descriptor))) {
    return -1;
  }
  return call_real<int>("fcntl", descriptor, command, argument);
}

#pragma GCC diagnostic ignored "-Wshadow"  // libc has a struct of this name too.
int flock(int descriptor, int operation) {
  return fails("lock", descriptor) ? -1 : call_real<int>("flock", descriptor, operation);
}
}
// NOLINTEND(cert-dcl50-cpp, readability-inconsistent-declaration-parameter-name)
