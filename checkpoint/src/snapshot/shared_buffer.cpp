#include "checkpoint/snapshot/shared_buffer.hpp"

#include <fcntl.h>
#include <fmt/core.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

namespace baton::detail {

SharedBuffer::Address SharedBuffer::address_of(int descriptor) {
  struct stat status{};
  if (::fstat(descriptor, &status) != 0) return {};
  return {::getpid(), descriptor, status.st_dev, status.st_ino};
}

SharedBuffer::~SharedBuffer() {
  unmap();
  if (descriptor_ >= 0) ::close(descriptor_);
}

bool SharedBuffer::open(const Address& address) {
  const std::string path = fmt::format("/proc/{}/fd/{}", address.pid, address.descriptor);
  // In another PID namespace that number is some other process, whose files are not to be opened.
  struct stat status{};
  if (::stat(path.c_str(), &status) != 0 || status.st_dev != address.device ||
      status.st_ino != address.inode) {
    return false;
  }
  descriptor_ = ::open(path.c_str(), O_RDONLY | O_CLOEXEC);
  return descriptor_ >= 0;
}

ByteView SharedBuffer::bytes() {
  const std::int64_t size = ::lseek(descriptor_, 0, SEEK_END);
  if (size == std::ssize(mapping_)) return mapping_;
  unmap();
  const auto length = static_cast<std::size_t>(size);
  void* start = ::mmap(nullptr, length, PROT_READ, MAP_SHARED, descriptor_, 0);
  if (start == MAP_FAILED) {
    throw Error(fmt::format("cannot map another rank's checkpoint buffer of {} bytes", size));
  }
  ::madvise(start, length, MADV_DONTFORK);
  mapping_ = {static_cast<std::byte*>(start), length};
  return mapping_;
}

void SharedBuffer::unmap() {
  if (!mapping_.empty()) ::munmap(mapping_.data(), mapping_.size());
  mapping_ = {};
}

}  // namespace baton::detail
