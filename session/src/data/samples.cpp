#include "session/src/data/samples.hpp"

#include <baton/dataset_shard.hpp>

#include <algorithm>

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

std::span<const std::int64_t> Batch::indices() const {
  return samples_->indices().subspan(static_cast<std::size_t>(first_),
                                     static_cast<std::size_t>(size_));
}

std::span<const std::byte> Batch::column_bytes(std::string_view name, ElementType type) const {
  const std::span<const std::byte> all = samples_->column(name, type);
  if (all.empty()) return all;
  const std::size_t width = all.size() / samples_->indices().size();
  return all.subspan(static_cast<std::size_t>(first_) * width,
                     static_cast<std::size_t>(size_) * width);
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
