#include "session/src/data/samples.hpp"

#include <baton/dataset_shard.hpp>

namespace baton {

std::span<const std::byte> detail::Samples::column(std::string_view name, ElementType type) {
  // An empty part checks too, so that all ranks fail alike.
  const std::size_t index = dataset_->find_column(name, type);
  if (indices_.empty()) return {};

  const std::scoped_lock lock{mutex_};
  if (const auto found = columns_.find(index); found != columns_.end()) return found->second;
  const Table& table = *dataset_->table;
  std::vector<std::byte> bytes(indices_.size() * table.columns()[index].sample_bytes());
  table.read(index, indices_, bytes);
  return columns_.emplace(index, std::move(bytes)).first->second;
}

std::span<const std::int64_t> Batch::indices() const { return samples_->indices(); }

std::span<const std::byte> Batch::column_bytes(std::string_view name, ElementType type) const {
  return samples_->column(name, type);
}

}  // namespace baton
