#pragma once

// What Baton asks of Apache Arrow. Python answers with pyarrow, and C++ with a plug-in, so neither
// process ever has two copies of Arrow. Results cross by Arrow's C data interface.

#include <cstdint>
#include <memory>
#include <string>
#include <string_view>
#include <vector>

// The interface's specification fixes these two layouts, and the guard's name.
#ifndef ARROW_C_DATA_INTERFACE
#define ARROW_C_DATA_INTERFACE

struct ArrowSchema {
  const char* format;
  const char* name;
  const char* metadata;
  std::int64_t flags;
  std::int64_t n_children;
  ArrowSchema** children;
  ArrowSchema* dictionary;
  void (*release)(ArrowSchema*);
  void* private_data;
};

struct ArrowArray {
  std::int64_t length;
  std::int64_t null_count;
  std::int64_t offset;
  std::int64_t n_buffers;
  std::int64_t n_children;
  const void** buffers;
  ArrowArray** children;
  ArrowArray* dictionary;
  void (*release)(ArrowArray*);
  void* private_data;
};

#endif

namespace baton::detail {

/// A record batch, or only its schema. It owns both, and any thread may read or destroy it.
struct ArrowBatch {
  ArrowBatch() = default;
  ArrowBatch(const ArrowBatch&) = delete;
  ArrowBatch& operator=(const ArrowBatch&) = delete;
  ~ArrowBatch() {
    if (array.release != nullptr) array.release(&array);
    if (schema.release != nullptr) schema.release(&schema);
  }

  ArrowSchema schema{};
  ArrowArray array{};
};

/// A Parquet row group, or a record batch of an Arrow file.
struct ArrowBlock {
  std::int64_t rows = 0;
  std::int64_t address = 0;  ///< For `ArrowFile::read`.
  /// Uncompressed: of each of Parquet's leaf columns, or of a whole record batch.
  std::vector<std::int64_t> bytes{};
  std::vector<std::int64_t> values{};  ///< In each leaf column.
};

/// For one thread at a time. Each call throws Error with Arrow's own words, or std::bad_alloc.
class ArrowFile {
 public:
  virtual ~ArrowFile() = default;

  virtual void read_schema(ArrowBatch& into) = 0;
  virtual std::vector<ArrowBlock> list_blocks() = 0;
  /// Of Parquet only one leaf column, within what it is nested in. Strings that the file has in a
  /// dictionary stay in one, so that the result takes about what `ArrowBlock` says.
  virtual void read(std::int64_t address, int leaf, ArrowBatch& into) = 0;
};

/// Thread-safe. Each call throws as those of ArrowFile do.
class ArrowLibrary {
 public:
  enum class Container : std::uint8_t { parquet, file, stream };

  virtual ~ArrowLibrary() = default;

  virtual std::unique_ptr<ArrowFile> open(const std::string& path, Container container) = 0;
  /// A row for each object. Strings stay strings, even if they look like dates.
  virtual void parse_json(std::string_view text, ArrowBatch& into) = 0;
};

/// `load` is called whenever Arrow is needed. It throws Error, saying what to install, if there is
/// none. The default loads the plug-in.
void set_arrow_loader(ArrowLibrary& (*load)());
ArrowLibrary& arrow_library();

}  // namespace baton::detail
