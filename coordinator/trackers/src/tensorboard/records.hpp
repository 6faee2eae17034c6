#pragma once

#include <optional>
#include <string>
#include <string_view>

// The framing of an event file: a length, its checksum, the payload and its checksum.
namespace baton::detail::tensorboard {

/// The record that holds `payload`.
[[nodiscard]] std::string framed(std::string_view payload);

/// Removes the first record from `bytes` and returns its payload, unless it is torn or damaged.
[[nodiscard]] std::optional<std::string_view> take_record(std::string_view& bytes);

}  // namespace baton::detail::tensorboard
