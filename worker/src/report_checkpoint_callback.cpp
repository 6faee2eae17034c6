#include <baton/report_checkpoint_callback.hpp>
#include <baton/session.hpp>
#include <baton/trainer.hpp>

#include <utility>

#include "core/log.hpp"
#include "core/reduction.hpp"
#include "core/text.hpp"

namespace baton {

ReportCheckpointCallback::ReportCheckpointCallback(ReportCheckpointOptions options)
    : options_(std::move(options)) {
  check_triggers("checkpoint_on", options_.checkpoint_on);
  check_triggers("report_metrics_on", options_.report_metrics_on);
}

Metrics ReportCheckpointCallback::choose(const Metrics& logs) const {
  if (options_.metrics.keys_.empty()) return logs;
  Metrics chosen;
  for (const auto& [name, key] : options_.metrics.keys_) {
    if (logs.contains(key)) chosen.set(name, logs.at(key));
  }
  return chosen;
}

void ReportCheckpointCallback::handle(Trainer& trainer, std::string_view trigger) {
  const bool saves = has_trigger(trigger, options_.checkpoint_on);
  if (!saves && !has_trigger(trigger, options_.report_metrics_on)) return;
  if (saves) trainer.request_checkpoint();
  if (options_.metrics.keys_.empty()) {
    trainer.request_logs();
    return;
  }
  for (const auto& [name, key] : options_.metrics.keys_) {
    (trainer.logs().contains(key) ? found_ : missed_).insert(key);
  }
  if (const Metrics chosen = choose(trainer.logs()); !chosen.empty())
    trainer.request_report(chosen);
}

void ReportCheckpointCallback::on_train_end(Trainer& trainer) {
  handle(trainer, "train_end");
  // Only now is a key known to be wrong: one of evaluation is absent from most training steps.
  for (const std::string& key : missed_) {
    if (found_.contains(key) || session::get_world_rank() != 0) continue;
    detail::log(detail::LogLevel::warning,
                "no report of this attempt had the metric {}. The logs have: {}",
                detail::quote(key), detail::quote_list(detail::keys_of(trainer.logs())));
  }
}

}  // namespace baton
