#pragma once

#include <baton/callback.hpp>

#include <chrono>
#include <memory>

namespace baton {

namespace detail {
class ProgressReporter;
}

/// Shows how training goes on rank 0's standard output: a bar on a terminal and plain lines
/// anywhere else, with a summary of each epoch and evaluation. It changes no log, and checkpoints
/// hold nothing of it. On other ranks it does nothing.
class ProgressCallback final : public Callback {
 public:
  /// `line_interval` is the least time between the plain lines that stand in for the bar.
  explicit ProgressCallback(std::chrono::duration<double> line_interval = std::chrono::seconds{30});
  ProgressCallback(ProgressCallback&& other) noexcept;
  ProgressCallback& operator=(ProgressCallback&& other) noexcept;
  ~ProgressCallback() override;

  void on_setup_end(Trainer& trainer) override;
  void on_train_end(Trainer& trainer) override;
  void on_epoch_begin(Trainer& trainer) override;
  void on_epoch_end(Trainer& trainer) override;
  void on_train_step_begin(Trainer& trainer) override;
  void on_train_step_end(Trainer& trainer) override;
  void on_evaluate_end(Trainer& trainer) override;
  void on_evaluate_step_begin(Trainer& trainer) override;
  void on_evaluate_step_end(Trainer& trainer) override;
  void on_predict_end(Trainer& trainer) override;
  void on_predict_step_begin(Trainer& trainer) override;
  void on_predict_step_end(Trainer& trainer) override;
  void on_save(Trainer& trainer) override;

 private:
  std::chrono::duration<double> line_interval_;
  std::unique_ptr<detail::ProgressReporter> reporter_;  ///< Null on other ranks.
};

}  // namespace baton
