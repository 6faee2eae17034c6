#include <baton/error.hpp>

#include <fmt/core.h>

#include <algorithm>
#include <array>
#include <mutex>
#include <optional>
#include <span>

#include "block_cache.hpp"
#include "core/checksum.hpp"
#include "core/files.hpp"
#include "formats/arrow_column.hpp"
#include "formats/columnar.hpp"
#include "formats/json_lines.hpp"
#include "input_stream.hpp"
#include "random_access.hpp"

namespace baton::detail {
namespace {

struct OpenArrowFile {
  std::mutex mutex;
  std::unique_ptr<ArrowFile> file;
};

LruCache<OpenArrowFile>& open_arrow_files() {
  // Never destroyed, since a table may last until the process ends.
  static auto* const files = new LruCache<OpenArrowFile>{descriptor_budget(256)};
  return *files;
}

/// A block, or of Parquet one column of a block.
class DecodedBlock {
 public:
  [[nodiscard]] ArrowBatch& batch() { return batch_; }

  /// It lasts as long as this does.
  const ArrowColumn& column(const ArrowField& field, bool is_only_field) const {
    const std::scoped_lock lock{mutex_};
    return columns_.try_emplace(&field, batch_, field, is_only_field).first->second;
  }

 private:
  ArrowBatch batch_;
  mutable std::mutex mutex_;
  mutable std::map<const ArrowField*, ArrowColumn> columns_;
};

std::vector<Column> columns_in(const std::vector<ArrowField>& fields) {
  std::vector<Column> columns;
  columns.reserve(fields.size());
  for (const ArrowField& field : fields) columns.push_back(field.column);
  return columns;
}

std::int64_t rows_in(const std::vector<ColumnarFile>& files) {
  std::int64_t rows = 0;
  for (const ColumnarFile& file : files) {
    for (const ColumnarBlock& block : file.blocks) rows += block.rows;
  }
  return rows;
}

std::int64_t text_size(const ColumnarFile& file) {
  return file.blocks.back().address + file.blocks.back().length;
}

class ColumnarTable final : public Table {
 public:
  ColumnarTable(std::vector<ColumnarFile> files, std::vector<ArrowField> fields,
                std::vector<std::string> asked,
                std::map<std::string, std::string, std::less<>> absent)
      : Table(rows_in(files), columns_in(fields)),
        files_(std::move(files)),
        fields_(std::move(fields)),
        asked_(std::move(asked)),
        absent_(std::move(absent)),
        open_(open_arrow_files()),
        unpacked_(block_cache()),
        decoded_(block_cache()) {
    for (ColumnarFile& file : files_) {
      file.path =
          std::filesystem::absolute(file.path);  // The program may change its working folder.
      for (const ColumnarBlock& block : file.blocks) {
        ends_.push_back((ends_.empty() ? 0 : ends_.back()) + block.rows);
        places_.push_back({&file, &block});
      }
    }
  }

  [[nodiscard]] Values read(std::size_t column, Rows rows) const override {
    Values values{columns()[column]};
    while (!rows.empty()) rows = rows.subspan(read_some(column, rows, values));
    return values;
  }

  [[nodiscard]] Blocks blocks() const override {
    Blocks all;
    std::int64_t bytes = 0;
    for (std::size_t number = 0; number < places_.size(); ++number) {
      const auto [file, block] = places_[number];
      bytes += block->bytes + (kBlockEntryBytes * std::ssize(fields_));
      // Gzipped text can only be unpacked from its start.
      if (file->is_gzipped && block != &file->blocks.back()) continue;
      if (file->is_gzipped) bytes += text_size(*file);
      all.ends.push_back(ends_[number]);
      all.bytes += bytes;
      all.largest = std::max(all.largest, std::exchange(bytes, 0));
    }
    return all;
  }

  [[nodiscard]] std::optional<std::uint64_t> digest(std::size_t /*column*/) const override {
    Checksummer sum;
    for (const ColumnarFile& file : files_) sum.add(std::as_bytes(std::span{&file.digest, 1}));
    return sum.finish();
  }

  [[nodiscard]] bool reads_storage() const override { return true; }
  [[nodiscard]] std::string why_absent(std::string_view column) const override {
    const auto found = absent_.find(column);
    return found == absent_.end() ? "" : found->second;
  }

 private:
  static constexpr std::int64_t kMostHeld = std::int64_t{2} << 30;

  struct Place {
    const ColumnarFile* file;
    const ColumnarBlock* block;
  };

  struct Held {
    std::size_t number = 0;
    const ArrowColumn* column = nullptr;
  };

  struct Found {
    Held block;
    std::int64_t row;        ///< In that block.
    const std::byte* plain;  ///< Its bytes, if they need no converting.
  };

  /// Adds as many rows as it can hold the blocks of, and returns their number. It finds them all
  /// before it copies any, so that the waits for memory overlap.
  std::size_t read_some(std::size_t column, Rows rows, Values& values) const {
    std::vector<std::shared_ptr<const DecodedBlock>> blocks;
    std::array<Held, 256> recent{};  // By a block's number, modulo their count.
    std::vector<Found> found;
    found.reserve(rows.size());
    const std::size_t before = values.bytes.size();
    std::size_t number = 0;
    try {
      for (std::int64_t bytes = 0; found.size() < rows.size() && bytes < kMostHeld;) {
        number = block_of(rows[found.size()]);
        Held& held = recent[number % recent.size()];
        if (held.column == nullptr || held.number != number) {
          blocks.push_back(fetch(number, column));
          held = {number, &blocks.back()->column(fields_[column], places_[number].file->format ==
                                                                      FileFormat::parquet)};
          bytes += places_[number].block->bytes;
        }
        const std::int64_t row = rows[found.size()] - (number == 0 ? 0 : ends_[number - 1]);
        const std::byte* plain = held.column->plain_rows();
        if (plain != nullptr) plain += static_cast<std::size_t>(row) * values.item_bytes;
        found.push_back({held, row, plain});
      }
      if (std::ranges::all_of(found, &Found::plain)) {
        copy_plain(found, values);
        return found.size();
      }
      for (std::size_t done = 0; done < found.size(); ++done) {
        number = found[done].block.number;
        found[done].block.column->copy_row(found[done].row, values);
        // Growing by doubling would copy most bytes twice.
        if (done == 15)
          values.bytes.reserve(values.bytes.size() +
                               ((values.bytes.size() - before) * rows.size() / 14));
      }
    } catch (...) {
      rethrow_for_file(places_[number].file->path, places_[number].file->format);
    }
    return found.size();
  }

  static void copy_plain(std::span<const Found> found, Values& values) {
    const auto copy = [&](auto size) {
      values.bytes.resize(values.bytes.size() + (found.size() * size));
      std::byte* into = std::span{values.bytes}.last(found.size() * size).data();
      for (const Found& one : found) into = std::copy_n(one.plain, std::size_t{size}, into);
    };
    // A size that the compiler knows takes no call.
    if (values.item_bytes == 8) {
      copy(std::integral_constant<std::size_t, 8>{});
    } else if (values.item_bytes == 4) {
      copy(std::integral_constant<std::size_t, 4>{});
    } else {
      copy(values.item_bytes);
    }
  }

  [[nodiscard]] std::size_t block_of(std::int64_t row) const {
    // Most files have blocks of one size.
    const auto guess = std::min(static_cast<std::size_t>(row / ends_.front()), ends_.size() - 1);
    if (row < ends_[guess] && (guess == 0 || ends_[guess - 1] <= row)) return guess;
    return static_cast<std::size_t>(std::ranges::upper_bound(ends_, row) - ends_.begin());
  }

  [[nodiscard]] std::shared_ptr<const DecodedBlock> fetch(std::size_t number,
                                                          std::size_t column) const {
    const Place place = places_[number];
    const bool is_by_column = place.file->format == FileFormat::parquet;
    const ColumnarFile::Leaf leaf =
        is_by_column ? place.file->leaves[column] : ColumnarFile::Leaf{0, 1};
    const auto key =
        static_cast<std::int64_t>((number * fields_.size()) + (is_by_column ? column : 0));
    const auto cost =
        static_cast<std::int64_t>(leaf.share * static_cast<double>(place.block->bytes));
    return std::static_pointer_cast<const DecodedBlock>(
        decoded_.get(key, cost + kBlockEntryBytes, [&] {
          auto decoded = std::make_shared<DecodedBlock>();
          decode(place, leaf.number, decoded->batch());
          return decoded;
        }));
  }

  void decode(Place place, int leaf, ArrowBatch& into) const {
    const ColumnarFile& file = *place.file;
    if (file_system().status(file.path).size != file.size) fail_changed();
    if (file.format == FileFormat::json_lines) {
      parse_json_lines(text_of(place), asked_, into);
    } else {
      const auto open =
          open_.get(&file - files_.data(), 1, [] { return std::make_shared<OpenArrowFile>(); });
      const std::scoped_lock lock{open->mutex};
      if (!open->file) open->file = open_with_arrow(file.path, file.format);
      open->file->read(place.block->address, leaf, into);
    }
    if (into.array.length != place.block->rows) fail_changed();
  }

  [[nodiscard]] std::string text_of(Place place) const {
    const ColumnarFile& file = *place.file;
    if (!file.is_gzipped)
      return read_text(*file_system().open(file.path, OpenMode::read), place.block->address,
                       place.block->length);
    const auto whole = std::static_pointer_cast<const std::string>(
        unpacked_.get(&file - files_.data(), text_size(file), [&] {
          auto text =
              std::make_shared<std::string>(static_cast<std::size_t>(text_size(file)), '\0');
          if (open_stream(file.path)->read(std::as_writable_bytes(std::span{*text})) !=
              text_size(file))
            fail_changed();
          return text;
        }));
    return whole->substr(static_cast<std::size_t>(place.block->address),
                         static_cast<std::size_t>(place.block->length));
  }

  [[noreturn]] static void fail_changed() {
    throw Error(
        "the contents have changed while in use. Put it back as it was, and leave data files alone "
        "during a run");
  }

  std::vector<ColumnarFile> files_;
  std::vector<ArrowField> fields_;
  std::vector<std::string> asked_;
  std::map<std::string, std::string, std::less<>> absent_;
  std::vector<std::int64_t> ends_;  ///< Of each block's rows,
  std::vector<Place> places_;       ///< and where it is.
  LruCache<OpenArrowFile>::Partition open_;
  BlockCache::Partition unpacked_;
  BlockCache::Partition decoded_;
};

}  // namespace

TablePtr columnar_table(std::vector<ColumnarFile> files, std::vector<ArrowField> fields,
                        std::vector<std::string> columns,
                        std::map<std::string, std::string, std::less<>> absent) {
  return std::make_shared<ColumnarTable>(std::move(files), std::move(fields), std::move(columns),
                                         std::move(absent));
}

}  // namespace baton::detail
