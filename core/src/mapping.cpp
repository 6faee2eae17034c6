#include "core/mapping.hpp"

#include <sys/mman.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <atomic>
#include <csignal>
#include <mutex>
#include <vector>

namespace baton::detail {

/// What the signal handler knows of a mapping. It is free while `begin` is null.
struct Mapping::Slot {
  std::atomic<std::byte*> begin = nullptr;
  std::atomic<std::size_t> size = 0;
  std::atomic<bool> is_lost = false;
};

namespace {

constinit std::array<Mapping::Slot, 256> mapping_slots{};
constinit std::mutex mapping_mutex;
int mappings_in_use = 0;
struct sigaction earlier_bus_action{};

void on_bus_error(int number, siginfo_t* facts, void* /*context*/) {
  const auto* const address = static_cast<std::byte*>(facts->si_addr);
  for (Mapping::Slot& slot : mapping_slots) {
    std::byte* const begin = slot.begin;
    if (begin == nullptr || address < begin || address >= begin + slot.size) continue;
    slot.is_lost = true;
    constexpr int kZeros = MAP_PRIVATE | MAP_ANONYMOUS | MAP_FIXED;
    if (::mmap(begin, slot.size, PROT_READ, kZeros, -1, 0) != MAP_FAILED) return;
  }
  // It is the program's own.
  ::sigaction(number, &earlier_bus_action, nullptr);
  static_cast<void>(std::raise(number));
}

/// The handler is in place only while some mapping is.
Mapping::Slot* take_slot(std::byte* begin, std::size_t size) {
  const std::scoped_lock lock{mapping_mutex};
  for (Mapping::Slot& slot : mapping_slots) {
    if (slot.begin != nullptr) continue;
    if (mappings_in_use++ == 0) {
      struct sigaction action{};
      action.sa_sigaction = on_bus_error;
      action.sa_flags = SA_SIGINFO;
      ::sigaction(SIGBUS, &action, &earlier_bus_action);
    }
    slot.is_lost = false;
    slot.size = size;
    slot.begin = begin;
    return &slot;
  }
  return nullptr;
}

}  // namespace

std::unique_ptr<Mapping> Mapping::of_cached(int descriptor, std::int64_t offset,
                                            std::int64_t size) {
  const std::int64_t page = ::sysconf(_SC_PAGESIZE);
  const std::int64_t skipped = offset % page;
  const auto length = static_cast<std::size_t>(skipped + size);
  void* const start = ::mmap(nullptr, length, PROT_READ, MAP_SHARED, descriptor, offset - skipped);
  if (start == MAP_FAILED) return nullptr;

  auto* const begin = static_cast<std::byte*>(start);
  std::vector<unsigned char> pages(static_cast<std::size_t>((skipped + size + page - 1) / page));
  const bool is_cached = ::mincore(start, length, pages.data()) == 0 &&
                         std::ranges::all_of(pages, [](unsigned flags) { return flags & 1U; });
  Slot* const slot = is_cached ? take_slot(begin, length) : nullptr;
  if (slot == nullptr) {
    ::munmap(start, length);
    return nullptr;
  }
#ifdef MADV_POPULATE_READ
  ::madvise(start, length, MADV_POPULATE_READ);
#endif
  return std::make_unique<Mapping>(*slot, std::span{begin + skipped, begin + length});
}

Mapping::~Mapping() {
  std::unique_lock lock{mapping_mutex};
  const std::size_t size = slot_.size;
  void* const start = slot_.begin.exchange(nullptr);
  if (--mappings_in_use == 0) ::sigaction(SIGBUS, &earlier_bus_action, nullptr);
  lock.unlock();
  ::munmap(start, size);
}

bool Mapping::is_lost() const { return slot_.is_lost; }

}  // namespace baton::detail
