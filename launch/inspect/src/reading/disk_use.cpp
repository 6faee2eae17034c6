#include "reading/disk_use.hpp"

#include "core/address.hpp"
#include "core/bucket/objects.hpp"
#include "core/files.hpp"
#include "core/quantities.hpp"

namespace baton::inspect {

std::int64_t DiskUse::add(const detail::Path& path) {
  if (!detail::is_address(path)) return add(path, detail::file_system().status(path));
  std::int64_t bytes = 0;
  for (const detail::bucket::Object& object : detail::bucket::list_all(path)) bytes += object.size;
  return bytes;
}

std::int64_t DiskUse::add(const detail::Path& path, const detail::FileStatus& status) {
  if (status.type != detail::FileType::directory)
    return status.has_other_names && !shared_.insert(status.identity).second ? 0 : status.size;
  std::int64_t bytes = 0;
  for (const std::string& name : detail::list_if_present(path)) {
    const detail::FileStatus inner = detail::file_system().status(path / name);
    if (!inner.is_symlink) bytes += add(path / name, inner);
  }
  return bytes;
}

std::optional<std::int64_t> size_of_folder(const detail::Path& folder) {
  try {
    return DiskUse{}.add(folder);
  } catch (const detail::IoError&) {
    return std::nullopt;
  }
}

Cell size_cell(const detail::Path& folder) {
  const auto bytes = size_of_folder(folder);
  return number_cell(bytes ? detail::format_size(*bytes) : "-");
}

}  // namespace baton::inspect
