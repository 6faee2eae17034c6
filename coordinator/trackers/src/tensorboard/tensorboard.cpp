#include <baton/error.hpp>
#include <baton/trackers.hpp>

#include <atomic>
#include <unordered_map>

#include "core/files.hpp"
#include "tensorboard/event_folder.hpp"
#include "tensorboard/events.hpp"

namespace baton::detail::tensorboard {
namespace {

class TensorBoardTracker final : public Tracker {
 public:
  [[nodiscard]] std::string name() const override { return "tensorboard"; }
  [[nodiscard]] Pace pace() const override { return Pace::retracting; }

  void check() override { cancelled_ = false; }
  void cancel() noexcept override { cancelled_ = true; }

  std::int64_t open(const TrackedRun& run, std::int64_t cursor) override {
    folder_.reset();
    throw_if_cancelled();
    shown_texts_.clear();
    started_ = run.started;
    folder_ = std::make_unique<EventFolder>(run.trial_dir / "tensorboard", cursor);
    folder_->set_params(params_file(run.params, run.started));
    return folder_->last().step;
  }

  void log(std::span<const TrackedReport> reports) override {
    records_.clear();
    for (const TrackedReport& report : reports) {
      throw_if_cancelled();
      const Moment moment{.step = report.iteration, .time = report.time};
      SummaryRecord record;
      for (const Metrics::Entry& metric : report.metrics) add_metric(record, metric);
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

  void close(const Result& result) override {
    throw_if_cancelled();
    // The time is not the clock's, so that closing again writes the same bytes.
    Moment end = folder().last();
    if (end.step == 0) end.time = started_;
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

  // A tag keeps the kind of its first value, so text and images have endings of their own.
  void add_metric(SummaryRecord& record, const Metrics::Entry& metric) {
    if (const std::optional<double> number = number_in(metric.value)) {
      record.add_scalar(metric.key, *number);
      return;
    }
    const auto& text = std::get<std::string>(metric.value);
    const auto [shown, is_new] = shown_texts_.try_emplace(metric.key, text);
    if (!is_new && shown->second == text) return;
    shown->second = text;
    record.add_text(metric.key + "/text", text);
  }

  std::unique_ptr<EventFolder> folder_;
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
