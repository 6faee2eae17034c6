// How a Python rank ends. Python can neither see nor change its exit code from an atexit function.

#include <cstdio>
#include <cstdlib>
#include <string>
#include <utility>

#include "bindings.hpp"
#include "coordinator/supervisor_link.hpp"
#include "session/signals.hpp"

namespace baton::python {
namespace {

struct ExitReplacement {
  int replaced = 0;
  int code = 0;
  std::string message{};
};

void replace_exit(int code, void* held) {
  const auto& replacement = *static_cast<const ExitReplacement*>(held);
  if (code != replacement.replaced || replacement.code == 0) return;
  static_cast<void>(std::fputs(replacement.message.c_str(), stderr));
  static_cast<void>(std::fflush(nullptr));
  std::_Exit(replacement.code);
}

}  // namespace

void bind_exit_code(nb::module_& module) {
  static auto& replacement = *new ExitReplacement;  // It outlives the static destructors.
  // Registered before any `fit`, so that it runs after MPI has been finalized.
  ::on_exit(replace_exit, &replacement);
  module.def("replace_exit", [](int replaced, int code, std::string message) {
    replacement = {replaced, code, std::move(message)};
  });
  module.def("abandon_rank", [](int code) { detail::abandon_rank(code); });
  module.def("stop_job", [] { detail::stop_job(true); });
  module.def("is_job_stopping", &detail::is_job_stopping);
  module.def("forget_job_stop", &detail::forget_job_stop);
}

}  // namespace baton::python
