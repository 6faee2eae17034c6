#pragma once

#include <cstdint>

#include "core/file_system.hpp"

namespace baton::detail {

/// Reads a PageBuffer that another process on this machine has shared. The memory has no name to
/// leave behind, and stays valid here even if that process ends. For one thread at a time.
class SharedBuffer {
 public:
  struct Address {
    int pid = 0;
    int descriptor = -1;
    std::uint64_t device = 0;
    std::uint64_t inode = 0;
  };

  /// In the process that owns it, from what PageBuffer::share returned.
  static Address address_of(int descriptor);

  SharedBuffer() = default;
  SharedBuffer(const SharedBuffer&) = delete;
  SharedBuffer& operator=(const SharedBuffer&) = delete;
  ~SharedBuffer();

  /// Once only. Returns false if it is out of reach, as from another PID namespace.
  /// False if this process may not read it.
  bool open(const Address& address);

  /// All that the owner has taken so far, and perhaps more. Valid until the next call. Throws Error
  /// if it cannot be mapped.
  ByteView bytes();

 private:
  void unmap();

  int descriptor_ = -1;
  std::span<std::byte> mapping_;
};

}  // namespace baton::detail
