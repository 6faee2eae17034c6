import numbers
import threading
import warnings
from collections.abc import Iterable, Mapping
from typing import Any, TypeAlias

import keras
import numpy as np

from baton import session
from baton._arguments import name_list
from baton._errors import Refusal
from baton._state import State
from baton.keras._attempt import Attempt, pre_validation_state
from baton.keras._model import config_of

Logs: TypeAlias = Mapping[str, Any] | None

_STAGES = ("epoch", "train_batch", "test_batch", "predict_batch", "train", "test", "predict")
_TRIGGERS = [f"{stage}_{end}" for stage in _STAGES for end in ("begin", "end")]


def _triggers(option: str, given: str | Iterable[str]) -> list[str]:
    names = name_list(given)
    for name in names:
        if name not in _TRIGGERS:
            raise Refusal(
                f'{option} has the unknown trigger "{name}". The triggers are: '
                + ", ".join(_TRIGGERS)
            )
    return names


class ReportCheckpointCallback(keras.callbacks.Callback):  # type: ignore[misc]
    """Reports Keras's logs at some events, saves at some, and resumes. Put it last in the list.

    A trigger is epoch, train_batch, test_batch, predict_batch, train, test or predict, followed by
    _begin or _end. `metrics` is a key, a list of keys, a dict from new names to keys, or None for
    all. An event whose logs have none of them makes no report, or if it saves, one of all the logs.
    """

    def __init__(
        self,
        checkpoint_on: str | Iterable[str] = "epoch_end",
        report_metrics_on: str | Iterable[str] = "epoch_end",
        metrics: str | Iterable[str] | Mapping[str, str] | None = None,
    ) -> None:
        super().__init__()
        self._checkpoint_on = _triggers("checkpoint_on", checkpoint_on)
        self._report_on = _triggers("report_metrics_on", report_metrics_on)
        if not isinstance(metrics, Mapping):
            metrics = {key: key for key in name_list(metrics or ())}
        self._keys = dict(metrics)
        self._seen: set[str] = set()  # The keys of the logs at the triggers.
        self._is_fed_by_shard = False  # Under baton.keras.fit, which resumes inside an epoch.
        self._is_fitting = False
        self._is_skipping = False
        self._is_unsaved = False
        self._before_validation: State | None = None

    def on_train_begin(self, logs: Logs = None) -> None:
        self._begin()
        attempt, model = self._attempt, self.model
        if attempt.starting_callback not in (None, self):
            raise Refusal("fit has two ReportCheckpointCallbacks. Give one all the triggers.")
        attempt.starting_callback = self
        attempt.calls += 1
        self._is_fitting = True
        self._is_skipping = attempt.is_skipping()
        if attempt.calls > attempt.progress.call:
            attempt.begin_fit(model)
            model._initial_epoch = None
            self._handle("train_begin")
            return
        if self._is_skipping:
            attempt.skip_fit(model)
        else:
            attempt.resume_fit(model, with_metrics=self._is_inside_epoch())
        is_over = self._is_skipping or attempt.progress.is_stopped
        # Keras reads this after the callbacks, in place of fit's own argument.
        model._initial_epoch = self.params["epochs"] if is_over else attempt.progress.next_epoch

    def on_train_end(self, logs: Logs = None) -> None:
        progress = self._attempt.progress
        self._attempt.starting_callback = self._model._initial_epoch = None
        self._is_fitting = False
        if self._is_skipping or progress.has_ended:
            return
        progress.has_ended = True
        self._agree_on_stop()
        self._handle("train_end", logs, is_due=self._is_unsaved)
        # Only now is a key known to be wrong: one of validation is absent from training steps.
        missed = sorted(set(self._keys.values()) - self._seen)
        if missed and self._seen and session.get_world_rank() == 0:
            warnings.warn(
                f"no report of this attempt had the metrics {missed}. "
                f"The logs have: {sorted(self._seen)}",
                stacklevel=1,
            )

    def on_epoch_begin(self, epoch: int, logs: Logs = None) -> None:
        progress = self._attempt.progress
        self._attempt.starting_callback = self._before_validation = None
        is_resumed = progress.batch and progress.epoch == epoch  # A limit may have cut it short.
        was_in_epoch, progress.is_in_epoch, progress.has_ended = progress.is_in_epoch, True, False
        if is_resumed or (was_in_epoch and progress.epoch == epoch):
            self._attempt.reenter_epoch()
            return
        progress.epoch = progress.next_epoch = epoch
        progress.batch = 0
        self._handle("epoch_begin")

    def on_epoch_end(self, epoch: int, logs: Logs = None) -> None:
        progress = self._attempt.progress
        progress.is_in_epoch, progress.next_epoch = False, epoch + 1
        if not self._is_inside_epoch():  # Or a limit has cut it short, and a higher one may go on.
            self._before_validation = None
        self._agree_on_stop()
        self._handle("epoch_end", logs, is_due=session.should_checkpoint())

    def on_train_batch_begin(self, batch: int, logs: Logs = None) -> None:
        progress = self._attempt.progress
        if not progress.is_in_step:
            progress.is_in_step = True
            self._handle("train_batch_begin")

    def on_train_batch_end(self, batch: int, logs: Logs = None) -> None:
        self._check_thread()
        progress = self._attempt.progress
        progress.is_in_step = False
        progress.step += self._model.steps_per_execution
        progress.batch = batch + 1
        if self.params["steps"] and progress.batch >= self.params["steps"]:
            progress.next_epoch = progress.epoch + 1
        self._is_unsaved = True
        self._agree_on_stop()
        self._handle("train_batch_end", logs, is_due=session.should_checkpoint())

    def on_test_begin(self, logs: Logs = None) -> None:
        if self._is_fitting:
            self._before_validation = pre_validation_state(self.model, self._is_fed_by_shard)
        else:
            self._begin_outside_fit()
        self._handle("test_begin")

    def on_test_end(self, logs: Logs = None) -> None:
        self._handle("test_end", logs)

    def on_test_batch_begin(self, batch: int, logs: Logs = None) -> None:
        self._handle("test_batch_begin")

    def on_test_batch_end(self, batch: int, logs: Logs = None) -> None:
        self._end_scan_step("test_batch_end", logs)

    def on_predict_begin(self, logs: Logs = None) -> None:
        if not self._is_fitting:
            self._begin_outside_fit()
        self._handle("predict_begin")

    def on_predict_end(self, logs: Logs = None) -> None:
        self._handle("predict_end")

    def on_predict_batch_begin(self, batch: int, logs: Logs = None) -> None:
        self._handle("predict_batch_begin")

    def on_predict_batch_end(self, batch: int, logs: Logs = None) -> None:
        self._end_scan_step("predict_batch_end", None)  # Its logs are the outputs.

    def _begin(self) -> None:
        self._attempt = Attempt.current()
        self._thread = threading.get_ident()
        self._config: dict[str, Any] | None = None
        self._before_validation = None

    def _begin_outside_fit(self) -> None:
        self._begin()
        self._attempt.restore_if_saved(self.model)

    def _is_inside_epoch(self) -> bool:
        progress = self._attempt.progress
        return self._is_fed_by_shard and (
            progress.is_in_epoch or 0 < progress.batch < self.params["steps"]
        )

    def _check_thread(self) -> None:
        # Keras looks for hooks that need the main thread only in a list or a tuple.
        if threading.get_ident() != self._thread:
            raise Refusal(
                "Keras called ReportCheckpointCallback on another thread. Pass it in a flat list: "
                "callbacks=[callback]."
            )

    def _agree_on_stop(self) -> None:
        """Stops all ranks if one set `stop_training`. The call also updates should_checkpoint."""
        # `_model`, because `model` makes JAX put its state back into the variables.
        stops = np.array([bool(self._model.stop_training)])
        if session.all_reduce(stops, session.Op.max)[0]:
            self._model.stop_training = True
            self._is_unsaved |= not self._attempt.progress.is_stopped
            self._attempt.progress.is_stopped = True

    def _end_scan_step(self, trigger: str, logs: Logs) -> None:
        self._check_thread()
        session.barrier()  # A collective updates should_checkpoint.
        is_due = session.should_checkpoint()
        is_trigger = trigger in self._checkpoint_on or trigger in self._report_on
        # A stop in the middle of an evaluation adds nothing to any curve.
        self._handle(trigger, logs if is_trigger else None, is_due=is_due)

    def _handle(self, trigger: str, logs: Logs = None, *, is_due: bool = False) -> None:
        is_trigger = trigger in self._checkpoint_on or trigger in self._report_on
        # Until the program has caught up with the checkpoint, a save would store older work.
        saves = (is_due or trigger in self._checkpoint_on) and not self._attempt.is_catching_up()
        if not saves and not is_trigger:
            return
        progress = self._attempt.progress
        prefix = "val_" if self._is_fitting and trigger.startswith("test") else ""
        own: dict[str, Any] = {"epoch": progress.epoch, "step": progress.step}
        own |= {prefix + k: v for k, v in (logs or {}).items() if isinstance(v, numbers.Real | str)}
        if logs or is_trigger:
            self._seen |= own.keys()
        chosen = {name: own[key] for name, key in self._keys.items() if key in own}
        if saves:
            session.report(chosen or own, self._state(trigger))
            self._is_unsaved = False
        elif chosen or not self._keys:
            session.report(chosen or own)

    def _state(self, trigger: str) -> State:
        model, fitted = self.model, self._attempt.fitted
        is_asked = trigger in self._checkpoint_on and self._attempt.progress.has_ended
        if fitted is not None and fitted is not model and not is_asked:
            # A resume needs the trained model, and not the one that is being evaluated.
            own = pre_validation_state(fitted, with_metrics=False)
            return self._attempt.state_to_save(fitted, config_of(fitted), own)
        self._config = self._config or config_of(model)
        volatile = self._before_validation or pre_validation_state(model, self._is_fed_by_shard)
        return self._attempt.state_to_save(model, self._config, volatile)
