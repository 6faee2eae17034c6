#include <sysexits.h>

#include <algorithm>
#include <array>

#include "trial/run_record.hpp"

namespace baton {
namespace {

struct StatusFacts {
  std::string_view name;
  int exit_code;
};

// In the order of Status. The names are part of run.json's format.
constexpr auto kStatuses = std::to_array<StatusFacts>({
    {"finished", 0},
    {"failed", 1},
    {"refused", 2},
    {"preempted", EX_TEMPFAIL},
    {"running", EX_TEMPFAIL},
});

}  // namespace

std::string_view to_string(Status status) {
  return kStatuses.at(static_cast<std::size_t>(status)).name;
}

int Result::exit_code() const { return detail::exit_code_of(status); }

namespace detail {

int exit_code_of(Status status) { return kStatuses.at(static_cast<std::size_t>(status)).exit_code; }

std::optional<Status> status_named(std::string_view name) {
  const auto* const found = std::ranges::find(kStatuses, name, &StatusFacts::name);
  if (found == kStatuses.end()) return std::nullopt;
  return static_cast<Status>(found - kStatuses.begin());
}

}  // namespace detail
}  // namespace baton
