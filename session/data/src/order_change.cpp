#include "order_change.hpp"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>
#include <filesystem>

#include "core/json.hpp"
#include "core/text.hpp"
#include "data/table.hpp"
#include "interleaving.hpp"

namespace baton::detail {
namespace {

constexpr std::string_view kStartOver = "start another trial with --trial NAME";
constexpr std::string_view kSizeSetting = "size";
constexpr std::string_view kContents = "samples";
constexpr std::string_view kStrata = "the shuffle";

std::string describe_strata(const Strata& strata) {
  if (strata.count == 0) return "in full";
  return fmt::format("in {} strata of the blocks {:016x}", strata.count, strata.layout);
}

template <typename Describe>
std::string describe_parts(const std::vector<MixedPart>& parts, const Describe& describe_part) {
  std::vector<std::string> all;
  all.reserve(parts.size());
  for (const MixedPart& part : parts) all.push_back(quote(part.name) + " " + describe_part(part));
  return fmt::format("({})", fmt::join(all, ", "));
}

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
      next_(position.order.locate(position.skips.batch_of(position.step))),
      step_(position.step) {
  compare_sequences();
  const bool is_reshuffled =
      std::ranges::any_of(settings_, [](const Setting& one) { return one.name != kSizeSetting; });
  carry_parts(position.fingerprint, fingerprint, is_reshuffled);
  if (const std::string column = differing_column(position.fingerprint, fingerprint);
      !column.empty() && old_order_.size == wanted.size) {
    settings_.insert(settings_.begin(),
                     {kContents, "those of the checkpoint", "others in column " + quote(column)});
  }
  // A mixture's epoch is only a count of samples.
  const bool stays_mixed =
      !old_order_.parts.empty() && !wanted.parts.empty() && old_order_.size == wanted.size;
  const bool epoch_goes_on =
      (settings_.empty() || stays_mixed) && wanted.steps_from(next_.place) > 0;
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
  if (settings_.empty() && old_order_.strata != new_order_.strata)
    settings_.push_back(
        {kStrata, describe_strata(old_order_.strata), describe_strata(new_order_.strata)});
}

void OrderChange::carry_parts(const Metrics& old_fingerprint, const Metrics& fingerprint,
                              bool is_reshuffled) {
  const auto note = [this](std::string_view name, const auto& describe_part) {
    const std::string before = describe_parts(old_order_.parts, describe_part);
    const std::string after = describe_parts(new_order_.parts, describe_part);
    if (before != after) settings_.push_back({name, before, after});
    return before != after;
  };
  if (!note("parts",
            [](const MixedPart& part) { return fmt::format("of {} samples", part.size); })) {
    note("weights", [](const MixedPart& part) {
      return fmt::format("{:.12g}", static_cast<double>(part.weight) / kWholeWeight);
    });
    if (!is_reshuffled)
      note(kStrata, [](const MixedPart& part) { return describe_strata(part.strata); });
  }

  const Interleaving interleaving{old_order_.parts};
  for (MixedPart& part : new_order_.parts) {
    const auto old = std::ranges::find(old_order_.parts, part.name, &MixedPart::name);
    if (old == old_order_.parts.end()) {
      restarted_parts_.push_back(part.name);
      continue;
    }
    part.drawn =
        old->drawn + interleaving.count(static_cast<std::size_t>(old - old_order_.parts.begin()),
                                        old_order_.samples_before(next_.step));
    if (is_reshuffled || old->size != part.size || old->strata != part.strata ||
        !differing_column(old_fingerprint, fingerprint, part.name).empty()) {
      part.drawn = (part.drawn + old->size - 1) / old->size * part.size;
      restarted_parts_.push_back(part.name);
    }
  }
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
  if (!old_order_.parts.empty() && !new_order_.parts.empty()) {
    return fmt::format(
        "step {} is in epoch {}, and each part goes on from its own place{}", step_, start.epoch,
        restarted_parts_.empty() ? ""
                                 : ", but for a new pass over " + quote_list(restarted_parts_));
  }
  if (start.place > 0) {
    return fmt::format("step {} goes on with epoch {}, after the {} samples that it has had", step_,
                       start.epoch, start.place);
  }
  const std::string begins = fmt::format("step {} begins epoch {}", step_, start.epoch);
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
        dataset_, name, after, step_, before, advice);
  }
  const auto [cannot_resume, checkpoint] = names_for_message(*resumed_from);
  if (name == kContents) {
    return fmt::format(
        "{}: dataset {} has as many samples as when {} was written, but {}, or the same in another "
        "order. Restore the data, or {}. {}",
        cannot_resume, dataset_, checkpoint, after, kStartOver, advice);
  }
  if (name == kStrata) {
    return fmt::format(
        "{}: dataset {} would be shuffled {}, but {} has it shuffled {}. Set shuffle_memory back "
        "or "
        "leave it out, restore the files' row groups or chunks, or {}. {}",
        cannot_resume, dataset_, after, checkpoint, before, kStartOver, advice);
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
