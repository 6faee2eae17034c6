#pragma once

#include <baton/error.hpp>

#include <algorithm>
#include <cstdint>
#include <deque>
#include <map>
#include <ranges>
#include <span>
#include <string>
#include <vector>

#include "data/shards.hpp"
#include "support/scratch.hpp"

namespace baton::testing {

using Indices = std::vector<std::int64_t>;
using Batches = std::vector<Indices>;

template <typename T>
std::vector<T> copy_of(std::span<const T> values) {
  return {values.begin(), values.end()};
}

inline Batches drain(const BatchStream& stream) {
  Batches batches;
  for (const Batch& batch : stream) batches.push_back(copy_of(batch.indices()));
  return batches;
}

/// One rank of a run whose only dataset is "train".
struct Rank {
  explicit Rank(const Dataset& dataset, std::uint64_t seed = 0, detail::Place place = {})
      : shards({{"train", dataset}}, seed, place) {}

  DatasetShard* operator->() const { return shards.find("train"); }

  detail::Shards shards;
};

inline std::deque<Rank> make_ranks(const Dataset& dataset, int world_size, std::uint64_t seed = 0) {
  std::deque<Rank> ranks;
  for (int rank = 0; rank < world_size; ++rank) {
    ranks.emplace_back(dataset, seed, detail::Place{rank, world_size});
  }
  return ranks;
}

/// Joins the ranks' parts of each batch. Fails the test unless all have as many batches.
inline Batches global_batches(const std::deque<Rank>& ranks, const BatchOptions& options) {
  Batches whole = drain(ranks.front()->batches(options));
  for (std::size_t rank = 1; rank < ranks.size(); ++rank) {
    const Batches parts = drain(ranks[rank]->batches(options));
    EXPECT_EQ(parts.size(), whole.size()) << "rank " << rank;
    for (std::size_t step = 0; step < parts.size(); ++step) {
      whole.at(step).insert(whole.at(step).end(), parts[step].begin(), parts[step].end());
    }
  }
  return whole;
}

using Positions = std::map<std::string, Metrics>;

inline const std::string kOrigin = "runs/fashion/main/checkpoints/checkpoint_000940";

/// Goes on from `positions` on that many ranks, and leaves the new ones there.
inline Batches attempt(const Dataset& dataset, int world_size, const BatchOptions& options,
                       Positions& positions, std::uint64_t seed = 0) {
  std::deque<Rank> ranks = make_ranks(dataset, world_size, seed);
  for (Rank& rank : ranks) rank.shards.resume(positions, kOrigin);
  Batches batches = global_batches(ranks, options);
  positions = ranks.front().shards.positions();
  EXPECT_EQ(ranks.back().shards.positions(), positions);
  return batches;
}

/// Runs attempts that end at the given steps, on 1, 2, 3, 1, ... ranks.
inline Batches run_in_attempts(const Dataset& dataset, std::uint64_t seed, BatchOptions options,
                               const Indices& stops) {
  Batches all;
  Positions positions;
  for (int number = 0; const std::int64_t stop : stops) {
    options.steps = stop;
    for (const Indices& batch : attempt(dataset, 1 + (number++ % 3), options, positions, seed))
      all.push_back(batch);
  }
  return all;
}

inline Indices flat(const Batches& batches) {
  Indices all;
  for (const Indices& batch : batches) all.insert(all.end(), batch.begin(), batch.end());
  return all;
}

inline bool has_each_once(Indices samples, std::int64_t first, std::int64_t size) {
  std::ranges::sort(samples);
  return std::ranges::equal(samples, std::views::iota(first, first + size));
}

/// All of a column, in the dataset's order.
template <typename T>
std::vector<T> values_of(const Dataset& dataset, std::string_view column = "data") {
  const Rank rank{dataset};
  std::vector<T> values;
  for (const Batch& batch : rank->scan(1000)) {
    for (const T value : batch.column<T>(column)) values.push_back(value);
  }
  return values;
}

inline std::string refusal_of(const Dataset& dataset) {
  return message_of<Refusal>([&] { const Rank rank{dataset}; });
}

}  // namespace baton::testing
