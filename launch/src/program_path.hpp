#pragma once

#include <filesystem>
#include <string>
#include <string_view>

namespace baton::launch {

/// Where a shell would find `name`. Throws Refusal if there is no such executable file; `role` says
/// what it is for, as in "the launcher".
std::filesystem::path find_program(const std::string& name, std::string_view role);

}  // namespace baton::launch
