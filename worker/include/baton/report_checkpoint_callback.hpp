#pragma once

#include <baton/callback.hpp>
#include <baton/triggers.hpp>

#include <initializer_list>
#include <map>
#include <set>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

namespace baton {

namespace detail {
class TrainerLoop;
}

/// Which of the logs to report: all of them, one key, a list such as `{"lr", "train/loss"}`, or a
/// map from new names to keys such as `{{"loss", "train/loss"}}`.
class MetricChoice {
  /// A key, or `{name, key}`. As a std::string, the latter would be read as two iterators.
  struct Item {
    Item(const char* own) : name(own), key(own) {}
    Item(const std::string& own) : name(own), key(own) {}
    Item(std::string new_name, std::string own) : name(std::move(new_name)), key(std::move(own)) {}

    std::string name;
    std::string key;
  };

 public:
  MetricChoice() = default;
  MetricChoice(const char* key) : keys_{{key, key}} {}
  MetricChoice(const std::string& key) : keys_{{key, key}} {}
  MetricChoice(std::initializer_list<Item> list) {
    for (const Item& item : list) keys_.emplace(item.name, item.key);
  }
  MetricChoice(const std::vector<std::string>& list) {
    for (const std::string& key : list) keys_.emplace(key, key);
  }
  MetricChoice(std::map<std::string, std::string> renamed) : keys_(std::move(renamed)) {}

  bool operator==(const MetricChoice&) const = default;

 private:
  friend class ReportCheckpointCallback;

  std::map<std::string, std::string> keys_;  ///< Empty for all.
};

struct ReportCheckpointOptions {
  /// A trigger is epoch, train_batch, test_batch, predict_batch, train, test or predict, followed
  /// by _begin or _end. "test" is evaluation.
  Names checkpoint_on = "epoch_end";
  Names report_metrics_on = "epoch_end";
  MetricChoice metrics{};
};

/// Reports the logs at some events, and saves at some. An event whose logs have none of the
/// chosen metrics makes no report, unless it saves, when it reports all the logs. It only makes
/// requests: the Trainer reports and saves, and `Trainer::run` throws if that fails.
class ReportCheckpointCallback final : public detail::TriggeredCallback {
 public:
  /// Throws Refusal, listing the triggers, for a wrong one.
  explicit ReportCheckpointCallback(ReportCheckpointOptions options = {});

  void on_train_end(Trainer& trainer) override;

 private:
  friend class detail::TrainerLoop;

  /// Those of the chosen metrics that `logs` has, under their new names.
  [[nodiscard]] Metrics choose(const Metrics& logs) const;
  void handle(Trainer& trainer, std::string_view trigger) override;

  ReportCheckpointOptions options_;
  std::set<std::string> found_;   ///< The chosen keys that some event's logs had,
  std::set<std::string> missed_;  ///< and those that some event's logs lacked.
};

}  // namespace baton
