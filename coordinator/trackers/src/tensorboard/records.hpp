#pragma once

#include <cstddef>
#include <optional>
#include <string>
#include <string_view>

// The framing of an event file: a length, its checksum, the payload and its checksum.
namespace baton::detail::tensorboard {

/// Starts a record at the end of `out`. The caller appends the payload, and then passes the result
/// to `end_record`.
[[nodiscard]] std::size_t begin_record(std::string& out);
void end_record(std::string& out, std::size_t start);

/// Removes the first record from `bytes` and returns its payload, unless it is torn or damaged.
[[nodiscard]] std::optional<std::string_view> take_record(std::string_view& bytes);

}  // namespace baton::detail::tensorboard
