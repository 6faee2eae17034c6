#include <charconv>
#include <string>
#include <string_view>

#include "data/sample_order.hpp"

namespace baton::detail {
namespace {

template <typename T>
T record_field(const Metrics& record, std::string_view key) {
  const T* const value = record.contains(key) ? std::get_if<T>(&record.at(key)) : nullptr;
  return value != nullptr ? *value : T{};
}

bool is_reachable(const Position& position) {
  const SampleOrder& order = position.order;
  const BatchStart& start = order.start;
  return order.size >= 1 && order.global_size >= 1 && (order.shuffle || order.block_size == 0) &&
         0 <= start.epoch && start.epoch <= start.step && start.step <= position.step &&
         0 <= start.place && start.place < order.size && order.steps_from(start.place) >= 1;
}

}  // namespace

Metrics Position::to_record() const {
  // The seed is text because Metrics has no unsigned 64-bit numbers.
  Metrics record{{"step", step},
                 {"size", order.size},
                 {"global_size", order.global_size},
                 {"seed", std::to_string(order.seed)},
                 {"shuffle", order.shuffle},
                 {"drop_last", order.drop_last}};
  if (order.block_size > 0) record.set("block_size", order.block_size);
  if (order.start.step > 0) {
    record.set("start/step", order.start.step);
    record.set("start/epoch", order.start.epoch);
    record.set("start/place", order.start.place);
  }
  for (const auto& [column, sum] : fingerprint) record.set("fingerprint/" + column, sum);
  return record;
}

std::optional<Position> Position::from_record(const Metrics& record) {
  const auto count = [&](std::string_view key) { return record_field<std::int64_t>(record, key); };
  Position position{.order = {.size = count("size"),
                              .global_size = count("global_size"),
                              .shuffle = record_field<bool>(record, "shuffle"),
                              .drop_last = record_field<bool>(record, "drop_last"),
                              .block_size = count("block_size"),
                              .start = {.step = count("start/step"),
                                        .epoch = count("start/epoch"),
                                        .place = count("start/place")}},
                    .step = count("step")};
  const auto seed = record_field<std::string>(record, "seed");
  std::from_chars(seed.data(), seed.data() + seed.size(), position.order.seed);

  for (const auto& [key, value] : record) {
    if (key.starts_with("fingerprint/"))
      position.fingerprint.set(key.substr(key.find('/') + 1), value);
  }
  // The way back shows up any field that is missing, unknown or of another type.
  if (position.to_record() != record || !is_reachable(position)) return std::nullopt;
  return position;
}

}  // namespace baton::detail
