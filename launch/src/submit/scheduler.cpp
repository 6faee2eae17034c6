#include "submit/scheduler.hpp"

#include <baton/error.hpp>

#include <fmt/core.h>

#include "core/text.hpp"
#include "program_path.hpp"

namespace baton::launch {
namespace {

bool is_on_path(std::string_view program) {
  try {
    find_program(std::string{program}, "the program");
    return true;
  } catch (const Refusal&) {
    return false;
  }
}

}  // namespace

Scheduler Scheduler::find(const std::string& name) {
  // PBS is last, since each of the others has or may imitate a qsub.
  for (const Scheduler& scheduler : {slurm(), lsf(), grid_engine(), pbs()}) {
    if (name.empty() ? is_on_path(scheduler.telltale)
                     : scheduler.name == detail::lower_case(name)) {
      return scheduler;
    }
  }
  throw Refusal(fmt::format(
      "{}. --scheduler takes slurm, pbs, lsf or sge.",
      name.empty() ? "no scheduler is on the PATH" : detail::quote(name) + " is not a scheduler"));
}

std::string_view leading_digits(std::string_view text) {
  return text.substr(0, text.find_first_not_of("0123456789"));
}

}  // namespace baton::launch
