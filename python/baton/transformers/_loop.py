"""Steers one call of the Trainer's own `train`."""

import contextlib
import functools
import time
from collections.abc import Callable, Iterator
from typing import Any

import transformers

from baton import session
from baton._replaced import replaced
from baton._state import State
from baton.torch import add, add_random
from baton.torch._fetch import preserving_generators
from baton.torch._trainers import (
    Evaluations,
    Order,
    Settings,
    Stream,
    add_place,
    refuse_changed_rerun,
)
from baton.transformers import _best, _folders
from baton.transformers._callbacks import Callbacks
from baton.transformers._data import TrainBatches
from baton.transformers._journal import Journal
from baton.transformers._progress import Memory
from baton.transformers._saves import Saves
from baton.transformers._weights import Weights

Method = Callable[..., Any]
# Besides the optimizer's settings and the data's order, these decide what is learned.
_TRAINING_ARGUMENTS = (
    *("lr_scheduler_type", "lr_scheduler_kwargs", "warmup_steps", "max_grad_norm"),
    *("label_smoothing_factor", "neftune_noise_alpha"),
)


class Loop:
    """Callbacks cannot move the loop or replace a save, so it also wraps some of its methods.

    A resumed attempt calls on_train_begin, and inside an epoch on_epoch_begin, once more. The
    checkpoint is restored after those, so that nothing they do counts twice.
    """

    def __init__(self, trainer: Any, journal: Journal) -> None:
        """Collective."""
        self._trainer, self._journal = trainer, journal
        self._checkpoint = session.get_checkpoint()
        self._memory = Memory(trainer, self._checkpoint)
        self._progress = self._memory.progress
        self._saves = Saves(trainer, journal, self._progress)
        self._seconds_before, self._began = self._progress.seconds, time.monotonic()
        self._reenters_epoch = False
        self._is_rerun = False  # Whether an earlier attempt has done everything.
        self._order: Order | Stream
        self._weights: Weights
        self._state: State
        self._callbacks: Callbacks

    @contextlib.contextmanager
    def steering(self) -> Iterator[None]:
        trainer, args = self._trainer, self._trainer.args
        wrappers: dict[str, Method] = {
            "get_train_dataloader": self._make_batches,
            "_init_training_state": self._find_place,
            "_run_epoch": self._run_epoch,
            "_evaluate": self._evaluate,
            "evaluation_loop": _without_drawing,
            "_save_checkpoint": self._save,
            "_maybe_log_save_evaluate": self._after_step_or_epoch,
            "_finalize_training": self._finalize,
        }
        methods: dict[str, Method] = {
            name: functools.partial(wrapper, getattr(trainer, name))
            for name, wrapper in wrappers.items()
        }
        methods["get_resumed_dataloader"] = lambda batches, _skipped: batches
        methods["_load_rng_state"] = lambda _folder: None
        settings = {
            "gradient_accumulation_steps": args.gradient_accumulation_steps,
            "eval_on_start": args.eval_on_start and not self._memory.is_resumed,
            "ignore_data_skip": False,
        }
        first = _Hooks(
            on_epoch_begin=self._before_epoch,
            on_pre_optimizer_step=self._saves.let_change,
            on_epoch_end=self._saves.let_change,
            on_train_end=self._end,
        )
        if type(trainer).training_step is not transformers.Trainer.training_step:
            first.listen(on_step_begin=self._saves.let_change)  # It may update weights by itself.
        last = _Hooks(on_train_begin=self._begin, on_epoch_begin=self._begin_epoch)
        handler = trainer.callback_handler
        handler.callbacks[:] = [first, *handler.callbacks, last]
        try:
            with contextlib.ExitStack() as patches:
                for owner, values in ((trainer, methods), (args, settings)):
                    for name, value in values.items():
                        patches.enter_context(replaced(owner, name, value))
                yield
        finally:
            handler.callbacks[:] = [one for one in handler.callbacks if type(one) is not _Hooks]

    def _make_batches(self, original: Method) -> Any:
        if hasattr(self, "_order"):  # The program wants a look, which must not move the position.
            return original()
        batches = TrainBatches(self._trainer, original, self._progress.data, self._checkpoint)
        self._order = batches.order
        if self._memory.imported:
            self._memory.imported.place(self._order)
            self._progress.data = self._order.record()
        self._trainer.args.gradient_accumulation_steps = batches.order.accumulation
        return batches

    def _find_place(
        self, original: Method, max_steps: int, steps_per_epoch: int, *rest: Any
    ) -> tuple[int, int]:
        """Returns the first epoch to enter, and the batches to pass over in it."""
        original(max_steps, steps_per_epoch, *rest)
        if not self._memory.is_resumed:
            return 0, 0
        self._memory.apply_counters()
        progress, order, epochs = self._progress, self._order, self._trainer.state.num_train_epochs
        is_epoch_done = progress.is_epoch_cut or order.is_epoch_done
        if progress.has_left_epoch and (is_epoch_done or self._is_over()):
            epoch = epochs if self._is_over() else order.epoch + 1
            self._is_rerun = progress.is_finished and epoch >= epochs
            if self._is_rerun:
                refuse_changed_rerun()
            return epoch, 0
        self._reenters_epoch = order.epoch < epochs
        steps = steps_per_epoch if is_epoch_done or self._is_over() else order.steps_in_epoch
        return order.epoch, steps * order.accumulation

    def _is_over(self) -> bool:
        return self._progress.is_stopped or self._order.steps >= self._trainer.state.max_steps

    def _begin(self) -> None:
        trainer = self._trainer
        self._weights = Weights(trainer.model)
        self._state = add_random(self._objects())
        self._memory.add_to(self._state)
        if isinstance(self._order, Stream):
            add_place(self._state, self._order.place)
        self._weights.check_frozen(self._progress.frozen_weights)
        self._progress.frozen_weights = self._weights.frozen_checksum()
        Evaluations.of_this_fit().add_to(self._state)
        arguments = {name: getattr(trainer.args, name) for name in _TRAINING_ARGUMENTS}
        settings = Settings(self._checkpoint, [trainer.optimizer.optimizer], arguments)
        settings.add_to(self._state)
        if self._is_rerun:
            settings.refuse_changes()
        self._callbacks = Callbacks(trainer)
        self._callbacks.add_to(self._state)
        if not self._reenters_epoch:
            self._restore()

    def _objects(self) -> State:
        trainer, state = self._trainer, self._weights.state()
        add(state, "optimizer", trainer.optimizer.optimizer)
        add(state, "scheduler", trainer.lr_scheduler)
        if trainer.accelerator.scaler is not None:
            add(state, "scaler", trainer.accelerator.scaler)
        return state

    def _before_epoch(self) -> None:
        if isinstance(self._order, Stream) and not self._reenters_epoch:
            self._order.catch_up()

    def _begin_epoch(self) -> None:
        if self._reenters_epoch:
            self._reenters_epoch = False
            self._restore()
            self._trainer.control.should_epoch_stop = self._progress.is_epoch_cut
            self._trainer.control.should_training_stop = self._is_over()

    def _restore(self) -> None:
        if self._checkpoint is not None and self._memory.is_resumed:
            imported = self._memory.imported
            self._checkpoint.restore(self._objects() if imported else self._state)
            self._callbacks.restore(self._checkpoint)
            if imported:
                imported.restore_generators()
            self._memory.apply()
            self._journal.lines.clear()
            self._progress.is_finished = self._is_rerun
        elif self._checkpoint is not None:  # Another program's, given as resume_from.
            self._checkpoint.restore(self._weights.state())
        self._began = time.monotonic()

    def _run_epoch(self, original: Method, **options: Any) -> None:
        # Only with a checkpoint's name does it pass over batches. It reads nothing there.
        original(**options | {"resume_from_checkpoint": "" if self._memory.is_resumed else None})

    def _evaluate(self, original: Method, *arguments: Any, **options: Any) -> Any:
        metrics = original(*arguments, **options)
        self._saves.note_evaluation(metrics)
        return metrics

    def _save(self, original: Method, *arguments: Any, **options: Any) -> None:
        self._saves.ask()
        if _folders.are_read_while_training(self._trainer):
            original(*arguments, **options)

    def _after_step_or_epoch(
        self, original: Method, loss: Any, norm: Any, *arguments: Any, learning_rate: Any = None
    ) -> None:
        trainer, progress, order = self._trainer, self._progress, self._order
        is_step = trainer.state.global_step > order.steps
        if is_step:
            order.finish_step()
            progress.last_step = [
                None if one is None else float(one) for one in (norm, learning_rate)
            ]
        elif learning_rate is None and progress.last_step:
            norm, learning_rate = progress.last_step
        original(loss, norm, *arguments, learning_rate=learning_rate)

        control = trainer.control
        progress.data = order.record()
        progress.seconds = self._seconds_before + time.monotonic() - self._began
        progress.has_left_epoch = not is_step
        progress.is_epoch_cut = control.should_epoch_stop
        progress.is_stopped = control.should_training_stop and order.steps < trainer.state.max_steps
        self._memory.note()
        self._saves.settle(self._state)

    def _finalize(self, original: Method, trial: Any, samples: int, _start_time: float) -> Any:
        self._trainer.state.best_model_checkpoint = None  # `_end` loads it, after the last save.
        return original(trial, samples, time.time() - self._progress.seconds)

    def _end(self) -> None:
        if self._is_rerun:
            self._journal.lines.clear()
        elif self._order.steps > 0:
            self._saves.finish(self._state)
        best = _best.choose(self._trainer, self._progress.best, self._progress.inherited)
        _folders.write_results(self._trainer, self._weights, best)


def _without_drawing(original: Method, *arguments: Any, **options: Any) -> Any:
    """A loader with persistent workers draws a seed only at an attempt's first evaluation."""
    with preserving_generators():
        return original(*arguments, **options)


class _Hooks(transformers.TrainerCallback):  # type: ignore[misc, unused-ignore]
    def __init__(self, **events: Callable[[], None]) -> None:
        self.listen(**events)

    def listen(self, **events: Callable[[], None]) -> None:
        for name, react in events.items():
            setattr(self, name, lambda *_, react=react, **_options: react())
