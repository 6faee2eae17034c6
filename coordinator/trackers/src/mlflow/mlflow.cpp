#include <baton/trackers.hpp>

#include <fmt/core.h>

#include <algorithm>
#include <atomic>
#include <chrono>
#include <cstring>
#include <functional>
#include <map>
#include <set>
#include <sstream>
#include <utility>
#include <vector>

#include "core/log.hpp"
#include "core/process.hpp"
#include "mlflow/artifacts.hpp"
#include "mlflow/client.hpp"
#include "mlflow/find_run.hpp"
#include "mlflow/remote_run.hpp"
#include "trackers/known.hpp"

namespace baton::detail::mlflow {
namespace {

/// The server has all of the reports up to this one.
constexpr const char* kIterationTag = "baton.iteration";
/// That report's iteration, step and time. It goes first, and counts for more.
constexpr const char* kLastReportTag = "baton.last_report";
/// Names the checkpoint once all its files have arrived.
constexpr const char* kBestTag = "baton.best_checkpoint";
constexpr std::chrono::minutes kPauseAfterFailedImages{1};

Item own_tag(std::string key, std::string text) {
  return {.kind = Item::Kind::own_tag, .key = std::move(key), .text = std::move(text)};
}

Item param_item(const Metrics::Entry& entry) {
  Item item{.kind = Item::Kind::param, .key = entry.key};
  if (const auto* text = std::get_if<std::string>(&entry.value)) {
    item.text = *text;
  } else {
    item.text = to_json_text(entry.value);
    std::erase(item.text, '"');  // Around NaN and the infinities.
  }
  return item;
}

/// Where a report or a score lies in MLflow. Of the values at one step it shows the latest, and it
/// takes two with the same time for a repeat. So the times at a step must differ, and must be the
/// same whenever they are sent.
struct Stamp {
  std::int64_t step = -1;
  std::int64_t time = 0;
  Item::Order order = Item::Order::later_step;
};

Stamp stamp_after(const Stamp& last, const TrackedReport& report) {
  const std::int64_t time = milliseconds_of(report.time);
  if (report.step != last.step) return {report.step, time};
  return {report.step, std::max(time, last.time + 1), Item::Order::same_step};
}

/// Numbers are metrics. Each string is a tag, which holds the last value.
std::vector<Item> report_items(std::span<const TrackedReport> reports,
                               const std::function<Stamp(const TrackedReport&)>& stamp_of) {
  std::vector<Item> items;
  std::map<std::string, std::string> texts;
  for (const TrackedReport& report : reports) {
    const Stamp stamp = stamp_of(report);
    for (const auto& [key, value] : report.metrics) {
      if (const auto* text = std::get_if<std::string>(&value)) {
        texts[key] = *text;
      } else {
        items.push_back({.key = key,
                         .number = report.metrics.number(key),
                         .step = stamp.step,
                         .time = stamp.time,
                         .order = stamp.order});
      }
    }
  }
  for (const auto& [key, text] : texts) {
    items.push_back({.kind = Item::Kind::tag, .key = key, .text = text});
  }
  return items;
}

std::string uri_from_variable() { return environment("MLFLOW_TRACKING_URI").value_or(""); }

std::string_view run_status(Status status) {
  if (status == Status::running) return "RUNNING";
  if (status == Status::finished) return "FINISHED";
  return status == Status::preempted ? "KILLED" : "FAILED";
}

class MlflowTracker final : public Tracker, public Syncable {
 public:
  explicit MlflowTracker(trackers::MlflowOptions options) : options_(std::move(options)) {}

  [[nodiscard]] std::string name() const override { return "mlflow"; }
  [[nodiscard]] Pace pace() const override { return options_.live ? Pace::live : Pace::committed; }

  [[nodiscard]] std::vector<std::string> sync_flags() const override {
    const std::string uri = options_.uri.empty() ? uri_from_variable() : options_.uri;
    auto flags =
        flags_with_values({{"--uri", without_credentials(uri)}, {"--run-name", options_.run_name}});
    if (options_.upload_best_checkpoint) flags.emplace_back("--upload-best-checkpoint");
    return flags;
  }

  void feed_as_before(const std::vector<std::string>& flags, const Path& /*python*/) override {
    is_as_before_ = true;
    if (flags.size() >= 2 && flags[0] == "--uri" &&
        flags[1] != without_credentials(uri_from_variable())) {
      options_.uri = flags[1];
    }
  }

  void check() override {
    cancelled_ = false;
    has_warned_ = false;
    connect();
  }

  /// The cursor may be another server's, so only this server's word counts.
  std::int64_t open(const TrackedRun& run, std::int64_t /*cursor*/) override {
    if (!client_) connect();
    const std::string& name = options_.run_name.empty() ? run.trial : options_.run_name;
    run_ = std::make_unique<RemoteRun>(*client_, is_as_before_
                                                     ? find_run(*client_, run)
                                                     : find_or_create_run(*client_, run, name));
    if (!std::exchange(has_asked_version_, true)) warn_of_old_server();
    artifacts_ = std::make_unique<Artifacts>(*client_, run_->artifact_uri());
    if (!options_.run_name.empty()) run_->set_name(name);
    // A finished run is reopened only by a new report.
    if (run_->status() != "FINISHED") run_->set_status("RUNNING");

    std::vector<Item> params;
    for (const Metrics::Entry& entry : run.params) params.push_back(param_item(entry));
    run_->store(params);

    const std::string held = run_->tag(kLastReportTag);
    iteration_ = 0;
    last_ = {};
    score_stamps_.clear();
    std::istringstream{held.empty() ? run_->tag(kIterationTag) : held} >> iteration_ >>
        last_.step >> last_.time;
    iteration_ = std::max<std::int64_t>(iteration_, 0);
    return iteration_;
  }

  void log(std::span<const TrackedReport> reports) override {
    if (reports.empty()) return;
    run_->set_status("RUNNING");
    std::vector<Item> items = report_items(
        reports, [this](const TrackedReport& one) { return last_ = stamp_after(last_, one); });
    if (queue_images(reports)) items.push_back(own_tag("mlflow.loggedImages", "True"));
    iteration_ = reports.back().iteration;
    if (try_to_send_images()) std::ranges::copy(progress_tags(), std::back_inserter(items));
    run_->store(items);
  }

  void log_scores(std::span<const TrackedReport> scores) override {
    run_->store(report_items(scores, [this](const TrackedReport& score) {
      Stamp stamp{score.step, milliseconds_of(score.time), Item::Order::any};
      while (!score_stamps_.emplace(stamp.step, stamp.time).second) ++stamp.time;
      return stamp;
    }));
  }

  void close(const Result& result) override {
    std::vector<Item> tags{own_tag("baton.status", std::string{to_string(result.status)})};
    if (!result.error.empty() || !run_->tag("baton.error").empty()) {
      tags.push_back(own_tag("baton.error", result.error));
    }
    run_->store(tags);
    run_->set_status(run_status(result.status));

    artifacts_->send();
    run_->store(progress_tags());
    if (options_.upload_best_checkpoint && result.status == Status::finished &&
        result.best_checkpoint) {
      upload(result.best_checkpoint->path());
    }
  }

  void cancel() noexcept override { cancelled_ = true; }

 private:
  void connect() {
    artifacts_.reset();
    run_.reset();
    Endpoint endpoint = read_endpoint(options_.uri);
    // This process's credentials are not for a server that only a file in the trial names.
    if (is_as_before_ && !options_.uri.empty()) {
      endpoint.username = endpoint.password = endpoint.token = endpoint.client_certificate = "";
    }
    client_ = std::make_unique<Client>(std::move(endpoint), cancelled_);
  }

  [[nodiscard]] std::vector<Item> progress_tags() const {
    return {own_tag(kLastReportTag, fmt::format("{} {} {}", iteration_, last_.step, last_.time)),
            own_tag(kIterationTag, std::to_string(iteration_))};
  }

  void warn_of_old_server() {
    constexpr const char* kOldest = "2.3";
    const std::string version = client_->version();
    if (version.find('.') == std::string::npos || ::strverscmp(version.c_str(), kOldest) >= 0)
      return;
    detail::log(LogLevel::warning, "{} runs MLflow {}, and the oldest that Baton supports is {}",
                client_->url(), version, kOldest);
  }

  bool can_upload() {
    if (!artifacts_->are_served() && !std::exchange(has_warned_, true)) {
      detail::log(LogLevel::warning,
                  "MLflow gets the metrics, but no images or checkpoints: {} does not serve this "
                  "experiment's artifacts. It does for experiments that are created while `mlflow "
                  "server` runs with --serve-artifacts.",
                  client_->url());
    }
    return artifacts_->are_served();
  }

  bool queue_images(std::span<const TrackedReport> reports) {
    bool has_any = false;
    for (const TrackedReport& report : reports) {
      if (report.images.empty() || !can_upload()) continue;
      for (const TrackedImage& image : report.images) artifacts_->add_image(image, report);
      has_any = true;
    }
    return has_any;
  }

  /// A broken artifact store must not hold up the metrics. The images wait, and so does
  /// kIterationTag, so that a later sync has them again. `close` reports a failure that lasts.
  bool try_to_send_images() {
    if (std::chrono::steady_clock::now() < next_images_) return false;
    try {
      artifacts_->send();
      return true;
    } catch (const Error&) {
      next_images_ = std::chrono::steady_clock::now() + kPauseAfterFailedImages;
      return false;
    }
  }

  void upload(const Path& checkpoint) {
    const std::string to = "checkpoints/" + checkpoint.filename().string();
    if (run_->tag(kBestTag) == to || !can_upload()) return;
    artifacts_->add_tree(checkpoint, to);
    artifacts_->send();
    run_->store(std::vector{own_tag(kBestTag, to)});
  }

  trackers::MlflowOptions options_;
  std::atomic<bool> cancelled_ = false;
  std::unique_ptr<Client> client_;
  std::unique_ptr<RemoteRun> run_;
  std::unique_ptr<Artifacts> artifacts_;
  std::int64_t iteration_ = 0;
  Stamp last_;  ///< Of the report with that iteration.
  std::set<std::pair<std::int64_t, std::int64_t>> score_stamps_;
  bool is_as_before_ = false;
  std::chrono::steady_clock::time_point next_images_{};
  bool has_warned_ = false;
  bool has_asked_version_ = false;
};

}  // namespace
}  // namespace baton::detail::mlflow

std::shared_ptr<baton::Tracker> baton::trackers::mlflow(MlflowOptions options) {
  return std::make_shared<detail::mlflow::MlflowTracker>(std::move(options));
}
