#pragma once

#include <baton/callback.hpp>

#include <initializer_list>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

namespace baton {

namespace detail {
class TriggeredCallback;
}

/// One name or several: `"epoch_end"`, or `{"epoch_end", "train_end"}`.
class Names {
 public:
  Names() = default;
  Names(const char* name) : list_{name} {}
  Names(std::string name) : list_{std::move(name)} {}
  Names(std::initializer_list<std::string> names) : list_(names) {}
  Names(std::vector<std::string> names) : list_(std::move(names)) {}

 private:
  friend class detail::TriggeredCallback;

  std::vector<std::string> list_;
};

namespace detail {

/// Passes every hook on to `handle`, under the name that options give it, such as "epoch_end".
class TriggeredCallback : public Callback {
 public:
  void on_train_begin(Trainer& trainer) override { handle(trainer, "train_begin"); }
  void on_train_end(Trainer& trainer) override { handle(trainer, "train_end"); }
  void on_epoch_begin(Trainer& trainer) override { handle(trainer, "epoch_begin"); }
  void on_epoch_end(Trainer& trainer) override { handle(trainer, "epoch_end"); }
  void on_train_step_begin(Trainer& trainer) override { handle(trainer, "train_batch_begin"); }
  void on_train_step_end(Trainer& trainer) override { handle(trainer, "train_batch_end"); }
  void on_evaluate_begin(Trainer& trainer) override { handle(trainer, "test_begin"); }
  void on_evaluate_end(Trainer& trainer) override { handle(trainer, "test_end"); }
  void on_evaluate_step_begin(Trainer& trainer) override { handle(trainer, "test_batch_begin"); }
  void on_evaluate_step_end(Trainer& trainer) override { handle(trainer, "test_batch_end"); }
  void on_predict_begin(Trainer& trainer) override { handle(trainer, "predict_begin"); }
  void on_predict_end(Trainer& trainer) override { handle(trainer, "predict_end"); }
  void on_predict_step_begin(Trainer& trainer) override { handle(trainer, "predict_batch_begin"); }
  void on_predict_step_end(Trainer& trainer) override { handle(trainer, "predict_batch_end"); }

 protected:
  /// Throws Refusal, listing the triggers, for an unknown name.
  static void check_triggers(std::string_view option, const Names& names);
  static bool has_trigger(std::string_view trigger, const Names& names);

 private:
  virtual void handle(Trainer& trainer, std::string_view trigger) = 0;
};

}  // namespace detail
}  // namespace baton
