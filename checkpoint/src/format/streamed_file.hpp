#pragma once

#include <cstddef>
#include <cstdint>
#include <functional>
#include <span>
#include <vector>

#include "checkpoint/format/description.hpp"
#include "core/file_system.hpp"

namespace baton::detail {

/// Fills `into` with whole elements of the entry that has that number, from the element `first` on.
using ReadElements =
    std::function<void(std::size_t entry, std::int64_t first, std::span<std::byte> into)>;

/// Gets the numbers of the entries that will be read, in that order, before the first is.
using TakeOrder = std::function<void(std::vector<std::size_t>)>;

/// Writes a state.h5 that needs no other file, and holds only one block of it in memory. Each of
/// `entries` is a whole entry, and they are in the order of an index. It reads one to its end
/// before it begins another. It calls HDF5, and leaves the file to be synced.
void write_streamed_file(File& file, const Summary& summary, std::vector<Piece> entries,
                         const ReadElements& read, const TakeOrder& take_order = {});

}  // namespace baton::detail
