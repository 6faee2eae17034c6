#pragma once

#include <map>
#include <string>
#include <vector>

#include "checkpoint/format/body_writer.hpp"
#include "checkpoint/format/description.hpp"
#include "checkpoint/format/layout.hpp"

namespace baton::detail {

/// A piece with its bytes, which someone else owns.
struct Payload {
  Piece piece{};
  ByteView bytes{};
};

/// What the writer of a file tells rank 0 once the file is durable. It is all that the index needs,
/// so rank 0 never has to look for a file or read one.
struct Receipt {
  FileRecord file{};                    ///< Its name, size and checksums.
  std::vector<std::int64_t> offsets{};  ///< Of its pieces in the body, after `join_adjacent`.
  /// In each payload of a rank's file. This stays with the writer.
  std::vector<std::int64_t> non_finite{};
};

/// What goes into state.h5 or a rank's file.
struct FileContents {
  std::string name{};
  Summary summary{};
  std::vector<Payload> payloads{};
  /// Pieces in ranks' files, which state.h5 presents as virtual datasets. Those of one file are
  /// in the order of its payloads.
  std::vector<Piece> elsewhere{};
  /// By the rank that supplied such a piece, the rank whose file has it, where that is another.
  std::map<int, int> written_by{};
  /// For state.h5: the checkpoint's other files, and the folders that they are in.
  std::vector<Receipt> receipts{};
  std::vector<std::string> folders{};

  [[nodiscard]] std::string file_of(const Piece& piece) const;
};

/// The dataset that holds the whole of a piece's entry.
DatasetSpec dataset_for(const Piece& piece);

/// Writes one kind of file again and again. HDF5 is called only when its layout has changed.
/// For one thread at a time.
class StateFileWriter {
 public:
  /// Does the part of `write` that may call HDF5, for when that must happen on another thread.
  void prepare(const FileContents& contents);

  /// Writes a new, empty file, and leaves it to be synced. After a failure it can write another.
  Receipt write(File& file, const FileContents& contents);

 private:
  void use_layout_for(const std::vector<DatasetSpec>& datasets);

  std::vector<DatasetSpec> datasets_;
  Layout layout_;
  BodyWriter body_writer_;
};

/// Makes one piece of each run of pieces that go on where the last ended, under its first's rank.
void join_adjacent(std::vector<Piece>& pieces);

}  // namespace baton::detail
