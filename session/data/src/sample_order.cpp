#include "data/sample_order.hpp"

#include <baton/dataset_shard.hpp>

#include <algorithm>

namespace baton::detail {

BatchPart part_of(std::int64_t batch_size, std::int64_t micro_size, Replica replica) {
  const std::int64_t unit = std::max<std::int64_t>(micro_size, 1);
  const std::int64_t units = ((batch_size - 1) / unit) + 1;
  const auto start_of = [&](std::int64_t part) {
    const std::int64_t before =
        (part * (units / replica.count)) + std::min(part, units % replica.count);
    return before == units ? batch_size : before * unit;
  };
  return {start_of(replica.number), start_of(replica.number + 1) - start_of(replica.number)};
}

std::int64_t SampleOrder::steps_from(std::int64_t place) const {
  const std::int64_t rest = size - place;
  return (rest / global_size) + (!drop_last && rest % global_size != 0 ? 1 : 0);
}

std::int64_t SampleOrder::first_step_of(std::int64_t epoch) const {
  if (epoch <= start.epoch) return start.step;
  const std::int64_t room = endless - start.step - steps_from(start.place);
  const std::int64_t whole_epochs = epoch - start.epoch - 1;
  if (room < 0 || (whole_epochs > 0 && steps_per_epoch() > room / whole_epochs)) return endless;
  return start.step + steps_from(start.place) + (whole_epochs * steps_per_epoch());
}

BatchStart SampleOrder::locate(std::int64_t step) const {
  const std::int64_t taken = step - start.step;
  const std::int64_t later = taken - steps_from(start.place);
  if (later < 0) return {step, start.epoch, start.place + (taken * global_size)};
  return {step, start.epoch + 1 + (later / steps_per_epoch()),
          later % steps_per_epoch() * global_size};
}

std::int64_t SampleOrder::batch_size(std::int64_t step) const {
  return std::min(global_size, size - locate(step).place);
}

std::int64_t SampleOrder::samples_before(std::int64_t step) const {
  const BatchStart location = locate(step);
  if (location.epoch == start.epoch) return location.place - start.place;
  const auto used_from = [this](std::int64_t place) {
    return size - place - (drop_last ? (size - place) % global_size : 0);
  };
  return used_from(start.place) + ((location.epoch - start.epoch - 1) * used_from(0)) +
         location.place;
}

}  // namespace baton::detail
