#pragma once

#include <baton/count.hpp>
#include <baton/element.hpp>
#include <baton/shape.hpp>

#include <algorithm>
#include <concepts>
#include <cstddef>
#include <cstdint>
#include <filesystem>
#include <initializer_list>
#include <memory>
#include <optional>
#include <ranges>
#include <string>
#include <type_traits>
#include <utility>
#include <vector>

namespace baton {

namespace detail {
class DatasetOpener;
struct DataAccess;
}  // namespace detail

/// One path, or several in braces or in any range. A path that names no file may be a pattern with
/// `*`, `?` and `[...]`, whose matches are taken in the order of their names, with 2 before 10.
class Paths {
 public:
  template <std::convertible_to<std::filesystem::path> TextFile>
  Paths(const TextFile& path) {
    paths_.emplace_back(path);
  }

  Paths(std::initializer_list<std::filesystem::path> paths) : paths_(paths) {}

  template <std::ranges::input_range Range>
    requires(!std::convertible_to<Range, std::filesystem::path> &&
             std::convertible_to<std::ranges::range_value_t<Range>, std::filesystem::path>)
  Paths(const Range& paths) {
    for (const auto& path : paths) paths_.emplace_back(path);
  }

 private:
  friend class Dataset;

  std::vector<std::filesystem::path> paths_;
};

struct OpenOptions {
  /// The columns to take, which in an HDF5 file are the paths of datasets. Empty for all.
  std::vector<std::string> columns{};
  /// For text: what parts the fields. 0 to detect it.
  char delimiter = 0;
  /// For text: '.' or ','. 0 to detect it.
  char decimal_mark = 0;
  /// For text: the line that names the columns, from 1, or 0 if none does. Unset to detect it.
  std::optional<Count> header_line{};
};

struct TokenOptions {
  /// The integer type of a token. A flat file needs it, and is little-endian. The files of NumPy,
  /// Megatron and llm.c know it.
  std::optional<ElementType> type{};
  /// The tokens in a sample. Required.
  Count sequence_length = 0;
  /// The tokens from one sample's start to the next one's; by default `sequence_length`. For
  /// next-token targets, take n + 1 tokens with a stride of n.
  std::optional<Count> stride{};
  /// The bytes to skip at the start of each flat file.
  Count header_bytes = 0;
};

/// Describes a table of samples, whose named columns each hold one value for each sample: an array,
/// text, bytes or a list. It is immutable and cheap to copy. Nothing is read or checked here: `fit`
/// does both on every rank, and refuses the run if a dataset is unreadable, malformed or empty.
///
///     const auto all = Dataset::zip({{"x", Dataset::open(images)}, {"y", Dataset::open(labels)}});
///     config.datasets["train"] = all.slice(0, -5000);
///     config.datasets["valid"] = all.slice(-5000);
class Dataset {
 public:
  /// No samples.
  Dataset() = default;

  /// For programs that fetch their own samples by `Batch::indices`. Its one column, "data", holds
  /// the numbers from 0 to `size` - 1 as std::int64_t. It takes no memory.
  static Dataset range(Count size);

  /// The samples in a data file, or in several with the same columns, end to end. The format is
  /// told by content. A file that holds one unnamed array gives one column, "data".
  static Dataset open(Paths files, OpenOptions options = {});

  /// One column, "data", of sequences cut from flat files of tokens or one-dimensional .npy files.
  /// No sequence spans two files, and tokens that do not fill a file's last one are left out.
  static Dataset tokens(Paths files, TokenOptions options);

  /// One column, "data", of samples that lie end to end in `values`, each of `sample_shape`.
  /// The values are copied, unless they are a std::vector that is moved in.
  template <std::ranges::sized_range Range>
    requires Element<std::ranges::range_value_t<Range>>
  static Dataset from(const Range& values, Shape sample_shape = {}) {
    using T = std::ranges::range_value_t<Range>;
    // std::vector<bool> has no contiguous storage.
    using Stored = std::conditional_t<std::is_same_v<T, bool>, std::uint8_t, T>;
    std::vector<Stored> copy(std::ranges::size(values));
    std::ranges::copy(values, copy.begin());
    return adopt(std::move(copy), detail::element_type_of<T>, std::move(sample_shape));
  }

  template <Element T>
    requires(!std::is_same_v<T, bool>)
  static Dataset from(std::vector<T>&& values, Shape sample_shape = {}) {
    return adopt(std::move(values), detail::element_type_of<T>, std::move(sample_shape));
  }

  /// Datasets of one length, side by side. A part's only column takes the part's name; where it has
  /// several, they become "name/column".
  static Dataset zip(std::vector<std::pair<std::string, Dataset>> parts);

  /// One dataset whose training stream draws from the parts in proportion to their weights. A part
  /// that runs out begins again, in a new order. An epoch has as many samples as all parts
  /// together, and the columns are those that all have. Indices count through the parts, end to
  /// end.
  static Dataset mix(std::vector<std::pair<std::string, Dataset>> parts,
                     std::vector<double> weights);

  /// The samples from `begin` up to `end`, or to the last, numbered from 0 again. A negative bound
  /// counts from the end. One outside the dataset is an error.
  [[nodiscard]] Dataset slice(Count begin, std::optional<Count> end = {}) const;

 private:
  friend class detail::DatasetOpener;
  friend struct detail::DataAccess;

  explicit Dataset(std::shared_ptr<const detail::DatasetOpener> source)
      : source_(std::move(source)) {}

  template <typename T>
  static Dataset adopt(std::vector<T> values, ElementType type, Shape sample_shape) {
    const auto owner = std::make_shared<const std::vector<T>>(std::move(values));
    return in_memory({owner, owner->data()}, std::ssize(*owner), type, std::move(sample_shape));
  }

  static Dataset in_memory(std::shared_ptr<const void> values, std::int64_t count, ElementType type,
                           Shape sample_shape);

  std::shared_ptr<const detail::DatasetOpener> source_;
};

}  // namespace baton
