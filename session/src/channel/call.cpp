#include "session/channel/call.hpp"

#include <fmt/core.h>

#include <array>

#include "core/element.hpp"

namespace baton::detail {

std::string_view name_of(Call::Kind kind) {
  constexpr std::array kNames{"the start of fit",
                              "report",
                              "report",
                              "the save in report",
                              "wait_for_checkpoint",
                              "all_reduce",
                              "broadcast",
                              "all_gather",
                              "barrier",
                              "the end of train",
                              "the end of fit",
                              "ReproducibleSum::all_reduce",
                              "reduce",
                              "should_checkpoint",
                              "protect"};
  return kNames.at(static_cast<std::size_t>(kind));
}

std::string describe(const Call& call) {
  constexpr std::array kOps{"sum", "min", "max"};
  switch (call.kind) {
    case Call::Kind::returned:
      return "returned from train";
    case Call::Kind::report_state:
      return "called report with a State";
    case Call::Kind::all_reduce:
      return fmt::format("called all_reduce ({} of {} {})",
                         kOps.at(static_cast<std::size_t>(call.op)), call.size / size_of(call.type),
                         to_string(call.type));
    case Call::Kind::reproducible_sum:
      return fmt::format("called {} ({} {})", name_of(call.kind), call.size / size_of(call.type),
                         to_string(call.type));
    case Call::Kind::broadcast:
      return fmt::format("called broadcast ({} bytes from rank {})", call.size, call.root);
    case Call::Kind::all_gather:
      return fmt::format("called all_gather (elements of {} bytes)", call.size);
    default:
      return fmt::format("called {}", name_of(call.kind));
  }
}

}  // namespace baton::detail
