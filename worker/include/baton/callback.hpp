#pragma once

#include <baton/metrics.hpp>
#include <baton/state.hpp>

#include <string>

namespace baton {

class Trainer;

/// Follows a Trainer, on every rank. Each hook is called once for each event of the run, across all
/// its attempts: a resume goes on with the event after the checkpoint's. Only `on_setup_end` is
/// called in every attempt.
///
/// A report or a checkpoint that callbacks ask for is made once all of them have seen the event.
///
/// The Trainer shares ownership of it, and calls every hook on the thread of `Trainer::run`. If a
/// hook throws, `run` ends with that exception, and the event makes no report or checkpoint.
class Callback {
 public:
  virtual ~Callback() = default;

  /// By default the name of its type. Its state is stored under `callbacks/<name>/`.
  [[nodiscard]] virtual std::string name() const;
  /// What each checkpoint saves and a resume restores. Called once, before `on_setup_end`.
  virtual State state() { return {}; }

  /// Everything has been restored, and nothing has been trained in this attempt.
  virtual void on_setup_end(Trainer& /*trainer*/) {}

  virtual void on_train_begin(Trainer& /*trainer*/) {}
  virtual void on_train_end(Trainer& /*trainer*/) {}
  virtual void on_epoch_begin(Trainer& /*trainer*/) {}
  /// After the evaluation and prediction that follow the epoch's last step.
  virtual void on_epoch_end(Trainer& /*trainer*/) {}
  virtual void on_train_step_begin(Trainer& /*trainer*/) {}
  /// After the optimizers have stepped.
  virtual void on_train_step_end(Trainer& /*trainer*/) {}

  /// One evaluation covers all the datasets that are due at a step.
  virtual void on_evaluate_begin(Trainer& /*trainer*/) {}
  virtual void on_evaluate_end(Trainer& /*trainer*/) {}
  virtual void on_evaluate_step_begin(Trainer& /*trainer*/) {}
  virtual void on_evaluate_step_end(Trainer& /*trainer*/) {}

  virtual void on_predict_begin(Trainer& /*trainer*/) {}
  virtual void on_predict_end(Trainer& /*trainer*/) {}
  virtual void on_predict_step_begin(Trainer& /*trainer*/) {}
  virtual void on_predict_step_end(Trainer& /*trainer*/) {}

  /// Just before a report, and then just before a checkpoint, which has what these two changed.
  virtual void on_log(Trainer& /*trainer*/, const Metrics& /*report*/) {}
  virtual void on_save(Trainer& /*trainer*/) {}
};

}  // namespace baton
