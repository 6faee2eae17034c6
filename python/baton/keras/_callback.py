import functools
import math
import numbers
import warnings
from collections.abc import Iterable, Mapping
from typing import Any, Protocol, TypeAlias

import keras
import numpy as np

from baton import _core, _scope, session
from baton._arguments import name_list
from baton._errors import Refusal
from baton._state import State
from baton.keras import _recovery
from baton.keras._attempt import Attempt, Held, volatile_state
from baton.keras._call import Lead, enclose
from baton.keras._files import CsvRows, write_apart
from baton.keras._model import config_of, torch_state, variables_of, weights_of
from baton.keras._others import Memory, may_swap_weights
from baton.keras._steps import Steps
from baton.keras._variables import Variables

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


class Stream(Protocol):
    """The batches of baton.keras.fit, which have a position of their own."""

    def position(self) -> tuple[int, int]:
        """The next batch's epoch, and its number in that."""

    def has_more(self) -> bool: ...


class ReportCheckpointCallback(keras.callbacks.Callback):  # type: ignore[misc]
    """Reports Keras's logs at some events, saves at some, and resumes.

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
        self._stream: Stream | None = None
        self._is_fitting = False
        self._is_skipping = False
        self._is_unsaved = False
        # Copies from the point that a resume would go back to, where that is not the present.
        self._volatile: State | None = None
        self._unswapped: Held | None = None
        self._last_weights = Variables({})  # A copy from before fit's ending.
        self._lead = Lead(
            on_train_begin=lambda _: self._before_train(),
            on_epoch_begin=lambda epoch, _: self._before_epoch(epoch),
            on_train_batch_begin=lambda *_, **__: _recovery.begin_step(),
            on_epoch_end=lambda *_, **__: _recovery.let_change(),
            on_train_end=lambda _: _recovery.end(),
            on_test_begin=lambda _: self._before_test(),
            on_predict_begin=lambda _: self._before_scan(),
        )

    def set_model(self, model: Any) -> None:
        super().set_model(model)
        self._others = enclose(self, self._lead)

    def _before_train(self) -> None:
        if any(isinstance(one, ReportCheckpointCallback) for one in self._others):
            raise Refusal("fit has two ReportCheckpointCallbacks. Give one all the triggers.")
        _recovery.end()  # An exception may have ended the last fit.
        self._begin()
        attempt, progress = self._attempt, self._attempt.progress
        attempt.calls += 1
        attempt.count_steps()
        self._is_fitting, self._is_skipping = True, attempt.is_skipping()
        write_apart(self._others)
        self._model._initial_epoch = None
        attempt.rates.note(attempt.calls, self.model, "given")
        torch_state(self.model)  # It too must see the settings that the program gave.
        epoch = progress.epoch if progress.is_in_epoch else progress.next_epoch
        logged = math.inf if self._is_skipping else epoch if attempt.calls == progress.call else 0
        self._rows = CsvRows(self._others, logged)

    def on_train_begin(self, logs: Logs = None) -> None:
        attempt, model = self._attempt, self.model
        self._rows.put_back()
        is_new, has_backup = attempt.calls > attempt.progress.call, bool(model._initial_epoch)
        if is_new and has_backup and self._stream:
            raise Refusal(
                "BackupAndRestore has loaded a backup that has no position in the data. Remove "
                "that callback: ReportCheckpointCallback resumes the run."
            )
        if not any(isinstance(one, keras.callbacks.BackupAndRestore) for one in self._others):
            attempt.rates.note(attempt.calls, model, "given")  # A callback may have set them.
        if self._is_skipping:
            attempt.skip_fit(model)
            model._initial_epoch = self.params["epochs"]
            return
        attempt.callbacks = self._others
        if is_new:
            attempt.begin_fit(model)
        else:
            with_metrics = attempt.progress.is_in_epoch or self._is_cut_short()
            attempt.resume_fit(model, with_metrics)
            self._is_unsaved = _core.starts_from_point()
        changes = np.array([may_swap_weights(self._others, "on_epoch_end")])
        self._may_change_weights = bool(session.all_reduce(changes, session.Op.max)[0])
        self._steps = attempt.steps = Steps(self._has_more, is_fed=self._stream is not None)
        epoch, self._steps.done = self._start()
        if attempt.checkpoint is not None and not is_new:
            self._steps.restore(attempt.checkpoint)
        # Keras reads this after the callbacks, in place of fit's own argument.
        model._initial_epoch = epoch or (model._initial_epoch if is_new else 0)
        model.stop_training = model.stop_training or attempt.progress.is_stopped
        self._copy_weights_if(epoch >= self.params["epochs"])
        if _scope.current.is_in_train:
            _recovery.Recovery(model, functools.partial(self._state, "", is_point=True))
        if is_new:
            self._handle("train_begin")

    def _start(self) -> tuple[int, int]:
        """The first epoch to run, and the steps that are done in it."""
        progress = self._attempt.progress
        if progress.is_in_epoch and progress.batch:
            return progress.epoch, progress.batch
        if not self._has_more():
            return self.params["epochs"], 0
        return self._stream.position() if self._stream else (progress.next_epoch, 0)

    def on_train_end(self, logs: Logs = None) -> None:
        attempt, model, progress = self._attempt, self.model, self._attempt.progress
        model._initial_epoch, self._is_fitting = None, False
        self._rows.release()
        attempt.rates.note(attempt.calls, model, "last")
        if self._is_skipping:
            return
        replaced, self._last_weights = self._last_weights.changed(), Variables({})
        attempt.replaced = Variables({}) if progress.is_stopped else replaced
        self._volatile = self._volatile or volatile_state(model, self._is_cut_short())
        attempt.volatile = {attempt.number_of(model): self._volatile}
        if progress.has_ended:
            attempt.end_again(model)
            return
        progress.has_ended = True
        self._agree_on_stop()
        self._handle("train_end", logs, is_due=self._is_unsaved or bool(replaced.named))
        # Only now is a key known to be wrong: one of validation is absent from training steps.
        missed = sorted(set(self._keys.values()) - self._seen)
        if missed and self._seen and session.get_world_rank() == 0:
            warnings.warn(
                f"no report of this attempt had the metrics {missed}. "
                f"The logs have: {sorted(self._seen)}",
                stacklevel=1,
            )

    def _is_reentering(self, epoch: int) -> bool:
        progress = self._attempt.progress
        return progress.epoch == epoch and (progress.is_in_epoch or self._is_cut_short())

    def _before_epoch(self, epoch: int) -> None:
        attempt = self._attempt
        if self._is_reentering(epoch):
            attempt.rates.carry(attempt.calls, self.model, "given", "before_epoch")
        attempt.rates.note(attempt.calls, self.model, "before_epoch")

    def on_epoch_begin(self, epoch: int, logs: Logs = None) -> None:
        attempt, progress = self._attempt, self._attempt.progress
        attempt.rates.note(attempt.calls, self.model, "in_epoch")
        is_resumed = self._is_reentering(epoch)
        progress.is_in_epoch, progress.has_ended, self._volatile = True, False, None
        attempt.volatile.clear()
        if is_resumed:
            attempt.reenter_epoch(self.model)
            self._steps.logs = progress.logs
        else:
            progress.epoch = progress.next_epoch = epoch
            progress.batch = 0
            self._handle("epoch_begin")
        self._before_fetch()

    def on_epoch_end(self, epoch: int, logs: Logs = None) -> None:
        progress = self._attempt.progress
        progress.is_in_epoch, progress.next_epoch = False, epoch + 1
        self._steps.end_epoch()
        if not self._is_cut_short():
            self._volatile = None
        self._agree_on_stop()
        self._is_unsaved |= self._may_change_weights
        self._handle("epoch_end", logs, is_due=_core.is_save_due())
        self._copy_weights_if(progress.is_stopped or epoch + 1 >= self.params["epochs"])

    def on_train_batch_begin(self, batch: int, logs: Logs = None) -> None:
        progress = self._attempt.progress
        if not progress.is_in_step:
            progress.is_in_step = True
            self._handle("train_batch_begin")

    def on_train_batch_end(self, batch: int, logs: Logs = None) -> None:
        progress = self._attempt.progress
        progress.is_in_step = progress.is_validating = False
        progress.step += self._model.steps_per_execution
        self._attempt.count_steps()
        progress.batch = batch + 1
        progress.logs = {k: v if isinstance(v, float) else None for k, v in (logs or {}).items()}
        if self.params["steps"] and progress.batch >= self.params["steps"]:
            progress.next_epoch = progress.epoch + 1
        self._is_unsaved, self._volatile = True, None
        self._agree_on_stop()
        self._handle("train_batch_end", logs, is_due=_core.is_save_due())
        _core.mark_point()
        self._before_fetch()

    def _before_fetch(self) -> None:
        """Keras fetches a batch before it begins the step, and that may draw random numbers."""
        if "train_batch_begin" in self._checkpoint_on:
            self._volatile = volatile_state(self.model, with_metrics=True)

    def _before_scan(self) -> None:
        test_hooks = (f"on_test{part}_{end}" for part in ("", "_batch") for end in ("begin", "end"))
        if may_swap_weights(self._others, *test_hooks):
            _recovery.let_change()
        if not self._is_fitting:
            self._begin()
            attempt, model = self._attempt, self.model
            attempt.restore_if_saved(model)
            if attempt.fitted is None or attempt.progress.has_ended:
                now = volatile_state(model, with_metrics=False)
                self._volatile = attempt.volatile.setdefault(attempt.number_of(model), now)
        if may_swap_weights(self._others, "on_test_begin", "on_predict_begin") and self.model.built:
            variables, memory = self._held(self.model)
            self._unswapped = Held({k: part.copied() for k, part in variables.items()}, memory)

    def _before_test(self) -> None:
        self._before_scan()
        if self._is_fitting:
            if self._attempt.progress.is_validating:  # The data's end has drawn numbers again.
                self._attempt.generators.apply()
            self._attempt.progress.is_validating = True
            self._volatile = volatile_state(self.model, with_metrics=True)

    def on_test_begin(self, logs: Logs = None) -> None:
        self._handle("test_begin")

    def on_test_end(self, logs: Logs = None) -> None:
        self._handle("test_end", logs)
        self._unswapped = None
        if self._is_fitting:
            self._attempt.progress.is_validating = False

    def on_test_batch_begin(self, batch: int, logs: Logs = None) -> None:
        self._handle("test_batch_begin")

    def on_test_batch_end(self, batch: int, logs: Logs = None) -> None:
        self._end_scan_step("test_batch_end", logs)

    def on_predict_begin(self, logs: Logs = None) -> None:
        self._handle("predict_begin")

    def on_predict_end(self, logs: Logs = None) -> None:
        self._handle("predict_end")
        self._unswapped = None

    def on_predict_batch_begin(self, batch: int, logs: Logs = None) -> None:
        self._handle("predict_batch_begin")

    def on_predict_batch_end(self, batch: int, logs: Logs = None) -> None:
        self._end_scan_step("predict_batch_end", None)  # Its logs are the outputs.

    def _begin(self) -> None:
        self._attempt = Attempt.current()
        self._config: dict[str, Any] | None = None
        self._point_config: dict[str, Any] | None = None
        self._volatile = self._unswapped = None

    def _has_more(self) -> bool:
        is_stopped = self._attempt.progress.is_stopped
        return not is_stopped and (self._stream is None or self._stream.has_more())

    def _is_cut_short(self) -> bool:
        """Whether the stream's limit has ended the epoch, so that a higher one goes on in it."""
        return self._stream is not None and 0 < self._attempt.progress.batch < self.params["steps"]

    def _copy_weights_if(self, is_ending: bool) -> None:
        """To tell whether fit's ending replaces them, as use_ema and restore_best_weights do."""
        if is_ending:
            self._last_weights = weights_of(self.model).copied()

    def _agree_on_stop(self) -> None:
        """Stops all ranks if one set `stop_training`. The call also updates should_checkpoint."""
        # `_model`, because `model` makes JAX put its state back into the variables.
        stops = np.array([bool(self._model.stop_training)])
        if session.all_reduce(stops, session.Op.max)[0]:
            self._model.stop_training = True
            self._is_unsaved |= not self._attempt.progress.is_stopped
            self._attempt.progress.is_stopped = True

    def _end_scan_step(self, trigger: str, logs: Logs) -> None:
        session.barrier()  # A collective updates should_checkpoint.
        is_due = _core.is_save_due()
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

    def _held(self, model: Any) -> Held:
        return Held(variables_of(model), Memory(self._attempt.callbacks))

    def _state(self, trigger: str, *, is_point: bool = False) -> State:
        attempt, model, fitted = self._attempt, self.model, self._attempt.fitted
        if fitted is not None and not attempt.progress.has_ended:
            attempt.rates.note(attempt.calls, fitted, "last")
        is_asked = trigger in self._checkpoint_on and attempt.progress.has_ended
        if fitted is not None and fitted is not model and not is_asked:
            # A resume needs the trained model, and not the one that is being evaluated.
            own = attempt.volatile.get(attempt.number_of(fitted)) or volatile_state(fitted, True)
            held = self._held(fitted)
            return attempt.state_to_save(fitted, config_of(fitted), own, held, is_point=is_point)
        # A checkpoint's config is from its first save, and has the learning rate of that moment.
        config = self._config or (is_point and self._point_config) or config_of(model)
        self._point_config, self._config = config, self._config if is_point else config
        volatile = self._volatile or volatile_state(model, with_metrics=True)
        held = self._unswapped or self._held(model)
        return attempt.state_to_save(model, config, volatile, held, is_point=is_point)
