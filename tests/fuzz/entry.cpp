// libFuzzer's entry points. FUZZ_TARGET names the target, and its seed is written to FUZZ_SEED.
// With no target it lists them.

#include <cstddef>
#include <cstdint>
#include <cstdlib>
#include <fstream>
#include <iostream>

#include "core/log.hpp"
#include "core/process.hpp"
#include "fuzz/targets.hpp"

namespace {

const baton::testing::FuzzTarget* chosen = nullptr;

}  // namespace

// NOLINTBEGIN(readability-identifier-naming): libFuzzer chooses these names
extern "C" int LLVMFuzzerInitialize(int* /*argc*/, char*** /*argv*/) {
  using baton::detail::environment;
  for (const auto& target : baton::testing::fuzz_targets()) {
    if (environment("FUZZ_TARGET") == target.name) chosen = &target;
  }
  if (chosen == nullptr) {
    for (const auto& target : baton::testing::fuzz_targets()) std::cout << target.name << '\n';
    std::exit(environment("FUZZ_TARGET") ? 2 : 0);
  }
  baton::detail::set_log_level(baton::detail::LogLevel::off);
  if (const auto path = environment("FUZZ_SEED")) std::ofstream{*path} << chosen->seed();
  return 0;
}

extern "C" int LLVMFuzzerTestOneInput(const std::uint8_t* data, std::size_t size) {
  chosen->run({reinterpret_cast<const char*>(data), size});
  return 0;
}
// NOLINTEND(readability-identifier-naming)
