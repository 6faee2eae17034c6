// A Job's steps that open the datasets, compare them between ranks, and give them their positions.

#include <fmt/core.h>

#include <algorithm>

#include "core/text.hpp"
#include "data/table.hpp"
#include "job.hpp"
#include "session/channel/messages.hpp"
#include "session/checkpoint_wire.hpp"

namespace baton::detail {
namespace {

using Sizes = std::map<std::string, std::int64_t>;

bool check_same_datasets(const Roster& roster, const std::vector<Sizes>& all) {
  const auto describe = [](const Sizes& sizes, Sizes::const_iterator at) {
    return at == sizes.end() ? "no more"
                             : fmt::format("{} with {} samples", quote(at->first), at->second);
  };
  for (int rank = 0; const Sizes& sizes : all) {
    if (sizes != all[0]) {
      const auto [ours, theirs] = std::ranges::mismatch(all[0], sizes);
      throw Refusal(fmt::format("ranks read different datasets: {} has {}, but {} has {}",
                                roster.name(0), describe(all[0], ours), roster.name(rank),
                                describe(sizes, theirs)));
    }
    ++rank;
  }
  return true;
}

}  // namespace

void Job::open_datasets() {
  FileIndexes indexes;
  if (channel_.place().world_size > 1) {
    with_heartbeat([&] { indexes = index_own_files(config_.datasets, channel_.place()); });
    indexes = merge_at_root(
        channel_, kStartCall, std::move(indexes),
        [](FileIndexes& all, FileIndexes more) { all.merge(more); },
        [](FileIndexes& all) { return std::move(all); });
  }
  with_heartbeat([&] {
    shards_ = std::make_unique<Shards>(config_.datasets, context_.seed, channel_.place(),
                                       std::move(indexes));
  });
  ask_root(channel_, kStartCall, shards_->sizes(), [this](const std::vector<Sizes>& all) {
    return check_same_datasets(channel_.roster(), all);
  });
}

void Job::resume_datasets(const Summary& start, const Path& checkpoint) {
  with_heartbeat([&] { shards_->resume(start.positions, checkpoint.string()); });
  for (const SkippedBatches& skip :
       from_root(channel_, kStartCall, [this] { return trial_->skips(); }))
    shards_->skip(skip.dataset, {skip.first, skip.end});
}

void Job::check_contents() {
  using Texts = std::map<std::string, std::string>;
  using Fingerprints = std::map<std::string, Metrics>;
  if (config_.datasets.empty()) return;
  Fingerprints own;
  with_heartbeat([&] { own = shards_->fingerprints(); });
  auto [differences,
        refusal] = ask_root(channel_, kStartCall, own, [&](std::vector<Fingerprints>& all) {
    Texts found;
    for (std::size_t rank = 1; rank < all.size(); ++rank) {
      for (const auto& [name, sums] : own) {
        const std::string column = differing_column(sums, all[rank][name]);
        if (column.empty()) continue;
        found.try_emplace(name, fmt::format("ranks 0 and {} have different samples in column {}",
                                            rank, quote(column)));
      }
    }
    for (const auto& [name, sums] : own) {
      // What a checkpoint stores must be the same on all ranks.
      const auto lacks_some = [&](Fingerprints& other) { return other[name] != own[name]; };
      if (std::ranges::any_of(all, lacks_some)) found.try_emplace(name);
    }
    return std::pair{found, trial_->refusal_without_batches()};
  });
  for (const auto& [name, sums] : own) {
    const Metrics shared = differences.contains(name) ? Metrics{} : sums;
    shards_->set_checks(name, {shared, differences[name], refusal});
  }
}

}  // namespace baton::detail
