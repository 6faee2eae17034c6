#pragma once

#include <cstddef>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "checkpoint/storage/stored_checkpoint.hpp"

// A checkpoint's entries as whole values, for those who read it with no State. For any thread.
namespace baton::detail {

/// An entry, or one rank's value of it. It points into the checkpoint's index.
struct StoredValue {
  std::string_view name{};
  int rank = -1;  ///< Unless it stands for all ranks.
  std::span<const Piece> pieces{};

  /// All of it as one piece.
  [[nodiscard]] Piece whole() const;
};

/// Those of the entry `prefix` and the entries under it, in the index's order. There is one for
/// each rank if the entry is per-rank, or if its holders differ by more than rounding.
/// Throws Damage, or a Refusal that begins "cannot `verb`" if there is no such entry or if the
/// holders of a shard differ.
std::vector<StoredValue> values_under(const StoredCheckpoint& checkpoint, std::string prefix,
                                      std::string_view verb);

/// The prefixes that exist one part below the longest start of `prefix` that does.
std::vector<std::string> prefixes_near(const Index& index, std::string prefix);

/// The piece that all of this one's entry would be.
Piece whole_entry(Piece piece);

}  // namespace baton::detail
