#include <baton/error.hpp>
#include <baton/trackers.hpp>

#include <fmt/core.h>

#include <cerrno>
#include <chrono>
#include <mutex>
#include <nlohmann/json.hpp>
#include <system_error>
#include <utility>
#include <vector>

#include "core/file_system.hpp"
#include "core/json.hpp"
#include "core/process.hpp"
#include "core/text.hpp"
#include "sdk/requests.hpp"
#include "sdk/side_process.hpp"
#include "trackers/known.hpp"

namespace baton::detail {
namespace {

/// How long the side process may be silent. Training waits only for the first.
constexpr std::chrono::seconds kPythonStartTimeout{30};
constexpr std::chrono::minutes kSdkTimeout{10};

/// Feeds a vendor's Python SDK. The side process lives from `open` to `close` or the first error,
/// and keeps the record of what is stored.
class SdkTracker final : public Tracker, public Syncable {
 public:
  SdkTracker(std::string vendor, std::filesystem::path python, Pace pace, Metrics options,
             std::vector<std::string> flags)
      : vendor_(std::move(vendor)),
        python_(std::move(python)),
        pace_(pace),
        options_(std::move(options)),
        flags_(std::move(flags)) {}

  [[nodiscard]] std::string name() const override { return vendor_; }
  [[nodiscard]] Pace pace() const override { return pace_; }

  [[nodiscard]] std::vector<std::string> sync_flags() const override { return flags_; }
  void feed_from_outside() override {
    status_if_cut_off_ = Status::running;
    options_.set("from_outside", true);
  }
  void feed_as_before(const std::vector<std::string>& flags, const Path& python) override {
    flags_ = flags;
    python_ = python;
    options_.set("as_before", true);
  }
  void let_go() noexcept override { stop(); }

  void check() override {
    {
      const std::scoped_lock lock{mutex_};
      is_cancelled_ = false;
    }
    start();
    stop();
  }

  std::int64_t open(const TrackedRun& run, std::int64_t /*cursor*/) override {
    trial_dir_ = std::filesystem::absolute(run.trial_dir);
    start();
    const std::string request = open_request(run, options_, status_if_cut_off_);
    return whole_number_at(call(request, kSdkTimeout), "iteration");
  }

  void log(std::span<const TrackedReport> reports) override {
    call(log_request(reports, trial_dir_), kSdkTimeout);
  }

  void log_scores(std::span<const TrackedReport> scores) override { log(scores); }

  void close(const Result& result) override {
    call(close_request(result.status), kSdkTimeout);
    stop();
  }

  void cancel() noexcept override {
    const std::scoped_lock lock{mutex_};
    is_cancelled_ = true;
    if (process_) process_->hang_up();
  }

 private:
  [[nodiscard]] std::string python() const {
    return python_.empty() ? environment("BATON_PYTHON").value_or("python3") : python_.string();
  }

  void throw_if_cancelled() {
    const std::scoped_lock lock{mutex_};
    if (is_cancelled_) throw Error("the time to wait for its SDK is up");
  }

  /// Its greeting says whether the SDK is installed.
  void start() {
    stop();
    throw_if_cancelled();
    try {
      auto process = std::make_unique<SideProcess>(adapter_command(python(), vendor_));
      const std::scoped_lock lock{mutex_};
      process_ = std::move(process);
    } catch (const IoError& error) {
      const auto text = fmt::format("cannot start {}: {}", quote(python()),
                                    std::generic_category().message(error.code()));
      if (error.code() != ENOENT && error.code() != EACCES) throw Error(text);
      throw Refusal(text + ". Set BATON_PYTHON to a Python that has the SDK");
    }
    call(adapter_request(), kPythonStartTimeout);
  }

  void stop() {
    std::unique_ptr<SideProcess> last;  // Reaped after the lock is released.
    const std::scoped_lock lock{mutex_};
    last.swap(process_);
  }

  Json call(std::string_view request, SideProcess::Duration timeout) {
    try {
      throw_if_cancelled();
      if (!process_) throw Error("it is not open");
      process_->send(request, timeout);
      Json reply = await_reply(timeout);
      if (!reply.contains("error")) return reply;
      const auto text = reply.at("error").get<std::string>();
      if (reply.value("refused", false)) throw Refusal(text);
      throw Error(text);
    } catch (...) {
      stop();
      throw;
    }
  }

  Json await_reply(SideProcess::Duration timeout) {
    // Other lines are Python's own complaints, from before the adapter took over.
    std::string last_words;
    while (const auto line = process_->receive_line(timeout)) {
      if (line->starts_with(R"({"baton":)")) return parse_json(*line).at("baton");
      if (!line->empty()) last_words = ": " + quote(*line);
    }
    throw_if_cancelled();
    throw Error(
        fmt::format("its side process, {}, {}{}", quote(python()), process_->fate(), last_words));
  }

  std::string vendor_;
  std::filesystem::path python_;
  Pace pace_;
  Metrics options_;
  std::vector<std::string> flags_;
  Status status_if_cut_off_ = Status::failed;
  std::filesystem::path trial_dir_;

  /// `cancel` reads `process_`, which only the tracker's own thread changes.
  std::mutex mutex_;
  std::unique_ptr<SideProcess> process_;
  bool is_cancelled_ = false;
};

}  // namespace
}  // namespace baton::detail

namespace baton::trackers {

std::shared_ptr<Tracker> wandb(WandbOptions options) {
  auto flags = detail::flags_with_values({{"--project", options.project},
                                          {"--entity", options.entity},
                                          {"--run-name", options.run_name},
                                          {"--step-metric", options.step_metric}});
  if (options.offline) flags.emplace_back("--offline");
  return std::make_shared<detail::SdkTracker>(
      "wandb", std::move(options.python),
      options.live ? Tracker::Pace::live : Tracker::Pace::committed,
      Metrics{{"project", options.project},
              {"entity", options.entity},
              {"run_name", options.run_name},
              {"step_metric", options.step_metric},
              {"offline", options.offline}},
      std::move(flags));
}

std::shared_ptr<Tracker> comet(CometOptions options) {
  // `baton sync` may run in another folder. The side process expands a tilde.
  std::filesystem::path folder = options.offline_folder;
  if (!folder.empty() && !folder.native().starts_with('~'))
    folder = std::filesystem::absolute(folder);
  auto flags = detail::flags_with_values({{"--project", options.project},
                                          {"--workspace", options.workspace},
                                          {"--run-name", options.run_name},
                                          {"--offline-folder", folder.native()}});
  return std::make_shared<detail::SdkTracker>(
      "comet", std::move(options.python),
      options.live ? Tracker::Pace::live : Tracker::Pace::committed,
      Metrics{{"project", options.project},
              {"workspace", options.workspace},
              {"run_name", options.run_name},
              {"offline_folder", folder.string()}},
      std::move(flags));
}

}  // namespace baton::trackers
