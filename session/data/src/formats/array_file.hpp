#pragma once

#include <string>
#include <string_view>
#include <vector>

#include "formats/strided_table.hpp"
#include "input_stream.hpp"

namespace baton::detail {

inline constexpr std::size_t kMostDimensions = 32;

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
  /// Only with one field.
  bool is_fortran_order = false;
  /// For messages, as in "uint8[60000, 28, 28]".
  std::string type_and_shape;
};

/// A file, gzipped or not, of a header and then one array. Each call throws Error, naming the file.
class ArrayFile {
 public:
  explicit ArrayFile(const Path& path);

  /// The next bytes of the header.
  std::string read_header(std::int64_t count);
  /// The header of one unnamed array, whose first dimension counts the samples.
  [[nodiscard]] ArrayHeader plain_header(ElementType type, const Dimensions& shape,
                                         bool is_big_endian) const;

  /// Once the header is read: the named columns, or all. A gzipped file is unpacked into memory,
  /// and any other is read in place.
  TablePtr table(const ArrayHeader& header, const std::vector<std::string>& columns);

  /// Where the values start in a file that is not gzipped, after a check of its length.
  [[nodiscard]] std::int64_t values_offset(const ArrayHeader& header) const;

  /// `cause` goes on from the file's name.
  [[noreturn]] void fail(std::string_view cause) const;

 private:
  [[nodiscard]] std::vector<Field> choose(const ArrayHeader& header,
                                          const std::vector<std::string>& columns) const;
  std::vector<std::byte> unpack(const ArrayHeader& header);
  void check_length(const ArrayHeader& header, std::int64_t present) const;

  Path path_;
  std::unique_ptr<InputStream> input_;
  std::int64_t header_bytes_ = 0;
};

}  // namespace baton::detail
