#include "sampler.hpp"

#include <zlib.h>

#include <algorithm>
#include <optional>
#include <utility>

namespace baton::detail {

Sampler::Sampler(SampleOrder order, const Table& table)
    : order_(std::move(order)), interleaving_(order_.parts) {
  const auto add = [this](const Table& source, std::uint64_t seed, Strata strata) {
    sources_.push_back({sources_.empty() ? 0 : sources_.back().first_row + sources_.back().size,
                        source.size(), seed, strata.count,
                        strata.count > 0 ? source.blocks().ends : std::vector<std::int64_t>{}});
  };
  if (order_.parts.empty()) add(table, order_.seed, order_.strata);
  for (const MixedPart& part : order_.parts) {
    // Parts of one size must not share an order.
    const auto salt =
        crc32_z(0, reinterpret_cast<const Bytef*>(part.name.data()), part.name.size());
    add(*table.mixture()[sources_.size()].table, order_.seed + salt, part.strata);
  }
}

std::vector<std::int64_t> Sampler::indices(std::int64_t step, BatchPart part) {
  const bool has_strata = std::ranges::any_of(sources_, &Source::strata);
  std::vector<Pick> all = picks(step, has_strata ? BatchPart{0, order_.batch_size(step)} : part);
  if (has_strata) group_by_stratum(all);

  std::vector<std::int64_t> rows;
  rows.reserve(static_cast<std::size_t>(part.size));
  // Neighbours mostly share one, and making it costs as much as using it.
  std::optional<Permutation> permutation;
  const Pick* made_for = nullptr;
  for (const Pick& pick :
       std::span{all}.subspan(has_strata ? static_cast<std::size_t>(part.first) : 0,
                              static_cast<std::size_t>(part.size))) {
    const Source& source = sources_[pick.source];
    std::int64_t row = pick.place;
    if (source.strata > 0) {
      row = stratified_row(pick);
    } else if (order_.block_size > 0) {
      row = BlockPermutation{source.size, order_.block_size, source.seed, pick.epoch}(row);
    } else if (order_.shuffle) {
      if (made_for == nullptr || made_for->source != pick.source || made_for->epoch != pick.epoch)
        permutation.emplace(source.size, source.seed, pick.epoch);
      made_for = &pick;
      row = permutation.value()(row);
    }
    rows.push_back(source.first_row + row);
  }
  return rows;
}

std::vector<Sampler::Pick> Sampler::picks(std::int64_t step, BatchPart part) const {
  const BatchStart start = order_.locate(step);
  const std::int64_t before = order_.parts.empty() ? 0 : order_.samples_before(step);
  std::vector<Pick> all;
  all.reserve(static_cast<std::size_t>(part.size));
  for (std::int64_t slot = part.first; slot < part.first + part.size; ++slot) {
    if (order_.parts.empty()) {
      all.push_back({0, start.epoch, start.place + slot});
      continue;
    }
    const auto [source, number] = interleaving_(before + slot);
    const MixedPart& from = order_.parts[source];
    all.push_back({source, (from.drawn + number) / from.size, (from.drawn + number) % from.size});
  }
  return all;
}

void Sampler::group_by_stratum(std::vector<Pick>& batch) const {
  for (std::size_t slot = 0; slot < batch.size(); ++slot) {
    // The turn's bits go in reverse, so that even a few consecutive places are spread evenly.
    std::int64_t reversed = 0;
    std::int64_t turns = 1;
    for (; turns < sources_[batch[slot].source].strata; turns *= 2)
      reversed = (2 * reversed) + (batch[slot].place / turns % 2);
    const std::int64_t size = std::ssize(batch);
    batch[slot].key = static_cast<double>((reversed * size) + static_cast<std::int64_t>(slot)) /
                      static_cast<double>(turns);
  }
  std::ranges::stable_sort(batch, {}, &Pick::key);
}

std::int64_t Sampler::stratified_row(const Pick& pick) {
  Source& source = sources_[pick.source];
  std::erase_if(source.recent, [&](const auto& one) { return one.first < pick.epoch - 1; });
  return source.recent
      .try_emplace(pick.epoch, source.block_ends, source.strata, source.seed, pick.epoch)
      .first->second(pick.place);
}

}  // namespace baton::detail
