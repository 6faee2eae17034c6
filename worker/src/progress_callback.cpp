#include <baton/progress_callback.hpp>
#include <baton/session.hpp>
#include <baton/trainer.hpp>

#include <fmt/core.h>

#include <utility>

#include "core/quantities.hpp"
#include "progress_display.hpp"
#include "progress_parts.hpp"

namespace baton {
namespace detail {

/// Times the steps of one attempt, and decides which lines to show. Only rank 0 has one.
class ProgressReporter {
 public:
  using Duration = std::chrono::duration<double>;

  ProgressReporter(Trainer& trainer, Duration line_interval)
      : trainer_(trainer),
        position_(trainer.position()),
        interval_(display_.has_terminal() ? Duration{0.1} : line_interval),
        first_step_(position_.step),
        ends_epoch_(position_.step > 0 && position_.step_in_epoch >= position_.steps_per_epoch) {}

  void begin_epoch() {
    epoch_start_ = Clock::now();
    saw_epoch_begin_ = true;
    ends_epoch_ = false;
    steps_ = {};
  }

  void begin_step() {
    if (lacks_bar()) show_training(Clock::now());
  }

  void end_step() {
    const auto now = record_end(steps_);
    ends_epoch_ = trainer_.batch()->ends_epoch();
    has_unshown_step_ = true;
    if (position_.step == first_step_ + 1 || is_due(now)) show_training(now);
  }

  void begin_batch() {
    if (position_.batch == 0) batches_ = {};
    if (lacks_bar() || (position_.batch == 0 && display_.has_terminal())) {
      show_sweep(Clock::now());
    }
  }

  void end_batch() {
    if (const auto now = record_end(batches_); is_due(now)) show_sweep(now);
  }

  void end_evaluation() {
    has_unshown_evaluation_ = true;
    if (!ends_epoch_) summarize_evaluation();  // Otherwise the epoch's summary follows.
  }

  void end_prediction() {
    ProgressLine line{{Kind::position, fmt::format("predicted at step {}", position_.step)}};
    add_sweep_metrics(line, trainer_.logs(), trainer_.options().predictions);
    display_.print(line);
  }

  void end_epoch() {
    ProgressLine line{{Kind::position, epoch_label(position_) + " done"}};
    add_epoch_metrics(line, trainer_.logs());
    add_sweep_metrics(line, trainer_.logs(), trainer_.options().evaluations);
    add_learning_rates(line, trainer_.logs());
    add_step_time(line, steps_, "step");
    line.push_back({Kind::elapsed, fmt::format("took {}{}", elapsed_in_epoch(Clock::now()),
                                               saw_epoch_begin_ ? "" : " since the resume")});
    display_.print(line);
    ends_epoch_ = has_unshown_step_ = has_unshown_evaluation_ = false;
  }

  void end_training() {
    if (has_unshown_evaluation_) summarize_evaluation();
    if (has_unshown_step_) {
      ProgressLine line{{Kind::position, fmt::format("ended at step {}", position_.step)}};
      add_step_metrics(line, trainer_.logs());
      add_learning_rates(line, trainer_.logs());
      add_step_time(line, steps_, "step");
      display_.print(line);
    }
    erase_bar();
  }

  void erase_bar() { display_.erase_bar(); }

 private:
  using Clock = std::chrono::steady_clock;
  using Kind = ProgressPart::Kind;

  struct Timing {
    Duration time{};
    double count = 0;
  };

  /// A step's time runs from the end of the one before, so it includes reading and saving.
  Clock::time_point record_end(Timing& timing) {
    const auto now = Clock::now();
    timing.time += now - std::exchange(last_end_, now);
    ++timing.count;
    return now;
  }

  [[nodiscard]] bool lacks_bar() const { return display_.has_terminal() && !display_.shows_bar(); }
  [[nodiscard]] bool is_due(Clock::time_point now) const { return now - shown_at_ >= interval_; }
  [[nodiscard]] std::string elapsed_in_epoch(Clock::time_point now) const {
    return format_duration(now - epoch_start_);
  }

  static void add_step_time(ProgressLine& line, const Timing& timing, std::string_view unit) {
    if (timing.count == 0) return;
    line.push_back({Kind::step_time,
                    fmt::format("{}/{}", format_step_time(timing.time / timing.count), unit)});
  }

  static void add_eta(ProgressLine& line, const Timing& timing, std::int64_t left) {
    if (timing.count == 0) return;
    const Duration eta = timing.time / timing.count * static_cast<double>(left);
    line.push_back({Kind::eta, eta.count() < 9.995 ? fmt::format("eta {:.0f}s", eta.count())
                                                   : "eta " + format_duration(eta)});
  }

  void show_training(Clock::time_point now) {
    const std::int64_t steps = steps_of_this_epoch(position_);
    ProgressLine line{{Kind::position, fmt::format("{} {}/{}", epoch_label(position_),
                                                   position_.step_in_epoch, steps)}};
    add_step_metrics(line, trainer_.logs());
    add_learning_rates(line, trainer_.logs());
    add_step_time(line, steps_, "step");
    line.push_back({Kind::elapsed, "elapsed " + elapsed_in_epoch(now)});
    if (position_.total_steps != endless) {
      // At the pace of the whole attempt, which includes the time spent in evaluations.
      add_eta(line, {now - start_, static_cast<double>(position_.step - first_step_)},
              position_.total_steps - position_.step);
    }
    show(std::move(line), position_.step_in_epoch, steps, now);
  }

  void show_sweep(Clock::time_point now) {
    ProgressLine line{{Kind::position, fmt::format("{} {}/{}", progress_text(position_.dataset),
                                                   position_.batch, position_.batches)}};
    add_batch_metrics(line, trainer_.logs(), position_.dataset);
    add_step_time(line, batches_, "batch");
    add_eta(line, batches_, position_.batches - position_.batch);
    show(std::move(line), position_.batch, position_.batches, now);
  }

  void show(ProgressLine line, std::int64_t done, std::int64_t all, Clock::time_point now) {
    shown_at_ = now;
    if (display_.has_terminal()) {
      display_.draw_bar(std::move(line),
                        all > 0 ? static_cast<double>(done) / static_cast<double>(all) : 0);
    } else {
      display_.print(line);
    }
  }

  void summarize_evaluation() {
    ProgressLine line{{Kind::position, fmt::format("evaluated at step {}", position_.step)}};
    add_sweep_metrics(line, trainer_.logs(), trainer_.options().evaluations);
    display_.print(line);
    has_unshown_evaluation_ = false;
  }

  Trainer& trainer_;
  const Position& position_;
  ProgressDisplay display_;
  Duration interval_;
  std::int64_t first_step_;

  Clock::time_point start_ = Clock::now();
  Clock::time_point epoch_start_ = start_;
  Clock::time_point last_end_ = start_;
  Clock::time_point shown_at_ = start_;
  Timing steps_;    ///< In this epoch.
  Timing batches_;  ///< Of the dataset that is being evaluated or predicted on.

  bool ends_epoch_;  ///< The last step was an epoch's last.
  bool saw_epoch_begin_ = false;
  bool has_unshown_step_ = false;
  bool has_unshown_evaluation_ = false;
};

}  // namespace detail

ProgressCallback::ProgressCallback(std::chrono::duration<double> line_interval)
    : line_interval_(line_interval) {}
ProgressCallback::ProgressCallback(ProgressCallback&& other) noexcept = default;
ProgressCallback& ProgressCallback::operator=(ProgressCallback&& other) noexcept = default;
ProgressCallback::~ProgressCallback() = default;

void ProgressCallback::on_setup_end(Trainer& trainer) {
  if (session::get_world_rank() != 0) return;
  reporter_ = std::make_unique<detail::ProgressReporter>(trainer, line_interval_);
}

void ProgressCallback::on_train_end(Trainer& /*trainer*/) {
  if (reporter_) reporter_->end_training();
}

void ProgressCallback::on_epoch_begin(Trainer& /*trainer*/) {
  if (reporter_) reporter_->begin_epoch();
}

void ProgressCallback::on_epoch_end(Trainer& /*trainer*/) {
  if (reporter_) reporter_->end_epoch();
}

void ProgressCallback::on_train_step_begin(Trainer& /*trainer*/) {
  if (reporter_) reporter_->begin_step();
}

void ProgressCallback::on_train_step_end(Trainer& /*trainer*/) {
  if (reporter_) reporter_->end_step();
}

void ProgressCallback::on_evaluate_end(Trainer& /*trainer*/) {
  if (reporter_) reporter_->end_evaluation();
}

void ProgressCallback::on_evaluate_step_begin(Trainer& /*trainer*/) {
  if (reporter_) reporter_->begin_batch();
}

void ProgressCallback::on_evaluate_step_end(Trainer& /*trainer*/) {
  if (reporter_) reporter_->end_batch();
}

void ProgressCallback::on_predict_end(Trainer& /*trainer*/) {
  if (reporter_) reporter_->end_prediction();
}

void ProgressCallback::on_predict_step_begin(Trainer& /*trainer*/) {
  if (reporter_) reporter_->begin_batch();
}

void ProgressCallback::on_predict_step_end(Trainer& /*trainer*/) {
  if (reporter_) reporter_->end_batch();
}

// A save may end the run with no further hook, and the bar must not be left on the terminal.
void ProgressCallback::on_save(Trainer& /*trainer*/) {
  if (reporter_) reporter_->erase_bar();
}

}  // namespace baton
