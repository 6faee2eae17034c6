#include <baton/error.hpp>
#include <baton/trackers.hpp>

#include <atomic>
#include <unordered_map>

#include "core/files.hpp"
#include "tensorboard/event_folder.hpp"
#include "tensorboard/events.hpp"
#include "tensorboard/score_folder.hpp"
#include "trackers/known.hpp"

namespace baton::detail::tensorboard {
namespace {

Moment moment_of(const TrackedReport& report) {
  return {report.step, report.time, report.iteration, report.score_id};
}

// A tag keeps the kind of its first value, so text and images have endings of their own.
void add_value(SummaryRecord& record, const Metrics::Entry& metric) {
  if (const std::optional<double> number = number_in(metric.value)) {
    record.add_scalar(metric.key, *number);
  } else {
    record.add_text(metric.key + "/text", std::get<std::string>(metric.value));
  }
}

class TensorBoardTracker final : public Tracker, public Syncable {
 public:
  [[nodiscard]] std::string name() const override { return "tensorboard"; }
  [[nodiscard]] Pace pace() const override { return Pace::retracting; }
  [[nodiscard]] std::vector<std::string> sync_flags() const override { return {}; }

  void check() override { cancelled_ = false; }
  void cancel() noexcept override { cancelled_ = true; }

  std::int64_t open(const TrackedRun& run, std::int64_t cursor) override {
    folder_.reset();
    throw_if_cancelled();
    shown_texts_.clear();
    started_ = run.started;
    folder_ = std::make_unique<EventFolder>(run.trial_dir / "tensorboard", cursor);
    folder_->set_params(params_file(run.params, run.started));
    scores_ = std::make_unique<ScoreFolder>(run.trial_dir / "tensorboard/scores", cursor);
    return folder_->last().iteration;
  }

  void log(std::span<const TrackedReport> reports) override {
    records_.clear();
    for (const TrackedReport& report : reports) {
      throw_if_cancelled();
      const Moment moment = moment_of(report);
      SummaryRecord record;
      for (const Metrics::Entry& metric : report.metrics) {
        if (is_news(metric)) add_value(record, metric);
      }
      for (const TrackedImage& image : report.images) {
        record.add_image(image.key + "/image", read_file(image.file, kLargestImage));
      }
      records_ += record.at(moment);
      if (&report == &reports.back() || records_.size() >= kLargestWrite) {
        folder().append(records_, moment);
        records_.clear();
      }
    }
  }

  void log_scores(std::span<const TrackedReport> scores) override {
    throw_if_cancelled();
    ScoreFolder::Records records;
    for (const TrackedReport& score : scores) {
      SummaryRecord record;
      for (const Metrics::Entry& metric : score.metrics) add_value(record, metric);
      records[{score.iteration, score.score_id}] = record.at(moment_of(score));
    }
    scores_->add(std::move(records));
  }

  void close(const Result& result) override {
    throw_if_cancelled();
    // The time is not the clock's, so that closing again writes the same bytes.
    Moment end = folder().last();
    if (end.iteration == 0) end.time = started_;
    folder().set_status(result.status == Status::running ? "" : status_file(result, end));
    folder_.reset();
  }

 private:
  static constexpr std::size_t kLargestWrite = std::size_t{4} << 20;
  static constexpr std::int64_t kLargestImage = std::int64_t{2} << 30;

  void throw_if_cancelled() const {
    if (cancelled_) throw Error("the time to write TensorBoard's files is up");
  }

  EventFolder& folder() {
    if (!folder_) throw Error("the TensorBoard tracker is not open");
    return *folder_;
  }

  /// A string is shown only when it changes.
  bool is_news(const Metrics::Entry& metric) {
    const auto* text = std::get_if<std::string>(&metric.value);
    if (text == nullptr) return true;
    const auto [shown, is_new] = shown_texts_.try_emplace(metric.key, *text);
    return is_new || std::exchange(shown->second, *text) != *text;
  }

  std::unique_ptr<EventFolder> folder_;
  std::unique_ptr<ScoreFolder> scores_;
  double started_ = 0;
  std::string records_;  ///< Kept for its capacity.
  std::unordered_map<std::string, std::string> shown_texts_;
  std::atomic<bool> cancelled_ = false;
};

}  // namespace
}  // namespace baton::detail::tensorboard

std::shared_ptr<baton::Tracker> baton::trackers::tensorboard() {
  return std::make_shared<detail::tensorboard::TensorBoardTracker>();
}
