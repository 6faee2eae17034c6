#include <baton/trackers.hpp>

#include <algorithm>
#include <atomic>
#include <charconv>
#include <chrono>
#include <cstring>
#include <map>
#include <utility>
#include <vector>

#include "core/log.hpp"
#include "mlflow/artifacts.hpp"
#include "mlflow/client.hpp"
#include "mlflow/find_run.hpp"
#include "mlflow/remote_run.hpp"
#include "trackers/known.hpp"

namespace baton::detail::mlflow {
namespace {

/// The server has all of the reports up to this one.
constexpr const char* kIterationTag = "baton.iteration";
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

/// Numbers are metrics. Each string is a tag, which holds the last value.
std::vector<Item> report_items(std::span<const TrackedReport> reports) {
  std::vector<Item> items;
  std::map<std::string, std::string> texts;
  for (const TrackedReport& report : reports) {
    for (const auto& [key, value] : report.metrics) {
      if (const auto* text = std::get_if<std::string>(&value)) {
        texts[key] = *text;
      } else {
        items.push_back({.key = key,
                         .number = report.metrics.number(key),
                         .step = report.iteration,
                         .time = milliseconds_of(report.time)});
      }
    }
  }
  for (const auto& [key, text] : texts) {
    items.push_back({.kind = Item::Kind::tag, .key = key, .text = text});
  }
  return items;
}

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
    auto flags = flags_with_values(
        {{"--uri", without_credentials(options_.uri)}, {"--run-name", options_.run_name}});
    if (options_.upload_best_checkpoint) flags.emplace_back("--upload-best-checkpoint");
    return flags;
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
    run_ = std::make_unique<RemoteRun>(*client_, find_or_create_run(*client_, run, name));
    if (!std::exchange(has_asked_version_, true)) warn_of_old_server();
    artifacts_ = std::make_unique<Artifacts>(*client_, run_->artifact_uri());
    if (!options_.run_name.empty()) run_->set_name(name);
    // A finished run is reopened only by a new report.
    if (run_->status() != "FINISHED") run_->set_status("RUNNING");

    std::vector<Item> params;
    for (const Metrics::Entry& entry : run.params) params.push_back(param_item(entry));
    run_->store(params);

    const std::string held = run_->tag(kIterationTag);
    iteration_ = 0;
    std::from_chars(held.data(), held.data() + held.size(), iteration_);
    iteration_ = std::max<std::int64_t>(iteration_, 0);
    return iteration_;
  }

  void log(std::span<const TrackedReport> reports) override {
    if (reports.empty()) return;
    run_->set_status("RUNNING");
    std::vector<Item> items = report_items(reports);
    if (queue_images(reports)) items.push_back(own_tag("mlflow.loggedImages", "True"));
    iteration_ = reports.back().iteration;
    if (try_to_send_images()) items.push_back(own_tag(kIterationTag, std::to_string(iteration_)));
    run_->store(items);
  }

  void close(const Result& result) override {
    std::vector<Item> tags{own_tag("baton.status", std::string{to_string(result.status)})};
    if (!result.error.empty() || !run_->tag("baton.error").empty()) {
      tags.push_back(own_tag("baton.error", result.error));
    }
    run_->store(tags);
    run_->set_status(run_status(result.status));

    artifacts_->send();
    run_->store(std::vector{own_tag(kIterationTag, std::to_string(iteration_))});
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
    client_ = std::make_unique<Client>(read_endpoint(options_.uri), cancelled_);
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
  std::chrono::steady_clock::time_point next_images_{};
  bool has_warned_ = false;
  bool has_asked_version_ = false;
};

}  // namespace
}  // namespace baton::detail::mlflow

std::shared_ptr<baton::Tracker> baton::trackers::mlflow(MlflowOptions options) {
  return std::make_shared<detail::mlflow::MlflowTracker>(std::move(options));
}
