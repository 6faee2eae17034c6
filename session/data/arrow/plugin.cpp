// Apache Arrow's C++ library behind Baton's interface. python/baton/_arrow.py does the same with
// pyarrow, and the same tests run on both.

#include <baton/error.hpp>

#include <arrow/api.h>
#include <arrow/c/bridge.h>
#include <arrow/io/api.h>
#include <arrow/ipc/reader.h>
#include <arrow/json/api.h>
#include <arrow/util/byte_size.h>
#include <parquet/arrow/reader.h>
#include <parquet/metadata.h>

#include <algorithm>
#include <map>
#include <new>

#include "data/arrow_library.hpp"

namespace baton::detail {
namespace {

void check(const arrow::Status& status) {
  if (status.IsOutOfMemory()) throw std::bad_alloc{};
  if (!status.ok()) throw Error(status.message().substr(0, status.message().find('\n')));
}

template <typename T>
T checked(arrow::Result<T> result) {
  check(result.status());
  return std::move(result).ValueUnsafe();
}

void hand_over(const arrow::RecordBatch& batch, ArrowBatch& into) {
  check(arrow::ExportRecordBatch(batch, &into.array, &into.schema));
}

void hand_over(const arrow::Table& table, ArrowBatch& into) {
  hand_over(*checked(table.CombineChunksToBatch()), into);
}

class ParquetFile final : public ArrowFile {
 public:
  explicit ParquetFile(const std::string& path)
      : source_(checked(arrow::io::ReadableFile::Open(path))),
        plain_(make_reader(nullptr)),
        metadata_(plain_->parquet_reader()->metadata()) {}

  void read_schema(ArrowBatch& into) override {
    std::shared_ptr<arrow::Schema> schema;
    check(plain_->GetSchema(&schema));
    check(arrow::ExportSchema(*schema, &into.schema));
  }

  std::vector<ArrowBlock> list_blocks() override {
    std::vector<ArrowBlock> blocks;
    for (int number = 0; number < metadata_->num_row_groups(); ++number) {
      blocks.push_back({metadata_->RowGroup(number)->num_rows(), number});
      for (int leaf = 0; leaf < metadata_->num_columns(); ++leaf) {
        const auto chunk = chunk_of(number, leaf);
        blocks.back().bytes.push_back(unpacked_size(number, leaf, *chunk));
        blocks.back().values.push_back(chunk->num_values());
      }
    }
    return blocks;
  }

  void read(std::int64_t address, int leaf, ArrowBatch& into) override {
    const auto chunk = chunk_of(static_cast<int>(address), leaf);
    const std::int64_t dictionary = chunk->data_page_offset() - chunk->dictionary_page_offset();
    const bool has_only_indices =
        chunk->type() == parquet::Type::BYTE_ARRAY && chunk->has_dictionary_page() &&
        chunk->total_compressed_size() - dictionary <= (4 * chunk->num_values()) + 65536;
    if (has_only_indices && !with_dictionaries_) with_dictionaries_ = make_reader(metadata_);
    auto& reader = has_only_indices ? with_dictionaries_ : plain_;
    hand_over(*checked(reader->ReadRowGroup(static_cast<int>(address), {leaf})), into);
  }

 private:
  /// Strings that are stored by how they differ from the last are measured, once.
  std::int64_t unpacked_size(int group, int leaf, const parquet::ColumnChunkMetaData& chunk) {
    const std::int64_t stored = chunk.total_uncompressed_size();
    if (std::ranges::count(chunk.encodings(), parquet::Encoding::DELTA_BYTE_ARRAY) == 0 ||
        stored == 0)
      return stored;
    double& growth = growth_[leaf];
    if (growth == 0) {
      const std::int64_t decoded =
          arrow::util::TotalBufferSize(*checked(plain_->ReadRowGroup(group, {leaf})));
      growth = std::max(static_cast<double>(decoded) / static_cast<double>(stored), 1.0);
    }
    return static_cast<std::int64_t>(static_cast<double>(stored) * growth);
  }

  [[nodiscard]] std::unique_ptr<parquet::ColumnChunkMetaData> chunk_of(int group, int leaf) const {
    try {
      return metadata_->RowGroup(group)->ColumnChunk(leaf);
    } catch (const parquet::ParquetException& error) {
      throw Error(error.what());
    }
  }

  /// With the file's metadata, one that keeps dictionaries.
  [[nodiscard]] std::unique_ptr<parquet::arrow::FileReader> make_reader(
      const std::shared_ptr<parquet::FileMetaData>& metadata) const {
    parquet::ReaderProperties reading;
    reading.set_page_checksum_verification(true);
    parquet::ArrowReaderProperties decoding;
    decoding.set_pre_buffer(false);
    for (int leaf = 0; metadata && leaf < metadata->num_columns(); ++leaf)
      decoding.set_read_dictionary(leaf, true);
    parquet::arrow::FileReaderBuilder builder;
    check(builder.Open(source_, reading, metadata));
    return checked(builder.properties(decoding)->Build());
  }

  std::shared_ptr<arrow::io::RandomAccessFile> source_;
  std::unique_ptr<parquet::arrow::FileReader> plain_;
  std::shared_ptr<parquet::FileMetaData> metadata_;
  std::unique_ptr<parquet::arrow::FileReader> with_dictionaries_;
  std::map<int, double> growth_;  ///< By leaf.
};

class IpcFile final : public ArrowFile {
 public:
  IpcFile(std::string path, bool is_stream, bool is_mapped = false) : path_(std::move(path)) {
    if (is_mapped) {
      source_ = checked(arrow::io::MemoryMappedFile::Open(path_, arrow::io::FileMode::READ));
    } else {
      source_ = checked(arrow::io::ReadableFile::Open(path_));
    }
    auto options = arrow::ipc::IpcReadOptions::Defaults();
    options.use_threads = false;
    if (is_stream) {
      stream_ = checked(arrow::ipc::RecordBatchStreamReader::Open(source_, options));
    } else {
      file_ = checked(arrow::ipc::RecordBatchFileReader::Open(source_, options));
    }
  }

  void read_schema(ArrowBatch& into) override {
    check(arrow::ExportSchema(*(stream_ ? stream_->schema() : file_->schema()), &into.schema));
  }

  /// Where the file is mapped, a batch's values are read only if they are compressed.
  std::vector<ArrowBlock> list_blocks() override {
    return IpcFile{path_, stream_ != nullptr, true}.walk();
  }

  void read(std::int64_t address, int /*leaf*/, ArrowBatch& into) override {
    // A stream's dictionaries come with its first batch, whose address is 0.
    if (stream_ && address == 0) *this = IpcFile{path_, true};
    if (stream_ && address > 0 && stream_->stats().num_record_batches == 0)
      checked(stream_->Next());
    if (stream_ && address > 0) check(source_->Seek(address));
    const auto batch =
        checked(stream_ ? stream_->Next() : file_->ReadRecordBatch(static_cast<int>(address)));
    if (!batch) throw Error("a record batch is missing");
    check(batch->ValidateFull());
    hand_over(*batch, into);
  }

 private:
  std::vector<ArrowBlock> walk() {
    std::vector<ArrowBlock> blocks;
    for (int number = 0; stream_ || number < file_->num_record_batches(); ++number) {
      const std::int64_t address = stream_ && number > 0 ? checked(source_->Tell()) : number;
      const auto batch = checked(stream_ ? stream_->Next() : file_->ReadRecordBatch(number));
      if (!batch) break;
      blocks.push_back({batch->num_rows(), address, {arrow::util::TotalBufferSize(*batch)}});
    }
    if (stream_ &&
        stream_->stats().num_dictionary_deltas + stream_->stats().num_replaced_dictionaries > 0)
      throw Error("its dictionaries change from batch to batch. Save it as Parquet");
    if (stream_ && checked(source_->Tell()) != checked(source_->GetSize()))
      throw Error("more follows the end of its stream. Keep each stream in a file of its own");
    return blocks;
  }

  std::string path_;
  std::shared_ptr<arrow::io::RandomAccessFile> source_;
  std::shared_ptr<arrow::ipc::RecordBatchStreamReader> stream_;
  std::shared_ptr<arrow::ipc::RecordBatchFileReader> file_;
};

std::shared_ptr<arrow::DataType> without_dates(const std::shared_ptr<arrow::DataType>& type) {
  if (type->id() == arrow::Type::TIMESTAMP) return arrow::utf8();
  arrow::FieldVector fields;
  for (const auto& field : type->fields())
    fields.push_back(field->WithType(without_dates(field->type())));
  if (type->id() == arrow::Type::LIST) return arrow::list(fields.front());
  return type->id() == arrow::Type::STRUCT ? arrow::struct_(fields) : type;
}

class Library final : public ArrowLibrary {
 public:
  std::unique_ptr<ArrowFile> open(const std::string& path, Container container) override {
    if (container == Container::parquet) return std::make_unique<ParquetFile>(path);
    return std::make_unique<IpcFile>(path, container == Container::stream);
  }

  void parse_json(std::string_view text, ArrowBatch& into) override {
    auto options = arrow::json::ParseOptions::Defaults();
    const auto parse = [&] {
      const auto source =
          std::make_shared<arrow::io::BufferReader>(std::make_shared<arrow::Buffer>(text));
      const arrow::json::ReadOptions whole{.use_threads = false,
                                           .block_size = static_cast<int>(text.size())};
      return checked(checked(arrow::json::TableReader::Make(arrow::default_memory_pool(), source,
                                                            whole, options))
                         ->Read());
    };
    auto table = parse();
    const auto inferred = arrow::struct_(table->schema()->fields());
    // Before Arrow 27, a list that begins with a null loses it while its type is being inferred.
    if (const auto wanted = without_dates(inferred);
        !wanted->Equals(inferred) || !table->Validate().ok()) {
      options.explicit_schema = arrow::schema(wanted->fields());
      table = parse();
    }
    hand_over(*table, into);
  }
};

}  // namespace
}  // namespace baton::detail

extern "C" baton::detail::ArrowLibrary* baton_arrow_library() {
  static baton::detail::Library library;
  return &library;
}
