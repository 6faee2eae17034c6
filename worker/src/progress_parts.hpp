#pragma once

// How the logs and the position read in a progress line.

#include <baton/metrics.hpp>
#include <baton/trainer.hpp>

#include <chrono>
#include <string>
#include <string_view>

#include "progress_display.hpp"

namespace baton::detail {

/// Users' text, cut if it is long, with its control characters spelled out.
std::string progress_text(std::string_view text);

/// Such as `42us`, `3.5ms` or `1.20s`.
std::string format_step_time(std::chrono::duration<double> time);

/// `epoch 2/3`, or `epoch 2` in an endless run. It counts from 1.
std::string epoch_label(const Position& position);
/// Fewer than a whole epoch's if the run's limit comes first.
std::int64_t steps_of_this_epoch(const Position& position);

/// Those of the last step, each over its window if it has one.
void add_step_metrics(ProgressLine& line, const Metrics& logs);
/// Those of the last batch of an evaluation or a prediction.
void add_batch_metrics(ProgressLine& line, const Metrics& logs, const std::string& dataset);
void add_epoch_metrics(ProgressLine& line, const Metrics& logs);
/// The results on whole datasets.
void add_sweep_metrics(ProgressLine& line, const Metrics& logs, const std::vector<Sweep>& sweeps);
void add_learning_rates(ProgressLine& line, const Metrics& logs);

}  // namespace baton::detail
