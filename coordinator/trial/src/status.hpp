#pragma once

#include <baton/result.hpp>

#include <optional>
#include <string_view>

namespace baton::detail {

int exit_code_of(Status status);
std::optional<Status> status_named(std::string_view name);

}  // namespace baton::detail
