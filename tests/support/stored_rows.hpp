#pragma once

#include <cstring>
#include <functional>
#include <memory>
#include <utility>

#include "data_files.hpp"

namespace baton::testing {

/// A table that claims to be in files, and lets a test watch, delay or fail each read.
class StoredRows final : public detail::ArrayTable {
 public:
  struct Options {
    std::int64_t size = 0;
    std::function<void(std::size_t column, detail::Rows rows)> before_read{};
    bool is_thread_safe = true;
    std::int64_t width = 1;  ///< Of column "b".
    detail::Blocks blocks{};
  };

  /// Column "a" holds each row's number, and "b" zeros.
  static Dataset dataset(const Options& options) {
    return detail::DatasetOpener::defer(
        [options](detail::DataFiles& /*files*/) { return std::make_shared<StoredRows>(options); });
  }

  explicit StoredRows(Options options)
      : ArrayTable(options.size,
                   {{"a", ElementType::int64, {}}, {"b", ElementType::uint8, {options.width}}}),
        options_(std::move(options)) {}

  void fill(std::size_t column, detail::Rows rows, std::span<std::byte> into) const override {
    options_.before_read(column, rows);
    if (column == 0) {
      std::memcpy(into.data(), rows.data(), rows.size_bytes());
    } else {
      std::memset(into.data(), 0, into.size());
    }
  }
  [[nodiscard]] detail::Blocks blocks() const override { return options_.blocks; }
  [[nodiscard]] bool reads_from_any_thread() const override { return options_.is_thread_safe; }
  [[nodiscard]] bool reads_storage() const override { return true; }

 private:
  Options options_;
};

}  // namespace baton::testing
