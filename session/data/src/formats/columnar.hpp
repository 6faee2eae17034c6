#pragma once

#include <cstdint>
#include <map>
#include <memory>
#include <set>
#include <string>
#include <vector>

#include "core/json.hpp"
#include "data/table.hpp"
#include "formats/arrow_fields.hpp"
#include "formats/formats.hpp"

// Parquet, Arrow and JSON Lines. Each call throws Error, naming the file and the cause.
namespace baton::detail {

/// Rows that are decoded together.
struct ColumnarBlock {
  std::int64_t rows = 0;
  std::int64_t address = 0;  ///< As in ArrowBlock, or in JSON Lines where the text begins.
  std::int64_t length = 0;   ///< Of that text.
  std::int64_t bytes = 0;    ///< About what the chosen columns take once they are decoded.
};

/// What a table keeps of a file's index.
struct ColumnarFile {
  /// Where Parquet has a column, and its share of a block's bytes.
  struct Leaf {
    int number = 0;
    double share = 0;
  };

  Path path;
  FileFormat format;
  std::int64_t size;
  std::uint64_t digest;  ///< Of bytes from all over it.
  bool is_gzipped;
  std::vector<ColumnarBlock> blocks;
  std::vector<Leaf> leaves{};  ///< For each of the table's columns.
};

/// Finds a file's columns and blocks. JSON Lines has to be decoded for that.
Json index_columnar(const Path& path, FileFormat format, const std::vector<std::string>& columns);

/// The fields of several files or blocks, each in a type that holds all its values.
class FieldUnion {
 public:
  /// `origin` says where they are from, as in "at line 9".
  void add(const std::vector<ArrowField>& fields, const std::string& origin);
  /// In the order in which they first came.
  [[nodiscard]] std::vector<ArrowField> fields() const;

 private:
  struct Known {
    ArrowField field;
    std::string origin;
    std::size_t number;
  };

  std::map<std::string, Known> known_;
};

/// Gathers indexed files that follow each other into one table.
class ColumnarFiles {
 public:
  explicit ColumnarFiles(std::vector<std::string> columns) : columns_(std::move(columns)) {}

  void add(const Path& path, FileFormat format, const Json& index);
  [[nodiscard]] bool is_empty() const { return files_.empty(); }
  /// Named after the first file.
  NamedTable table() &&;

 private:
  /// The fields to read, in the order of `columns_`. Adds the unreadable ones to `absent`.
  std::vector<ArrowField> choose(std::map<std::string, std::string, std::less<>>& absent) const;

  std::vector<std::string> columns_;
  std::set<std::string> others_;  ///< The columns that were not asked for.
  std::vector<ColumnarFile> files_;
  std::vector<std::map<std::string, ColumnarFile::Leaf>> leaves_;  ///< For each file, by name.
  FieldUnion fields_;
};

/// `absent` has a sentence for each column that is left out, by name.
TablePtr columnar_table(std::vector<ColumnarFile> files, std::vector<ArrowField> fields,
                        std::vector<std::string> columns,
                        std::map<std::string, std::string, std::less<>> absent);

std::unique_ptr<ArrowFile> open_with_arrow(const Path& path, FileFormat format);

/// Call it in a `catch`. Throws that Error or lack of memory again as an Error that names the file.
[[noreturn]] void rethrow_for_file(const Path& path, FileFormat format);

}  // namespace baton::detail
