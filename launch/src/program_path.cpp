#include "program_path.hpp"

#include <baton/error.hpp>

#include <fmt/core.h>
#include <unistd.h>

#include <sstream>

#include "core/process.hpp"
#include "core/text.hpp"

namespace baton::launch {
namespace {

namespace fs = std::filesystem;

bool is_executable(const fs::path& path) {
  std::error_code ignored;
  return fs::is_regular_file(path, ignored) && ::access(path.c_str(), X_OK) == 0;
}

}  // namespace

fs::path find_program(const std::string& name, std::string_view role) {
  const auto refusal = [&](std::string_view problem) {
    return Refusal(fmt::format("{} {} {}", role, detail::quote(name), problem));
  };
  if (name.find('/') != std::string::npos) {
    if (is_executable(name)) return fs::absolute(name);
    std::error_code ignored;
    throw refusal(fs::exists(name, ignored) ? "is not an executable file" : "does not exist");
  }
  std::istringstream folders{detail::environment("PATH").value_or("/usr/bin:/bin")};
  for (std::string folder; std::getline(folders, folder, ':');) {
    if (is_executable(fs::path{folder} / name)) return fs::absolute(fs::path{folder} / name);
  }
  throw refusal(is_executable(name)
                    ? "is not on the PATH. Put ./ before it to run the one that is here."
                    : "is not on the PATH");
}

}  // namespace baton::launch
