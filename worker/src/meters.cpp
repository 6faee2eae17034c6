#include "meters.hpp"

#include <baton/error.hpp>

#include <fmt/core.h>

#include <algorithm>
#include <ranges>

#include "core/log.hpp"
#include "core/reduction.hpp"
#include "core/text.hpp"

namespace baton::detail {

Metrics as_tally(const Metrics& result, std::int64_t samples) {
  Metrics tally = result;
  for (const auto& [key, value] : result) {
    if (std::holds_alternative<double>(value) || std::holds_alternative<std::int64_t>(value)) {
      tally.set(key, mean(result.number(key), static_cast<double>(samples)));
    }
  }
  return tally;
}

void add_tally(Metrics& total, const Metrics& more) {
  for (const auto& [key, value] : more) {
    const auto* added = std::get_if<Reduced>(&value);
    const auto* so_far = total.contains(key) ? std::get_if<Reduced>(&total.at(key)) : nullptr;
    if (added == nullptr || so_far == nullptr) {
      total.set(key, value);
    } else if (added->kind == so_far->kind) {
      total.set(key, combine(*so_far, *added));
    } else {
      throw Refusal(fmt::format("the steps reduce the metric {} in more than one way", quote(key)));
    }
  }
}

void log_tally(Metrics& logs, const Metrics& tally, const std::vector<Reducer>& reducers,
               std::string_view prefix, std::string_view suffix) {
  const auto name = [&](const std::string& key) {
    return fmt::format("{}/{}{}", prefix, key, suffix);
  };
  std::vector<Metrics> inputs(reducers.size());
  for (const auto& [key, value] : resolve(tally)) {
    bool is_input = false;
    for (std::size_t i = 0; i < reducers.size(); ++i) {
      const std::string& group = reducers[i].key;
      if (!is_within(key, group)) continue;
      inputs[i].set(key == group ? key : key.substr(group.size() + 1), value);
      is_input = true;
    }
    if (!is_input) logs.set(name(key), value);
  }
  for (std::size_t i = 0; i < reducers.size(); ++i) {
    if (!inputs[i].empty()) logs.set(name(reducers[i].key), reducers[i].reduce(inputs[i]));
  }
}

bool Windows::follows(std::string_view key) const {
  return std::ranges::any_of(groups_,
                             [key](const std::string& group) { return is_within(key, group); });
}

Metrics Windows::push(std::int64_t step, const Metrics& tally) {
  for (const auto& [key, value] : tally) {
    if (std::holds_alternative<Reduced>(value) && follows(key))
      windows_.try_emplace(key, length_, step);
  }
  Metrics totals;
  for (auto& [key, window] : windows_) {
    const auto* value = tally.contains(key) ? std::get_if<Reduced>(&tally.at(key)) : nullptr;
    window.push(value != nullptr ? *value : Reduced{.weight = 0});
    if (const Reduced total = window.total(); total.weight > 0) totals.set(key, total);
  }
  return totals;
}

void Windows::warn_of_unused_groups() const {
  for (const std::string& group : groups_) {
    const auto is_inside = [&](const auto& entry) { return is_within(entry.first, group); };
    if (std::ranges::any_of(windows_, is_inside)) continue;
    log(LogLevel::warning,
        "TrainerOptions::windowed has {}, which train_step never returned. Name the step's own "
        "key, with no prefix.",
        quote(group));
  }
}

void Windows::restore(const std::string& key, std::int64_t steps,
                      const std::deque<Reduced>& values) {
  if (follows(key)) windows_.insert_or_assign(key, SlidingWindow{length_, steps, values});
}

SlidingWindow::SlidingWindow(std::int64_t length, std::int64_t end,
                             const std::deque<Reduced>& newest)
    : length_(length), end_(end - std::ssize(newest)) {
  for (const Reduced& value : newest) push(value);
}

void SlidingWindow::push(const Reduced& value) {
  values_.push_back(value);
  if (std::ssize(values_) > length_) values_.pop_front();
  current_block_ = combine(current_block_, value);
  if (++end_ % length_ != 0) return;

  current_block_.weight = 0;
  tails_.clear();
  for (const Reduced& older : values_ | std::views::reverse) {
    tails_.push_back(tails_.empty() ? older : combine(older, tails_.back()));
  }
}

Reduced SlidingWindow::total() const {
  if (tails_.empty()) return current_block_;
  const std::int64_t from_last_block = std::min(length_ - (end_ % length_), std::ssize(tails_));
  return combine(tails_[static_cast<std::size_t>(from_last_block - 1)], current_block_);
}

}  // namespace baton::detail
