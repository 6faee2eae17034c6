#pragma once

#include <baton/error.hpp>

#include <fmt/core.h>

#include <exception>
#include <string>
#include <string_view>

#include "core/text.hpp"

namespace baton::detail {

/// Runs the program's own code for a state entry, and adds the entry's name to what that throws. A
/// Refusal stays one.
template <typename Work>
void naming_entry(std::string_view verb, const std::string& name, const Work& work) {
  const auto message = [&](const std::exception& error) {
    return fmt::format("cannot {} the state entry {}: {}", verb, quote(name), error.what());
  };
  try {
    work();
  } catch (const Refusal& refusal) {
    throw Refusal(message(refusal));
  } catch (const std::exception& error) {
    throw Error(message(error));
  }
}

}  // namespace baton::detail
