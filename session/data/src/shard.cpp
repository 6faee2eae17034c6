#include "data/shard.hpp"

#include <baton/error.hpp>

#include <fmt/core.h>

#include <algorithm>
#include <utility>

#include "batch_data.hpp"
#include "block_cache.hpp"
#include "core/log.hpp"
#include "core/text.hpp"
#include "core/threads.hpp"
#include "data/access.hpp"
#include "order_change.hpp"
#include "shuffle_plan.hpp"

namespace baton {
namespace detail {
namespace {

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

std::int64_t checked_size(const std::string& dataset, std::string_view name, std::int64_t size) {
  if (size < 0) {
    throw Refusal(
        fmt::format("cannot make batches of dataset {}: .{} is {}. Give 1 or more, or 0 for none.",
                    quote(dataset), name, size));
  }
  return size;
}

Replica checked_replica(const std::string& dataset, const ScanOptions& options, Place place) {
  if (!options.replica && !options.replicas) return {place.rank, place.world_size};
  const auto refusal = [&](const std::string& problem) {
    return Refusal(fmt::format("cannot make batches of dataset {}: {}", quote(dataset), problem));
  };
  if (!options.replica || !options.replicas) {
    throw refusal(fmt::format("{} is missing. Give both replica and replicas, or neither.",
                              options.replica ? "replicas" : "replica"));
  }
  const std::int64_t number = *options.replica;
  const std::int64_t count = *options.replicas;
  if (count < 1 || count > place.world_size) {
    throw refusal(fmt::format("replicas is {}. Each needs a rank, so give 1 to {}.", count,
                              place.world_size));
  }
  if (number < 0 || number >= count) {
    throw refusal(
        fmt::format("replica is {}, but replicas is {}. Give 0 to {}.", number, count, count - 1));
  }
  return {static_cast<int>(number), static_cast<int>(count)};
}

Reduced over_replica(Reduced value, Replica replica) {
  value.replica = replica.number;
  value.replicas = replica.count;
  return value;
}

}  // namespace

Shard::Shard(NamedTable dataset, std::uint64_t seed, Place place, ReplicaLog& replica_log,
             bool has_numbered_files)
    : dataset_(std::make_shared<const NamedTable>(std::move(dataset))),
      seed_(seed),
      place_(place),
      replica_log_(replica_log),
      has_numbered_files_(has_numbered_files) {
  const Table& table = *dataset_->table;
  SampleOrder scanned;
  plan_shuffle(scanned, table, {}, nullptr);
  cache_room_ = block_cache().reserve(bytes_to_hold(scanned, table, {}, 1));
  if (table.reads_storage() && table.reads_from_any_thread()) {
    read_thread_ = std::make_shared<JobThread>("baton-reader", JobThread::Waking::prompt);
  }
}

std::optional<Position> Shard::position() const {
  const std::scoped_lock lock{mutex_};
  if (position_.step == 0) return std::nullopt;
  Position done = position_;
  done.step = done_step();
  return done;
}

std::int64_t Shard::done_step() const {
  const std::int64_t finished = use_->finished;
  return finished > 0 ? finished : position_.step;
}

void Shard::check_can_save() const {
  const std::scoped_lock lock{mutex_};
  if (use_->finished > 0) return;
  const bool is_foreign = taker_ && taker_ != std::this_thread::get_id();
  if (!is_foreign && !use_->is_ahead()) return;
  throw Refusal(
      fmt::format("cannot save: the batches of dataset {} are fetched {}, so a resume would skip "
                  "some that were "
                  "never trained on. Call batch.finish() after each step, before its report.",
                  quote(dataset_->name), is_foreign ? "by another thread" : "ahead of their use"));
}

StreamProgress Shard::progress() const {
  const std::scoped_lock lock{mutex_};
  const bool is_own = taker_ == std::this_thread::get_id();
  const bool is_known = use_->finished > 0 || is_own;
  return {.steps = done_step(),
          .batches = is_known ? done_step() + scanned_ : 0,
          .ended = is_known && (use_->finished > 0 || !use_->is_ahead()) && done_step() == end_
                       ? end_
                       : 0,
          .ends_epoch = taker_ && ends_epoch(position_.order, position_.skips, done_step() - 1)};
}

void Shard::note_scanned() {
  const std::scoped_lock lock{mutex_};
  if (taker_ == std::this_thread::get_id()) ++scanned_;
}

std::shared_ptr<StreamUse> Shard::use() const {
  const std::scoped_lock lock{mutex_};
  return use_;
}

void Shard::refuse_if_ranks_differ(std::string_view advice) const {
  if (checks_.rank_difference.empty()) return;
  throw Refusal(
      fmt::format("{} of dataset {}, so some would come twice and others never. Give all ranks the "
                  "same data in "
                  "the same order, and leave the shuffling to Baton{}.",
                  checks_.rank_difference, quote(dataset_->name), advice));
}

void Shard::resume(const Metrics& record, const std::string& resumed_from) {
  const std::optional<Position> stored = Position::from_record(record);
  if (!stored) throw Refusal(unknown_position(dataset_->name, record, resumed_from));
  // Only `batches` knows the settings, and whether the order may change.
  const std::scoped_lock lock{mutex_};
  position_ = *stored;
  resumed_from_ = resumed_from;
}

void Shard::skip(Skips::Range batches) {
  const std::scoped_lock lock{mutex_};
  position_.skips.add(batches, position_.step);
}

std::shared_ptr<Cursor> Shard::batches(const BatchOptions& options) {
  const std::string& name = dataset_->name;
  check_global_size(name, options.global_size);
  const std::int64_t micro_size = checked_size(name, "micro_size", options.micro_size);
  const std::int64_t block_size = checked_size(name, "block_size", options.block_size);
  const std::int64_t epochs =
      checked_limit(name, "epochs", options.epochs.value_or(options.steps ? endless : 1));
  const std::int64_t steps = checked_limit(name, "steps", options.steps.value_or(endless));
  const std::optional<std::int64_t> budget = options.shuffle_memory;
  checked_size(name, "shuffle_memory", budget.value_or(0));
  const Replica replica = checked_replica(name, {options.replica, options.replicas}, place_);

  if (!options.may_change_order) refuse_if_ranks_differ(", or set .may_change_order");
  const std::scoped_lock lock{mutex_};
  // What an earlier stream fetched but did not finish comes again, as it would after a resume.
  position_.step = done_step();
  use_ = std::make_shared<StreamUse>();
  SampleOrder wanted{.size = size(),
                     .global_size = options.global_size,
                     .seed = seed_,
                     .shuffle = options.shuffle,
                     .drop_last = options.drop_last,
                     .block_size = options.shuffle ? block_size : 0};
  plan_shuffle(wanted, *dataset_->table, budget, position_.step > 0 ? &position_.order : nullptr);
  const SampleOrder order = order_to_continue(wanted, options.may_change_order);
  const std::int64_t end =
      std::min(steps, position_.skips.steps_before(order.first_step_of(epochs)));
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
  has_stream_ = true;
  replica_log_.note_stream({place_.rank, name, false, replica}, place_.world_size);
  cache_room_ = block_cache().reserve(bytes_to_hold(
      order, *dataset_->table, budget, part_of(order.global_size, micro_size, replica).size));
  return std::make_shared<Cursor>(*this, Cursor::Kind::training, order, position_.skips, end,
                                  replica, micro_size);
}

std::shared_ptr<Cursor> Shard::scan(std::int64_t global_size, const ScanOptions& options) {
  check_global_size(dataset_->name, global_size);
  const Replica replica = checked_replica(dataset_->name, options, place_);
  refuse_if_ranks_differ("");
  replica_log_.note_stream({place_.rank, dataset_->name, true, replica}, place_.world_size);
  const SampleOrder order{.size = size(), .global_size = global_size};
  return std::make_shared<Cursor>(*this, Cursor::Kind::scan, order, Skips{},
                                  order.steps_per_epoch(), replica);
}

void Shard::begin_loop(std::int64_t end) {
  const std::scoped_lock lock{mutex_};
  if (!has_looped_ && position_.step >= end && !checks_.refusal_without_batches.empty()) {
    throw Refusal(checks_.refusal_without_batches);
  }
  has_looped_ = true;
}

std::int64_t Shard::next_step() const {
  const std::scoped_lock lock{mutex_};
  return position_.step;
}

std::int64_t Shard::take_step(const SampleOrder& order, std::int64_t end) {
  const std::scoped_lock lock{mutex_};
  if (position_.skips.batch_of(position_.step) == order.start.step) {
    position_.order = order;
  } else if (order != position_.order) {
    const OrderChange change{dataset_->name, position_, order};
    if (change.matters()) throw Refusal(change.refusal(resumed_from_));
    if (order.start != position_.order.start) {
      throw Refusal(fmt::format(
          "cannot go on with this stream of dataset {}: another has changed the order since it was "
          "made. Call batches() again.",
          quote(dataset_->name)));
    }
  }
  if (resumed_from_ || position_.step == 0) position_.fingerprint = checks_.fingerprint;
  position_.has_numbered_files = has_numbered_files_;
  resumed_from_.reset();
  const bool is_same_taker = use_->handed_out == 0 || taker_ == std::this_thread::get_id();
  taker_ = is_same_taker ? std::this_thread::get_id() : std::thread::id{};
  end_ = end;
  use_->handed_out = position_.step + 1;
  return position_.step++;
}

std::shared_ptr<BatchData> Shard::samples(std::vector<std::int64_t> indices) const {
  return std::make_shared<BatchData>(dataset_, std::move(indices), read_thread_);
}

void Shard::keep_alive(Cursor::Kind kind, std::shared_ptr<BatchData> samples) {
  const std::scoped_lock lock{mutex_};
  (kind == Cursor::Kind::training ? latest_training_ : latest_scan_) = std::move(samples);
}

SampleOrder Shard::order_to_continue(const SampleOrder& wanted, bool may_change) {
  if (position_.step == 0) return wanted;
  const OrderChange change{dataset_->name, position_, wanted, checks_.fingerprint};
  if (!change.matters()) return position_.order;
  if (!may_change) throw Refusal(change.refusal(resumed_from_));
  const auto& skips = position_.skips.ranges();
  if (!skips.empty() && skips.back().first > position_.skips.batch_of(position_.step)) {
    throw Refusal(
        fmt::format("cannot change the batches of dataset {} yet: a skip lies ahead, after step "
                    "{}, and would then leave out "
                    "other samples. Train past it first, or forget it with baton rewind --skip 0.",
                    quote(dataset_->name), position_.skips.steps_before(skips.back().first)));
  }
  const std::string warning = change.warning();
  if (std::exchange(last_warning_, warning) != warning && place_.rank == 0) {
    log_message(LogLevel::warning, warning);
  }
  return change.new_order();
}

}  // namespace detail

Reduced sum(double value, const Batch& over) {
  return detail::over_replica(sum(value), detail::DataAccess::replica(over));
}

Reduced sum(double value, const BatchStream& over) {
  return detail::over_replica(sum(value), detail::DataAccess::cursor(over).replica());
}

Reduced mean(double value, double weight, const Batch& over) {
  return detail::over_replica(mean(value, weight), detail::DataAccess::replica(over));
}

Reduced mean(double value, double weight, const BatchStream& over) {
  return detail::over_replica(mean(value, weight), detail::DataAccess::cursor(over).replica());
}

BatchStream DatasetShard::batches(const BatchOptions& options) {
  return BatchStream{shard_->batches(options)};
}

BatchStream DatasetShard::scan(Count global_size, const ScanOptions& options) const {
  return BatchStream{shard_->scan(global_size, options)};
}

std::int64_t DatasetShard::dataset_size() const { return shard_->size(); }

std::vector<std::int64_t> DatasetShard::sample_shape(std::string_view column) const {
  const detail::NamedTable& dataset = shard_->dataset();
  return dataset.table->columns()[dataset.find_column(column)].sample_shape;
}

}  // namespace baton
