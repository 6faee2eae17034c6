#pragma once

#include <span>
#include <string>
#include <string_view>

namespace baton::testing {

/// A parser of Baton's own, with what must hold whatever it is given.
struct FuzzTarget {
  std::string_view name;
  /// A valid input, made by the code that writes such files where Baton has any.
  std::string (*seed)();
  /// Returns whether the parser accepted the input. Any exception is a fault.
  bool (*run)(std::string_view input);
};

std::span<const FuzzTarget> fuzz_targets();

}  // namespace baton::testing
