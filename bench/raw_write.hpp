#pragma once

#include <baton/error.hpp>

#include <fcntl.h>
#include <fmt/core.h>
#include <unistd.h>

#include <cerrno>
#include <filesystem>
#include <span>
#include <system_error>

#include "timing.hpp"

namespace baton::bench {

/// A synced direct write of whole, aligned pages, with none of Baton's code. Returns its seconds,
/// once the file is gone again.
inline double write_raw(const std::filesystem::path& path, std::span<const std::byte> bytes) {
  const auto check = [&](auto result) {
    if (result >= 0) return result;
    throw Refusal{fmt::format("cannot write {} with O_DIRECT: {}. Set BENCH_DIR to another disk.",
                              path.string(), std::generic_category().message(errno))};
  };
  const Stopwatch watch;
  const int file = check(::open(path.c_str(), O_WRONLY | O_CREAT | O_EXCL | O_DIRECT, 0600));
  while (!bytes.empty()) bytes = bytes.subspan(check(::write(file, bytes.data(), bytes.size())));
  check(::fsync(file));
  const double seconds = watch.seconds();

  // Freeing the blocks is work for the disk too, which must not fall into the next measurement.
  check(::unlink(path.c_str()));
  check(::ftruncate(file, 0));
  check(::fsync(file));
  check(::close(file));
  return seconds;
}

}  // namespace baton::bench
