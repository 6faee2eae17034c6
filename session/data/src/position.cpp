#include <fmt/format.h>

#include <algorithm>
#include <bit>
#include <charconv>
#include <string>
#include <string_view>

#include "data/sample_order.hpp"

namespace baton::detail {
namespace {

/// No run comes near it, and sums of a few such numbers cannot overflow.
constexpr std::int64_t kFarthestPosition = std::int64_t{1} << 60;

template <typename T>
T record_field(const Metrics& record, std::string_view key) {
  const T* const value = record.contains(key) ? std::get_if<T>(&record.at(key)) : nullptr;
  return value != nullptr ? *value : T{};
}

/// It is stored as text, because Metrics has no unsigned 64-bit numbers.
std::uint64_t unsigned_field(const Metrics& record, std::string_view key) {
  const auto text = record_field<std::string>(record, key);
  std::uint64_t number = 0;
  std::from_chars(text.data(), text.data() + text.size(), number);
  return number;
}

void store_strata(Metrics& record, const std::string& prefix, const Strata& strata) {
  if (strata.count == 0) return;
  record.set(prefix + "strata", strata.count);
  record.set(prefix + "blocks", std::to_string(strata.layout));
}

Strata stored_strata(const Metrics& record, const std::string& prefix) {
  return {record_field<std::int64_t>(record, prefix + "strata"),
          unsigned_field(record, prefix + "blocks")};
}

bool is_possible(const Strata& strata, std::int64_t size) {
  return strata.count == 0 || (strata.count > 0 && strata.count <= size &&
                               std::has_single_bit(static_cast<std::uint64_t>(strata.count)));
}

bool is_reachable(const Position& position) {
  const SampleOrder& order = position.order;
  const BatchStart& start = order.start;
  const auto is_sound = [](const MixedPart& part) {
    return part.size >= 1 && 0 <= part.weight && part.weight <= kWholeWeight && 0 <= part.drawn &&
           part.drawn <= kFarthestPosition && is_possible(part.strata, part.size);
  };
  return order.size >= 1 && order.global_size >= 1 && (order.shuffle || order.block_size == 0) &&
         0 <= start.epoch && start.epoch <= start.step && position.step >= 0 &&
         start.step <= position.skips.batch_of(position.step) && 0 <= start.place &&
         start.place < order.size && order.steps_from(start.place) >= 1 &&
         is_possible(order.strata, order.size) && std::ranges::all_of(order.parts, is_sound) &&
         (order.parts.empty() || std::ranges::any_of(order.parts, &MixedPart::weight));
}

}  // namespace

Metrics Position::to_record() const {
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
  store_strata(record, "", order.strata);
  for (std::size_t index = 0; index < order.parts.size(); ++index) {
    const MixedPart& part = order.parts[index];
    const std::string prefix = fmt::format("parts/{}/", index);
    record.set(prefix + "name", part.name);
    record.set(prefix + "size", part.size);
    record.set(prefix + "weight", part.weight);
    record.set(prefix + "drawn", part.drawn);
    store_strata(record, prefix, part.strata);
  }
  for (int index = 0; const auto [first, end] : skips.ranges()) {
    if (first >= skips.batches_in(step)) break;
    record.set(fmt::format("skipped/{}/first", index), first);
    record.set(fmt::format("skipped/{}/end", index++), end);
  }
  if (has_numbered_files) record.set("numbered_files", true);
  for (const auto& [column, sum] : fingerprint) record.set("fingerprint/" + column, sum);
  return record;
}

std::optional<Position> Position::from_record(const Metrics& record) {
  const auto count = [&](std::string_view key) { return record_field<std::int64_t>(record, key); };
  Position position{.order = {.size = count("size"),
                              .global_size = count("global_size"),
                              .seed = unsigned_field(record, "seed"),
                              .shuffle = record_field<bool>(record, "shuffle"),
                              .drop_last = record_field<bool>(record, "drop_last"),
                              .block_size = count("block_size"),
                              .start = {.step = count("start/step"),
                                        .epoch = count("start/epoch"),
                                        .place = count("start/place")},
                              .strata = stored_strata(record, "")},
                    .step = count("step"),
                    .has_numbered_files = record_field<bool>(record, "numbered_files")};
  for (std::string at = "parts/0/"; record.contains(at + "name");
       at = fmt::format("parts/{}/", position.order.parts.size())) {
    position.order.parts.push_back({record_field<std::string>(record, at + "name"),
                                    count(at + "size"), count(at + "weight"),
                                    stored_strata(record, at), count(at + "drawn")});
  }
  for (int index = 0; record.contains(fmt::format("skipped/{}/end", index)); ++index) {
    position.skips.add({count(fmt::format("skipped/{}/first", index)),
                        std::min(count(fmt::format("skipped/{}/end", index)), kFarthestPosition)});
  }
  for (const auto& [key, value] : record) {
    if (key.starts_with("fingerprint/"))
      position.fingerprint.set(key.substr(key.find('/') + 1), value);
  }
  // The way back shows up any field that is missing, unknown or of another type.
  if (position.step > kFarthestPosition || !is_reachable(position) ||
      position.to_record() != record)
    return std::nullopt;
  return position;
}

}  // namespace baton::detail
