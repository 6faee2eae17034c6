#include "format/memory_driver.hpp"

#if H5_VERSION_GE(1, 13, 0)
#include <H5FDdevelop.h>
#endif

#include <algorithm>
#include <cstring>
#include <limits>
#include <new>

namespace baton::detail {
namespace {

struct MemoryFile {
  H5FD_t base;  // HDF5 points at this member, so it comes first.
  Layout* layout;
};

Layout& layout_of(const H5FD_t* file) { return *reinterpret_cast<const MemoryFile*>(file)->layout; }

/// Calls `visit(page, offset in the page, offset in the range, size)` for each page of a range.
template <typename Visit>
void for_each_page(haddr_t address, std::size_t size, const Visit& visit) {
  for (std::size_t done = 0; done < size;) {
    const std::size_t within = (address + done) % kPageSize;
    const std::size_t part = std::min<std::size_t>(kPageSize - within, size - done);
    visit(static_cast<std::int64_t>((address + done) / kPageSize), within, done, part);
    done += part;
  }
}

H5FD_t* open_file(const char* /*name*/, unsigned /*flags*/, hid_t access, haddr_t /*limit*/) {
  auto* file = new (std::nothrow) MemoryFile{};
  if (file == nullptr) return nullptr;
  file->layout = *static_cast<Layout* const*>(H5Pget_driver_info(access));
  return &file->base;
}

herr_t close_file(H5FD_t* file) {
  delete reinterpret_cast<MemoryFile*>(file);
  return 0;
}

herr_t query(const H5FD_t* /*file*/, unsigned long* flags) {
  *flags = H5FD_FEAT_AGGREGATE_METADATA | H5FD_FEAT_AGGREGATE_SMALLDATA;
  return 0;
}

haddr_t get_end(const H5FD_t* file, H5FD_mem_t /*type*/) {
  return static_cast<haddr_t>(layout_of(file).size);
}

herr_t set_end(H5FD_t* file, H5FD_mem_t /*type*/, haddr_t end) {
  layout_of(file).size = static_cast<std::int64_t>(end);
  return 0;
}

herr_t read_range(H5FD_t* file, H5FD_mem_t /*type*/, hid_t /*transfer*/, haddr_t address,
                  std::size_t size, void* buffer) {
  const Pages& pages = layout_of(file).metadata;
  std::memset(buffer, 0, size);
  for_each_page(address, size, [&](auto page, auto within, auto done, auto part) {
    if (const auto found = pages.find(page); found != pages.end()) {
      std::memcpy(static_cast<std::byte*>(buffer) + done, found->second.data() + within, part);
    }
  });
  return 0;
}

herr_t write_range(H5FD_t* file, H5FD_mem_t /*type*/, hid_t /*transfer*/, haddr_t address,
                   std::size_t size, const void* buffer) {
  try {
    for_each_page(address, size, [&](auto page, auto within, auto done, auto part) {
      std::memcpy(layout_of(file).metadata[page].data() + within,
                  static_cast<const std::byte*>(buffer) + done, part);
    });
    return 0;
  } catch (const std::bad_alloc&) {
    return -1;
  }
}

}  // namespace

Hdf5Handle register_memory_driver() {
  H5FD_class_t driver{};
#if H5_VERSION_GE(1, 13, 2)
  driver.version = H5FD_CLASS_VERSION;
  driver.value = 400;  // From the range that HDF5 leaves to private drivers.
#endif
  driver.name = "baton-layout";
  driver.maxaddr = std::numeric_limits<std::int64_t>::max();
  driver.fc_degree = H5F_CLOSE_WEAK;
  driver.fapl_size = sizeof(Layout*);
  driver.open = open_file;
  driver.close = close_file;
  driver.query = query;
  driver.get_eoa = get_end;
  driver.set_eoa = set_end;
  driver.get_eof = get_end;
  driver.read = read_range;
  driver.write = write_range;
  // Metadata and raw data each reuse only their own freed space.
  std::ranges::fill(driver.fl_map, H5FD_MEM_SUPER);
  driver.fl_map[H5FD_MEM_DRAW] = driver.fl_map[H5FD_MEM_GHEAP] = H5FD_MEM_DRAW;
  return {H5FDregister(&driver), "register a file driver"};
}

Hdf5Handle access_into(hid_t driver, Layout& layout) {
  Hdf5Handle access{H5Pcreate(H5P_FILE_ACCESS), "make access properties"};
  Layout* const target = &layout;
  checked(H5Pset_driver(access, driver, static_cast<const void*>(&target)), "use a file driver");
  return access;
}

}  // namespace baton::detail
