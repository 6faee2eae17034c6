#pragma once

// Durations and sizes as people write them. Case, and spaces around a unit, do not matter.

#include <chrono>
#include <cstdint>
#include <string>
#include <string_view>

// Pure functions, for any thread.
namespace baton::detail {

/// `90s`, `1h30m`, `1.5 hours`, `500ms`, a bare number of seconds, or one of Slurm's forms: `30:00`
/// (minutes), `4:00:00`, `2-00:00:00`, `2-12:30` and `2-12`. Throws Refusal for anything else, and
/// for more than a thousand years.
std::chrono::duration<double> parse_duration(std::string_view text);

/// Bytes, from `512M`, `1.5 GiB` or `16gb`. As for schedulers, a unit is always a power of 1024.
/// Throws Refusal for anything else, a bare number too.
std::int64_t parse_size(std::string_view text);

/// Such as `0.25s`, `42s`, `3m05s`, `2h03m` or `1d04h`.
std::string format_duration(std::chrono::duration<double> duration);
/// Such as `512 B` or `1.5 GiB`.
std::string format_size(std::int64_t bytes);

}  // namespace baton::detail
