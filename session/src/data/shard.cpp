#include "session/src/data/shard.hpp"

#include <baton/error.hpp>

#include <fmt/core.h>

#include <algorithm>

#include "core/src/json.hpp"
#include "core/src/log.hpp"
#include "core/src/text.hpp"
#include "session/src/data/samples.hpp"

namespace baton {
namespace detail {
namespace {

constexpr std::string_view kStartOver = "start another trial with --trial NAME";

void check_global_size(const std::string& dataset, std::int64_t global_size) {
  if (global_size < 1) {
    throw Refusal(fmt::format(
        "cannot make batches of dataset {}: global_size is {}. Set it to the number of samples in "
        "a batch over all ranks, at least 1.",
        quote(dataset), global_size));
  }
}

std::int64_t checked_limit(const std::string& dataset, std::string_view name, std::int64_t limit) {
  if (limit < 0) {
    throw Refusal(fmt::format(
        "cannot make batches of dataset {}: .{} is {}. Give 0 or more, or baton::endless.",
        quote(dataset), name, limit));
  }
  return limit;
}

std::int64_t saturating_product(std::int64_t a, std::int64_t b) {
  return b != 0 && a > endless / b ? endless : a * b;
}

}  // namespace

Shard::Shard(NamedTable dataset, std::uint64_t seed, Place place)
    : dataset_(std::make_shared<const NamedTable>(std::move(dataset))),
      seed_(seed),
      place_(place) {}

std::optional<Position> Shard::position() const {
  const std::scoped_lock lock{mutex_};
  if (position_.step == 0) return std::nullopt;
  return position_;
}

void Shard::resume(const Metrics& record, const std::string& origin) {
  const std::string name = quote(dataset_->name);
  const std::optional<Position> stored = Position::from_record(record);
  if (!stored) {
    throw Refusal(fmt::format(
        "cannot resume: this version of Baton does not understand the position of dataset {} in "
        "{}, {}. Use the version that wrote it, or {}.",
        name, origin, to_json_text(record), kStartOver));
  }
  if (stored->order.size != size()) {
    throw Refusal(fmt::format(
        "cannot resume: dataset {} has {} samples, but {} was written with {}. Restore the data, "
        "or {}.",
        name, size(), origin, stored->order.size, kStartOver));
  }
  const std::scoped_lock lock{mutex_};
  position_ = *stored;
  origin_ = origin;
  // The other settings are not known until `batches`.
  SampleOrder order = stored->order;
  order.seed = seed_;
  check_continues(order);
}

std::shared_ptr<Cursor> Shard::batches(const BatchOptions& options) {
  const std::string& name = dataset_->name;
  check_global_size(name, options.global_size);
  if (options.micro_size < 0) {
    throw Refusal(fmt::format(
        "cannot make batches of dataset {}: .micro_size is {}. Give 1 or more, or 0 for none.",
        quote(name), std::int64_t{options.micro_size}));
  }
  const SampleOrder order{.size = size(),
                          .global_size = options.global_size,
                          .seed = seed_,
                          .shuffle = options.shuffle,
                          .drop_last = options.drop_last};
  const std::int64_t epochs =
      checked_limit(name, "epochs", options.epochs.value_or(options.steps ? endless : 1));
  const std::int64_t steps = checked_limit(name, "steps", options.steps.value_or(endless));
  const std::int64_t end = std::min(steps, saturating_product(epochs, order.steps_per_epoch()));

  const std::scoped_lock lock{mutex_};
  check_continues(order);
  if (order.steps_per_epoch() == 0) {
    const std::string message = fmt::format(
        "dataset {} gives no batches: drop_last drops all its {} samples, as global_size is {}. "
        "Lower global_size, or leave drop_last off.",
        quote(name), order.size, order.global_size);
    if (epochs == endless) throw Refusal(message);
    if (place_.rank == 0) log_message(LogLevel::warning, message);
  }
  if (has_looped_ && position_.step >= end) {
    throw Refusal(fmt::format(
        "batches() of dataset {} was called again with nothing left: it is at step {}, and its "
        "limits, which count from the start of the run, end it at step {}. Write one loop over all "
        "epochs with .epochs, or use scan() for a sweep that starts over.",
        quote(name), position_.step, end));
  }
  return std::make_shared<Cursor>(*this, Cursor::Kind::training, order, end, options.micro_size);
}

std::shared_ptr<Cursor> Shard::scan(std::int64_t global_size) {
  check_global_size(dataset_->name, global_size);
  const SampleOrder order{.size = size(), .global_size = global_size};
  return std::make_shared<Cursor>(*this, Cursor::Kind::scan, order, order.steps_per_epoch());
}

void Shard::note_loop() {
  const std::scoped_lock lock{mutex_};
  has_looped_ = true;
}

std::int64_t Shard::next_step() const {
  const std::scoped_lock lock{mutex_};
  return position_.step;
}

std::int64_t Shard::take_step(const SampleOrder& order) {
  const std::scoped_lock lock{mutex_};
  // Another stream of this shard may have moved the position since `batches` checked.
  check_continues(order);
  position_.order = order;
  origin_.reset();
  return position_.step++;
}

std::shared_ptr<Samples> Shard::fetch(Cursor::Kind kind, std::vector<std::int64_t> indices) {
  auto samples = std::make_shared<Samples>(dataset_, std::move(indices));
  const std::scoped_lock lock{mutex_};
  (kind == Cursor::Kind::training ? latest_training_ : latest_scan_) = samples;
  return samples;
}

void Shard::check_continues(const SampleOrder& order) const {
  if (position_.step == 0) return;
  const std::optional<OrderChange> change = find_change(position_.order, order);
  if (!change) return;
  if (origin_) {
    throw Refusal(fmt::format(
        "cannot resume: dataset {0} is read with {1} = {2}, but {3} was written with {4}, which "
        "gives other batches. Set {1} back to {4}, or {5}.",
        quote(dataset_->name), change->setting, change->after, *origin_, change->before,
        kStartOver));
  }
  throw Refusal(fmt::format(
      "cannot read dataset {0} with {1} = {2}: it has come to step {3} with {4}, and has only one "
      "position. Keep {1} at {4}, or add the dataset again under another name.",
      quote(dataset_->name), change->setting, change->after, position_.step, change->before));
}

}  // namespace detail

BatchStream DatasetShard::batches(const BatchOptions& options) {
  return BatchStream{shard_->batches(options)};
}

BatchStream DatasetShard::scan(Count global_size) const {
  return BatchStream{shard_->scan(global_size)};
}

std::int64_t DatasetShard::dataset_size() const { return shard_->size(); }

std::vector<std::int64_t> DatasetShard::sample_shape(std::string_view column) const {
  const detail::NamedTable& dataset = shard_->dataset();
  return dataset.table->columns()[dataset.find_column(column)].sample_shape;
}

}  // namespace baton
