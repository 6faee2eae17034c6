#include "session/src/data/sample_order.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <charconv>
#include <numeric>

#include "session/src/data/permutation.hpp"

namespace baton::detail {
namespace {

/// The place in its epoch of a step's first sample.
std::int64_t first_place(const SampleOrder& order, std::int64_t step) {
  return step % order.steps_per_epoch() * order.global_size;
}

template <typename T>
OrderChange change(const char* setting, T before, T after) {
  return {setting, fmt::to_string(before), fmt::to_string(after)};
}

template <typename T>
T field(const Metrics& record, std::string_view key) {
  const T* const value = record.contains(key) ? std::get_if<T>(&record.at(key)) : nullptr;
  return value != nullptr ? *value : T{};
}

}  // namespace

Part part_of(std::int64_t batch_size, std::int64_t micro_size, Place place) {
  const std::int64_t unit = std::max<std::int64_t>(micro_size, 1);
  const std::int64_t units = ((batch_size - 1) / unit) + 1;
  const auto start_of = [&](std::int64_t rank) {
    const std::int64_t before =
        (rank * (units / place.world_size)) + std::min(rank, units % place.world_size);
    return before == units ? batch_size : before * unit;
  };
  return {start_of(place.rank), start_of(place.rank + 1) - start_of(place.rank)};
}

std::int64_t SampleOrder::steps_per_epoch() const {
  return (size / global_size) + (!drop_last && size % global_size != 0 ? 1 : 0);
}

std::int64_t SampleOrder::batch_size(std::int64_t step) const {
  return std::min(global_size, size - first_place(*this, step));
}

std::vector<std::int64_t> SampleOrder::indices(std::int64_t step, Part part) const {
  std::vector<std::int64_t> all(static_cast<std::size_t>(part.size));
  std::iota(all.begin(), all.end(), first_place(*this, step) + part.first);
  if (shuffle) {
    std::ranges::transform(all, all.begin(), Permutation{size, seed, step / steps_per_epoch()});
  }
  return all;
}

std::optional<OrderChange> find_change(const SampleOrder& before, const SampleOrder& after) {
  const std::int64_t size = before.size;
  if (size != after.size) return change("size", size, after.size);
  if (std::min(before.global_size, size) != std::min(after.global_size, size)) {
    return change("global_size", before.global_size, after.global_size);
  }
  if (before.steps_per_epoch() != after.steps_per_epoch()) {
    return before.drop_last != after.drop_last
               ? change("drop_last", before.drop_last, after.drop_last)
               : change("global_size", before.global_size, after.global_size);
  }
  if (size == 1) return std::nullopt;
  if (before.shuffle != after.shuffle) return change("shuffle", before.shuffle, after.shuffle);
  if (before.shuffle && before.seed != after.seed) return change("seed", before.seed, after.seed);
  return std::nullopt;
}

Metrics Position::to_record() const {
  // The seed is text because Metrics has no unsigned 64-bit numbers.
  return {{"step", step},
          {"size", order.size},
          {"global_size", order.global_size},
          {"seed", std::to_string(order.seed)},
          {"shuffle", order.shuffle},
          {"drop_last", order.drop_last}};
}

std::optional<Position> Position::from_record(const Metrics& record) {
  Position position{.order = {.size = field<std::int64_t>(record, "size"),
                              .global_size = field<std::int64_t>(record, "global_size"),
                              .shuffle = field<bool>(record, "shuffle"),
                              .drop_last = field<bool>(record, "drop_last")},
                    .step = field<std::int64_t>(record, "step")};
  const auto seed = field<std::string>(record, "seed");
  std::from_chars(seed.data(), seed.data() + seed.size(), position.order.seed);

  // The way back shows up any field that is missing, unknown or of another type.
  if (position.to_record() != record) return std::nullopt;
  if (position.step < 0 || position.order.size < 1 || position.order.global_size < 1) {
    return std::nullopt;
  }
  return position;
}

}  // namespace baton::detail
