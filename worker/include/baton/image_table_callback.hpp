#pragma once

#include <baton/image.hpp>
#include <baton/triggers.hpp>

#include <functional>
#include <string>
#include <string_view>

namespace baton {

namespace detail {
class TrainerLoop;
}

struct ImageTableOptions {
  /// Called on every rank, so it may make collective calls. Rank 0's table is the one that is
  /// logged. One with no rows logs nothing.
  std::function<ImageTable(Trainer&)> predict{};
  std::string key = "predictions";
  /// The triggers are those of ReportCheckpointOptions.
  Names log_on = "test_end";
};

/// Logs a table of the model's predictions at some events. It goes with the event's report, or else
/// with the next one. If no report follows, the Trainer adds a last one for it. It holds
/// `predict`, so whatever that refers to must live until `Trainer::run` has returned.
class ImageTableCallback final : public detail::TriggeredCallback {
 public:
  /// Throws Refusal for a wrong trigger or key, or without `predict`.
  explicit ImageTableCallback(ImageTableOptions options);

  /// The name includes the key, so that a Trainer can have several.
  [[nodiscard]] std::string name() const override;
  void on_log(Trainer& /*trainer*/, const Metrics& /*report*/) override { awaits_report_ = false; }

 private:
  friend class detail::TrainerLoop;

  void handle(Trainer& trainer, std::string_view trigger) override;

  ImageTableOptions options_;
  bool awaits_report_ = false;  ///< The same on every rank.
};

}  // namespace baton
