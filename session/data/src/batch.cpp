#include <baton/dataset_shard.hpp>

#include <baton/error.hpp>

#include <fmt/core.h>

#include <algorithm>
#include <utility>

#include "batch_data.hpp"
#include "core/text.hpp"
#include "data/access.hpp"
#include "data/stream_use.hpp"

namespace baton {

using detail::Column;
using detail::DataAccess;
using detail::Values;

namespace detail {

const NamedTable& DataAccess::dataset(const Batch& batch) { return batch.samples_->dataset(); }

const Column& DataAccess::column(const Batch& batch, std::string_view name) {
  return dataset(batch).table->columns()[dataset(batch).find_column(name)];
}

const Values& DataAccess::values(const Batch& batch, const Column& column) {
  if (batch.use_) batch.use_->note_read(batch.step_);
  return batch.samples_->column(
      static_cast<std::size_t>(&column - dataset(batch).table->columns().data()));
}

std::span<const std::byte> DataAccess::array(const Batch& batch, const Values& values) {
  return std::span{values.bytes}.subspan(static_cast<std::size_t>(batch.first_) * values.item_bytes,
                                         static_cast<std::size_t>(batch.size_) * values.item_bytes);
}

}  // namespace detail

namespace {

/// A float shows a missing value as NaN, but other types have no way to.
bool hides_nulls(const Column& column, const Values& values, std::span<const std::byte> part) {
  return !values.nulls_in(part).empty() &&
         to_string(column.type).find("float") == std::string_view::npos;
}

[[noreturn]] void refuse_null(const Batch& batch, const Column& column, std::int64_t sample,
                              std::string_view advice) {
  throw Refusal(
      fmt::format("sample {} of dataset {} has a null in column {}, which {} cannot show. {}",
                  batch.indices()[static_cast<std::size_t>(sample)],
                  detail::quote(DataAccess::dataset(batch).name), detail::quote(column.name),
                  to_string(column.type), advice));
}

}  // namespace

std::span<const std::int64_t> Batch::indices() const {
  if (use_) use_->note_read(step_);
  return samples_->indices().subspan(static_cast<std::size_t>(first_),
                                     static_cast<std::size_t>(size_));
}

std::vector<std::int64_t> Batch::sources() const {
  std::vector<std::int64_t> ends;
  for (const detail::MixedTable& part : samples_->dataset().table->mixture())
    ends.push_back((ends.empty() ? 0 : ends.back()) + part.table->size());
  std::vector<std::int64_t> all;
  for (const std::int64_t row : indices())
    all.push_back(std::ranges::upper_bound(ends, row) - ends.begin());
  return all;
}

// In these three an empty part checks the column too, so that all ranks fail alike.

std::span<const std::byte> Batch::column_bytes(std::string_view name, ElementType type) const {
  const Column& column = DataAccess::column(*this, name);
  if (!column.is_array() || column.type != type)
    samples_->dataset().refuse_as(column, to_string(type));
  const Values& values = DataAccess::values(*this, column);
  const std::span<const std::byte> own = DataAccess::array(*this, values);
  if (hides_nulls(column, values, own)) {
    refuse_null(
        *this, column,
        (values.nulls_in(own).front() / static_cast<std::int64_t>(values.item_bytes)) - first_,
        "Ask for lists, which gives nothing for such a sample.");
  }
  return own;
}

std::vector<std::optional<std::span<const std::byte>>> Batch::list_bytes(std::string_view name,
                                                                         ElementType type) const {
  const Column& column = DataAccess::column(*this, name);
  if (column.is_string() || column.list_depth > 1 || column.type != type)
    samples_->dataset().refuse_as(column, fmt::format("lists of {}", to_string(type)));
  const Values& values = DataAccess::values(*this, column);
  std::vector<std::optional<std::span<const std::byte>>> lists(static_cast<std::size_t>(size_));
  for (std::size_t index = 0; index < lists.size(); ++index) {
    const auto sample = static_cast<std::int64_t>(index);
    const auto items =
        column.is_array()
            ? DataAccess::array(*this, values).subspan(index * values.item_bytes, values.item_bytes)
            : values.items_of(first_ + sample);
    if (column.is_array()
            ? std::ssize(values.nulls_in(items)) * detail::size_of(type) == std::ssize(items)
            : values.levels.front().is_null(first_ + sample)) {
      continue;
    }
    if (hides_nulls(column, values, items))
      refuse_null(*this, column, sample, "Fill the nulls in its lists.");
    lists[index] = items;
  }
  return lists;
}

std::vector<std::optional<std::string_view>> Batch::texts(std::string_view name) const {
  const Column& column = DataAccess::column(*this, name);
  if (!column.is_string() || column.list_depth > 0) samples_->dataset().refuse_as(column, "text");
  const Values& values = DataAccess::values(*this, column);
  std::vector<std::optional<std::string_view>> texts;
  for (std::int64_t sample = first_; sample < first_ + size_; ++sample) {
    const std::span<const std::byte> text = values.items_of(sample);
    texts.emplace_back();
    if (!values.levels.front().is_null(sample))
      texts.back().emplace(reinterpret_cast<const char*>(text.data()), text.size());
  }
  return texts;
}

void Batch::finish() const {
  if (use_ && use_->finished <= step_) use_->finished = step_ + 1;
}

std::vector<Batch> Batch::micro_batches() const {
  std::vector<Batch> all;
  for (std::int64_t done = 0; done < size_; done += all.back().size_) {
    Batch micro = *this;
    micro.first_ += done;
    micro.size_ = micro_size_ == 0 ? size_ : std::min(micro_size_, size_ - done);
    micro.micro_index_ += std::ssize(all);
    all.push_back(std::move(micro));
  }
  return all;
}

}  // namespace baton
