#pragma once

#include <functional>
#include <string>
#include <string_view>

#include "core/file_system.hpp"

// Compound operations over `file_system()`. Any thread may call them, but one path has one writer
// at a time. Each throws IoError on failure, and undoes nothing that it has done by then.
namespace baton::detail {

inline ByteView bytes_of(std::string_view text) { return std::as_bytes(std::span{text}); }
inline std::string_view text_of(ByteView bytes) {
  return {reinterpret_cast<const char*>(bytes.data()), bytes.size()};
}

bool path_exists(const Path& path);
void write_at(File& file, std::int64_t offset, ByteView bytes);
/// Up to `size` bytes from `offset`.
std::string read_text(File& file, std::int64_t offset, std::int64_t size);
/// Fails with EFBIG, before it reads anything, if the file is larger than `limit`.
std::string read_file(const Path& path, std::int64_t limit);
/// Passes a file to `consume` in pieces of `piece_size`, of which only the last may be shorter.
void read_in_pieces(const Path& path, std::int64_t piece_size,
                    const std::function<void(ByteView)>& consume);

/// Durable, and atomic: a crash leaves the whole old or the whole new contents. It may also leave
/// the temporary `.<name>.new`, which the next call replaces.
void replace_file(const Path& path, const std::function<void(File&)>& write);
void replace_file(const Path& path, std::string_view contents);

/// Creates the folder and its missing parents, durably.
void make_directories(const Path& path);
/// The names in a folder; none if there is no such folder.
std::vector<std::string> list_if_present(const Path& directory);
/// Removes a folder and all in it. Follows no symbolic link.
void remove_tree(const Path& path);
/// `path`, or if that is taken, the first of `path.2`, `path.3`, ... that is free.
Path unused_name(const Path& path);

}  // namespace baton::detail
