#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>
#include <span>

namespace baton::detail {

/// Part of a file, read in place in the page cache. If the file is cut short or its storage fails
/// meanwhile, the bytes become zeros where a plain mapping would kill the process. For one thread
/// at a time.
class Mapping {
 public:
  /// Null unless all of it is cached: storage serves reads better than page faults.
  static std::unique_ptr<Mapping> of_cached(int descriptor, std::int64_t offset, std::int64_t size);

  struct Slot;
  Mapping(Slot& slot, std::span<const std::byte> bytes) : slot_(slot), bytes_(bytes) {}
  Mapping(const Mapping&) = delete;
  Mapping& operator=(const Mapping&) = delete;
  ~Mapping();

  [[nodiscard]] std::span<const std::byte> bytes() const { return bytes_; }
  /// Whether some of what has been read from it may have been those zeros.
  [[nodiscard]] bool is_lost() const;

 private:
  Slot& slot_;
  std::span<const std::byte> bytes_;
};

}  // namespace baton::detail
