#include "order_change.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <filesystem>

#include "core/json.hpp"
#include "core/text.hpp"
#include "data/table.hpp"

namespace baton::detail {
namespace {

constexpr std::string_view kStartOver = "start another trial with --trial NAME";
constexpr std::string_view kSizeSetting = "size";
constexpr std::string_view kContents = "samples";

struct CheckpointNames {
  std::string cannot_resume;
  std::string checkpoint;
};

CheckpointNames names_for_message(const std::filesystem::path& folder) {
  const std::filesystem::path trial = folder.parent_path().parent_path();
  if (folder.parent_path().filename() != "checkpoints" || trial.empty()) {
    return {"cannot resume", folder.string()};
  }
  return {"cannot resume " + trial.string(), folder.filename().string()};
}

}  // namespace

OrderChange::OrderChange(std::string_view dataset, const Position& position,
                         const SampleOrder& wanted, const Metrics& fingerprint)
    : dataset_(quote(dataset)),
      old_order_(position.order),
      new_order_(wanted),
      next_(position.order.locate(position.step)) {
  compare_sequences();
  if (const std::string column = differing_column(position.fingerprint, fingerprint);
      !column.empty() && old_order_.size == wanted.size) {
    settings_.insert(settings_.begin(),
                     {kContents, "those of the checkpoint", "others in column " + quote(column)});
  }
  const bool epoch_goes_on = settings_.empty() && wanted.steps_from(next_.place) > 0;
  new_order_.start = epoch_goes_on || next_.place == 0
                         ? next_
                         : BatchStart{.step = next_.step, .epoch = next_.epoch + 1};
  compare_batches();
}

void OrderChange::compare_sequences() {
  const auto compare = [this](std::string_view name, auto before, auto after) {
    if (before != after) settings_.push_back({name, fmt::to_string(before), fmt::to_string(after)});
  };
  compare(kSizeSetting, old_order_.size, new_order_.size);
  if (new_order_.size == 1) return;
  compare("shuffle", old_order_.shuffle, new_order_.shuffle);
  if (!old_order_.shuffle || !new_order_.shuffle) return;
  compare("seed", old_order_.seed, new_order_.seed);
  compare("block_size", old_order_.block_size, new_order_.block_size);
}

void OrderChange::compare_batches() {
  // The old size for both, so that a new one is not blamed on these settings.
  const SampleOrder& before = old_order_;
  SampleOrder after = new_order_;
  after.size = before.size;
  const bool counts_differ = before.steps_per_epoch() != after.steps_per_epoch() ||
                             before.steps_from(next_.place) != after.steps_from(next_.place);
  const bool blames_drop_last = counts_differ && before.drop_last != after.drop_last;
  if (std::min(before.global_size, before.size) != std::min(after.global_size, before.size) ||
      (counts_differ && !blames_drop_last)) {
    settings_.push_back(
        {"global_size", fmt::to_string(before.global_size), fmt::to_string(after.global_size)});
  }
  if (blames_drop_last) {
    settings_.push_back(
        {"drop_last", fmt::to_string(before.drop_last), fmt::to_string(after.drop_last)});
  }
}

std::string OrderChange::consequence() const {
  const BatchStart& start = new_order_.start;
  if (start.place > 0) {
    return fmt::format("step {} goes on with epoch {}, after the {} samples that it has had",
                       start.step, start.epoch, start.place);
  }
  const std::string begins = fmt::format("step {} begins epoch {}", start.step, start.epoch);
  if (start.epoch == next_.epoch) return begins + " in the new order";
  return fmt::format(
      "epoch {} ends after {} of its {} samples and counts as done, and {} in the new order",
      next_.epoch, next_.place, old_order_.size, begins);
}

std::string OrderChange::refusal(const std::optional<std::string>& resumed_from) const {
  const auto& [name, before, after] = settings_.front();
  const std::string advice = fmt::format(
      "To go on with the change, give batches() .may_change_order = true: then {}.", consequence());
  if (!resumed_from) {
    return fmt::format(
        "cannot read dataset {0} with {1} = {2}: it has come to step {3} with {4}, and has only "
        "one position. Keep {1} at {4}, or add the dataset again under another name. {5}",
        dataset_, name, after, next_.step, before, advice);
  }
  const auto [cannot_resume, checkpoint] = names_for_message(*resumed_from);
  if (name == kContents) {
    return fmt::format(
        "{}: dataset {} has as many samples as when {} was written, but {}, or the same in another "
        "order. Restore the data, or {}. {}",
        cannot_resume, dataset_, checkpoint, after, kStartOver, advice);
  }
  if (name == kSizeSetting) {
    return fmt::format(
        "{}: dataset {} has {} samples, but {} was written with {}. Restore the data, or {}. {}",
        cannot_resume, dataset_, after, checkpoint, before, kStartOver, advice);
  }
  return fmt::format(
      "{0}: dataset {1} is read with {2} = {3}, but {4} was written with {5}, which gives other "
      "batches. Set {2} back to {5}, or {6}. {7}",
      cannot_resume, dataset_, name, after, checkpoint, before, kStartOver, advice);
}

std::string OrderChange::warning() const {
  std::string changes;
  for (const auto& [name, before, after] : settings_) {
    changes += fmt::format("{}{} from {} to {}", changes.empty() ? "" : ", ", name, before, after);
  }
  return fmt::format("the order of dataset {} changes ({}): {}.", dataset_, changes, consequence());
}

std::string unknown_position(std::string_view dataset, const Metrics& record,
                             const std::string& resumed_from) {
  const auto [cannot_resume, checkpoint] = names_for_message(resumed_from);
  return fmt::format(
      "{}: this version of Baton does not understand the position of dataset {} in {}, {}. Use the "
      "version that wrote it, or {}.",
      cannot_resume, quote(dataset), checkpoint, to_json_text(record), kStartOver);
}

}  // namespace baton::detail
