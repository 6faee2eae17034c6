#pragma once

#include <cstddef>
#include <cstdint>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "data/table.hpp"
#include "input_stream.hpp"
#include "random_access.hpp"

namespace baton::detail {

inline constexpr std::size_t kMostDimensions = 32;

// What all formats of arrays have in common.

/// The limit on one sample of a column, and on one chunk.
inline constexpr std::int64_t kMostBytesAtOnce = std::int64_t{1} << 30;

/// Why a column's samples cannot be read, as in "holds ...". Empty if they can.
std::string why_samples_unreadable(const Column& column);

/// Makes stored values fit to use: in this machine's byte order, and each bool 0 or 1.
void make_native(std::span<std::byte> values, ElementType type, bool is_big_endian);

/// A column, and where its first sample lies.
struct Field {
  Column column;
  std::int64_t offset = 0;
  bool is_big_endian = false;
};

/// Samples that each lie in one piece, `stride` bytes after the one before. They may overlap.
/// Reading one fetches only its own bytes. All must lie within `contents`.
TablePtr strided_table(RandomAccessPtr contents, std::int64_t size, std::int64_t stride,
                       std::vector<Field> fields);

/// An array whose first index varies fastest, so that each sample is spread over all of it. The
/// samples arrive in C order, like any others.
TablePtr fortran_table(RandomAccessPtr contents, std::int64_t size, const Field& field);

/// A part of each record of an array.
struct RecordField {
  Field field;  ///< With its offset in the record.
  /// Why it cannot be a column, as in "holds strings". Empty if it can.
  std::string why_unreadable{};
};

/// What a header says of the values that follow it.
struct ArrayHeader {
  std::int64_t size = 0;
  /// `size` times this is below 2^62.
  std::int64_t record_bytes = 0;
  std::vector<RecordField> fields;
  /// Whether the file names the fields.
  bool is_structured = false;
  /// Only with one field.
  bool is_fortran_order = false;
  /// For messages, as in "uint8[60000, 28, 28]".
  std::string type_and_shape;
};

/// A file, gzipped or not, of a header and then one array. Each call throws Error, naming the file.
class ArrayFile {
 public:
  explicit ArrayFile(const Path& path);
  /// A member of an archive, which messages call `name`. If `input` knows its size, it lies as it
  /// is at `start`.
  ArrayFile(Path archive, std::string name, std::int64_t start, std::unique_ptr<InputStream> input);

  /// The next bytes of the header.
  std::string read_header(std::int64_t count);
  /// The header of one unnamed array, whose first dimension counts the samples.
  [[nodiscard]] ArrayHeader plain_header(ElementType type, const Dimensions& shape,
                                         bool is_big_endian) const;

  /// Once the header is read: the named columns, or all. A compressed file is unpacked into memory,
  /// once, and any other is read in place.
  TablePtr table(const ArrayHeader& header, const std::vector<std::string>& columns);

  /// Where the values start in a file that is not gzipped, after a check of its length.
  [[nodiscard]] std::int64_t values_offset(const ArrayHeader& header) const;

  /// `cause` goes on from the file's name.
  [[noreturn]] void fail(std::string_view cause) const;

 private:
  [[nodiscard]] std::vector<Field> choose(const ArrayHeader& header,
                                          const std::vector<std::string>& columns) const;
  std::vector<std::byte> unpack(const ArrayHeader& header);
  std::vector<std::byte> read_values(const ArrayHeader& header);
  void check_length(const ArrayHeader& header, std::int64_t present) const;

  Path path_;
  std::string name_;
  std::int64_t start_ = 0;
  std::unique_ptr<InputStream> input_;
  std::int64_t header_bytes_ = 0;
  RandomAccessPtr contents_;
};

}  // namespace baton::detail
