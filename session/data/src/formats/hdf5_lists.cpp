#include <fmt/core.h>

#include <algorithm>

#include "core/files.hpp"
#include "core/text.hpp"
#include "formats/array_file.hpp"
#include "formats/derived_table.hpp"
#include "formats/hdf5_reader.hpp"

// Columns of strings, and of rows that vary in length.
namespace baton::detail {
namespace {

constexpr std::string_view kReadLists = "read it";

/// `where` is as in `in "a.h5", "x"`.
void add_text(Values& values, std::string_view text, const std::string& where, std::int64_t row) {
  if (!is_utf8(text)) {
    throw Error(
        fmt::format("{} has a string in row {} that is not UTF-8. Save text in UTF-8, and other "
                    "bytes as uint8.",
                    where, row));
  }
  values.add_string(text);
}

std::string place_of(const Hdf5Array& array) {
  return fmt::format("in {}, {}", quote(array.entry.string()), quote(array.name));
}

class PaddedTextTable final : public DerivedTable {
 public:
  PaddedTextTable(const Hdf5Array& array, const TablePtr& bytes)
      : DerivedTable(bytes, bytes->size(),
                     {kOnlyColumn, ElementType::uint8, {}, Column::Kind::text}),
        where_(place_of(array)),
        padding_(H5Tget_strpad(array.field_type)) {}

  [[nodiscard]] Values read(std::size_t column, Rows rows) const override {
    const Values padded = source().read(column, rows);
    Values values{columns()[column]};
    for (std::size_t index = 0; index < rows.size(); ++index) {
      auto text = text_of(padded.bytes).substr(index * padded.item_bytes, padded.item_bytes);
      if (padding_ == H5T_STR_NULLTERM) text = text.substr(0, text.find('\0'));
      text = text.substr(0, text.find_last_not_of(padding_ == H5T_STR_SPACEPAD ? ' ' : '\0') + 1);
      add_text(values, text, where_, rows[index]);
    }
    return values;
  }

 private:
  std::string where_;
  H5T_str_t padding_;
};

/// Rows as the library hands them over, each in memory of its own.
template <typename Row>
struct HeapRows {
  HeapRows(const Hdf5Reader& reader, Rows rows)
      : all(rows.size()), type(reader.type()), space(space_for(rows.size())) {}
  HeapRows(const HeapRows&) = delete;
  HeapRows& operator=(const HeapRows&) = delete;
  ~HeapRows() {
#if H5_VERSION_GE(1, 12, 0)
    H5Treclaim(type, space, H5P_DEFAULT, static_cast<void*>(all.data()));
#else
    H5Dvlen_reclaim(type, space, H5P_DEFAULT, static_cast<void*>(all.data()));
#endif
  }

  static Hdf5Handle space_for(hsize_t count) {
    return {H5Screate_simple(1, &count, nullptr), kReadLists};
  }

  std::vector<Row> all;
  hid_t type;
  Hdf5Handle space;
};

/// The values lie unfiltered in the file's heap, and a chunk has only 16 bytes for each row.
class HeapTable final : public Table {
 public:
  explicit HeapTable(const Hdf5Array& array)
      : Table(array.size, {array.column}),
        reader_(array, filters_of(array.creation).empty() ? 0 : kChunkCacheBytes),
        where_(place_of(array)),
        is_big_endian_(array.is_big_endian) {}

  [[nodiscard]] Values read(std::size_t column, Rows rows) const override {
    Values values{columns()[column]};
    if (columns()[column].is_string()) {
      read_rows<char*>(rows, [&](const char* text, std::int64_t row) {
        if (text == nullptr) values.levels.back().add_null();
        if (text != nullptr) add_text(values, text, where_, row);
      });
      return values;
    }
    read_rows<hvl_t>(rows, [&](const hvl_t& list, std::int64_t /*row*/) {
      const auto* const items = static_cast<const std::byte*>(list.p);
      values.bytes.insert(values.bytes.end(), items, items + (list.len * values.item_bytes));
      values.levels.back().add(static_cast<std::int64_t>(list.len));
    });
    make_native(values.bytes, columns()[column].type, is_big_endian_);
    return values;
  }

  [[nodiscard]] bool reads_from_any_thread() const override { return reader_.is_thread_safe(); }
  [[nodiscard]] bool reads_storage() const override { return true; }

 private:
  static constexpr std::size_t kChunkCacheBytes = std::size_t{16} << 20U;

  template <typename Row, typename Take>
  void read_rows(Rows rows, const Take& take) const {
    const Coordinates points{rows.begin(), rows.end()};
    for (const hsize_t point : points) reader_.check_written({point}, 1);
    HeapRows<Row> found{reader_, rows};
    reader_.read(rows.front(), [&](hid_t dataset) {
      const Hdf5Handle from{H5Dget_space(dataset), kReadLists};
      checked(H5Sselect_elements(from, H5S_SELECT_SET, points.size(), points.data()), kReadLists);
      checked(H5Dread(dataset, found.type, found.space, from, H5P_DEFAULT,
                      static_cast<void*>(found.all.data())),
              kReadLists);
    });
    for (std::size_t index = 0; index < rows.size(); ++index) take(found.all[index], rows[index]);
  }

  Hdf5Reader reader_;
  std::string where_;
  bool is_big_endian_;
};

}  // namespace

TablePtr hdf5_padded_text_table(const Hdf5Array& array, const TablePtr& bytes) {
  return std::make_shared<PaddedTextTable>(array, bytes);
}

TablePtr hdf5_heap_table(const Hdf5Array& array) { return std::make_shared<HeapTable>(array); }

}  // namespace baton::detail
