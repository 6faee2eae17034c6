// Python can neither see nor change its exit code from an atexit function.

#include <cstdio>
#include <cstdlib>
#include <string>
#include <utility>

#include "bindings.hpp"

namespace baton::python {
namespace {

struct ExitReplacement {
  int code = 0;
  std::string message{};
};

void replace_clean_exit(int code, void* held) {
  const auto& replacement = *static_cast<const ExitReplacement*>(held);
  if (code != 0 || replacement.code == 0) return;
  static_cast<void>(std::fputs(replacement.message.c_str(), stderr));
  static_cast<void>(std::fflush(nullptr));
  std::_Exit(replacement.code);
}

}  // namespace

void bind_exit_code(nb::module_& module) {
  static auto& replacement = *new ExitReplacement;  // It outlives the static destructors.
  // Registered before any `fit`, so that it runs after MPI has been finalized.
  ::on_exit(replace_clean_exit, &replacement);
  module.def("replace_clean_exit",
             [](int code, std::string message) { replacement = {code, std::move(message)}; });
}

}  // namespace baton::python
