"""One call of `Trainer.fit`: when it reports, saves and marks a point, and how it resumes."""

import contextlib
import functools
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import lightning.pytorch as pl
import numpy as np
from lightning.pytorch import callbacks
from lightning.pytorch.utilities import rank_zero_warn
from lightning.pytorch.utilities.seed import isolate_rng

from baton import _core, _protect, _scope, session
from baton._errors import Stop
from baton._fence import CopyFence
from baton._replaced import replaced
from baton._state import State
from baton._transfer import Point
from baton.lightning._attributes import Attributes
from baton.lightning._begun import Begun
from baton.lightning._feed import Feed
from baton.lightning._files import Files
from baton.lightning._imported import load_imported
from baton.lightning._logs import Logs, logged_state, restore_logged
from baton.lightning._position import Switches, restore_counters
from baton.lightning._refusals import refuse_inexact
from baton.lightning._saved import Saved, Stored, add_optimizers, is_hooked, training_settings
from baton.torch._imported import is_imported_run
from baton.torch._state import add, add_random
from baton.torch._trainers import Evaluations, Settings, add_place, refuse_changed_rerun
from baton.torch._trainers.tree import LARGE_BYTES

_FENCE = "lightning.fence"
# Their hooks at the start of the training and of an epoch change nothing that is saved.
_HARMLESS = (
    *(callbacks.TQDMProgressBar, callbacks.RichProgressBar, callbacks.LearningRateMonitor),
    *(callbacks.ModelCheckpoint, callbacks.Timer),
)


class Run:
    """FitLoop calls its methods in the order in which they stand here. All are collective.

    A resumed run repeats the hooks that start the training and the epoch under way, since they set
    up what no checkpoint holds. It is restored before them, and again after them.
    """

    def __init__(
        self, trainer: Any, ckpt_path: str | Path | None, global_batch: int | None
    ) -> None:
        self._trainer, self._global_batch = trainer, global_batch
        self._checkpoint = checkpoint = session.get_checkpoint()
        self._stored: Stored | None = None  # Until it has been restored for the last time.
        if checkpoint is not None and Stored.is_in(checkpoint):
            self._stored = Stored(checkpoint, trainer.strategy.root_device)
        self.is_resumed = self._stored is not None
        self._imported = checkpoint if is_imported_run(checkpoint, "Lightning") else None
        common = self._stored.common if self._stored else {}
        # With resume_from, the files that the checkpoint names belong to another trial.
        self._is_own = common.get("trial") == session.get_trial_id()
        self.feed = Feed(trainer, common.get("feed"), checkpoint)
        self._logs = Logs(trainer)
        self._files = Files(
            trainer, self._logs, common["files"] if self._is_own else None, ckpt_path
        )
        self._patches = contextlib.ExitStack()
        self._is_in_epoch = self._reopens_epoch = self._is_reentering = False

    @contextlib.contextmanager
    def attached(self) -> Iterator[None]:
        trainer, hooks = self._trainer, _Hooks(self._files)
        connector, validation = trainer._checkpoint_connector, trainer.fit_loop.epoch_loop.val_loop
        load_file, validate = connector._restore_modules_and_callbacks, validation.run

        def after_setup(*arguments: Any) -> None:
            if self._imported is None:
                load_file(*arguments)
            else:
                load = functools.partial(load_imported, self._imported, trainer)
                with replaced(trainer.strategy, "load_checkpoint", load):
                    load_file(self._imported.path())
            self._after_setup()

        def note_and_load_optimizers() -> None:
            """What the program gave must be noted before a file replaces it."""
            add_optimizers(State(), trainer)
            self._given = training_settings(trainer)
            load_optimizers()

        load_optimizers = connector.restore_training_state
        trainer.callbacks.insert(0, hooks)
        try:
            with (
                replaced(connector, "_restore_modules_and_callbacks", after_setup),
                replaced(connector, "restore_training_state", note_and_load_optimizers),
                # A loader with persistent workers draws only at an attempt's first validation.
                replaced(validation, "run", isolate_rng()(validate)),
                self._patches,
            ):
                yield
        finally:
            trainer.callbacks = [one for one in trainer.callbacks if one is not hooks]

    def _after_setup(self) -> None:
        """The module is complete, and has neither its device nor its optimizers yet."""
        trainer, stored = self._trainer, self._stored
        if loops := trainer._checkpoint_connector._loaded_checkpoint.get("loops"):
            self.feed.begun = Begun(trainer, loops["fit_loop"], self._global_batch)
        if stored is not None:
            if not self._is_own:
                for one in trainer.checkpoint_callbacks:
                    stored.tree["checkpoint"].get("callbacks", {}).pop(one.state_key, None)
            self._files.restore_callbacks(stored.tree["checkpoint"].get("callbacks", {}))
            stored.load_hooks(trainer)
            if not stored.has_same_ranks:  # configure_optimizers may go by the accumulation.
                trainer.fit_loop.setup_data()
        elif self._checkpoint is not None and self._imported is None:
            self._checkpoint.restore(add(State(), "model", trainer.lightning_module))
            rank_zero_warn(f"{self._checkpoint.path()} is no Trainer's, so only its model is used")

    def begin(self) -> None:
        trainer, stored = self._trainer, self._stored
        self._switches = Switches(trainer.lightning_module)
        self._settings = Settings(self._checkpoint, trainer.optimizers, self._given)
        self._settings.add_to(others := State())
        Evaluations.of_this_fit().add_to(others)
        if self.feed.stream:
            add_place(others, lambda: self.feed.stream.place() if self.feed.stream else "")
        self._saved = Saved(trainer, self._notes, others)
        self._saved.state()  # It notes the objects as they are before any hook or restore.
        if self.feed.begun is not None:
            self.feed.begun.place(trainer.accumulate_grad_batches)
        if self._imported is not None:
            self._imported.restore(add_optimizers(State(), trainer))
        if stored is not None:
            common = stored.common
            trainer.should_stop |= common["should_stop"]
            has_steps = not 0 <= trainer.max_steps <= common["step"]
            self._reopens_epoch = common["is_cut_short"] and has_steps and not trainer.should_stop
            self._is_in_epoch = common["is_in_epoch"] or self._reopens_epoch
            restore_counters(trainer, stored.tree, reopens_epoch=self._reopens_epoch)
            self._saved.restore_objects(stored.checkpoint)
            self._switches.restore(stored.tree["switches"])
        self._patches.enter_context(self._logs.listening())
        self._patches.enter_context(self._files.watching())
        self._attributes = Attributes(trainer.lightning_module)

    def before_epoch(self) -> None:
        if self.feed.stream and not self._is_in_epoch:
            self.feed.stream.catch_up()

    def after_start_hooks(self, *, is_in_epoch: bool) -> None:
        """After those of the training, and after those of each epoch."""
        if not is_in_epoch:
            self._attributes = Attributes(self._trainer.lightning_module)
        if self._stored is not None:
            self._attributes.restore(self._stored.tree["attributes"])
        if self._stored is not None and is_in_epoch == self._is_in_epoch:
            self._restore_last(self._stored)
        if is_in_epoch and _FENCE not in _scope.current.values:
            self._saved.state()._bind_point(Point({}))  # Refuses now what a save would refuse.
            # The scope holds it, since a rescue may need it after an exception has left fit.
            fence = _scope.current.values[_FENCE] = CopyFence()
            _protect.protect(self._saved.state, fence, is_adapter=True)

    def take_reentry(self) -> bool:
        """Whether the epoch that begins goes on from its stored batch."""
        is_reentering, self._is_reentering = self._is_reentering, False
        return is_reentering

    def between_steps(self) -> None:
        self._is_in_epoch = True
        self._pause()

    def between_epochs(self) -> None:
        self._is_in_epoch = False
        self._pause()

    def end(self, *, has_trained: bool) -> None:
        """Before `on_train_end`, which every later attempt runs again."""
        if self._stored is not None:
            self._restore_last(self._stored)
        self._is_in_epoch &= not has_trained
        if not (has_trained or _core.starts_from_point()):
            self._settings.refuse_changes()
        if has_trained or _core.starts_from_point() or not self._is_own:
            self._save(is_last=True)
            self._files.settle()
            self._files.writer.wait()
            session.barrier()
        else:
            refuse_changed_rerun()
        _scope.current.values.pop(_FENCE, None)  # That ends the protection.
        self._patches.close()

    def _restore_last(self, stored: Stored) -> None:
        trainer, module = self._trainer, self._trainer.lightning_module
        if is_hooked(
            trainer, "on_fit_start", "on_train_start", "on_train_epoch_start", ignoring=_HARMLESS
        ):
            stored.load_hooks_again(trainer)
            self._saved.restore_objects(stored.checkpoint)
            self._switches.restore(stored.tree["switches"])
        restore_counters(trainer, stored.tree, reopens_epoch=self._reopens_epoch)
        restore_logged(trainer, stored.tree["logged"], with_totals=stored.has_same_ranks)
        if stored.has_same_ranks and (own := stored.tree["own_buffers"]):
            trainer.model.require_forward_param_sync = own["syncs"]
            for name, value in own["values"].items():
                module.get_buffer(name).copy_(value)
        self._logs.values.clear()  # The journal has what the repeated hooks have logged.
        self._files.repair()
        stored.checkpoint.restore(add_random(State()))
        self._stored, self._is_reentering = None, self._is_in_epoch

    def _pause(self) -> None:
        # The round also tells every rank whether a stop or a save is due.
        flags = np.array([self._files.writer.is_writing(), bool(self._logs.values)], np.uint8)
        is_writing, has_logs = session.all_reduce(flags, session.Op.max)
        if self._files.has_changed or _core.is_save_due():
            self._save(is_last=False)
            return
        if has_logs:
            session.report(self._take_logs())
        if not is_writing:  # A point must not name a file that a crash would lose.
            self._files.settle()
            _core.mark_point()

    def _save(self, *, is_last: bool) -> None:
        self._warn_of_unsaved_attributes()
        self._files.before_checkpoint(waits=is_last)
        try:
            session.report(self._take_logs(), self._saved.state())
        except Stop:
            self._files.settle_after_stop()
            raise
        self._files.after_checkpoint()

    def _take_logs(self) -> dict[str, Any]:
        return self._logs.take(epoch=self._trainer.current_epoch - (not self._is_in_epoch))

    def _notes(self) -> dict[str, Any]:
        trainer = self._trainer
        timers = (one for one in trainer.callbacks if isinstance(one, callbacks.Timer))
        is_out_of_time = any((one.time_remaining() or 1) < 0 for one in timers)
        is_ending = trainer.should_stop or trainer.global_step == trainer.max_steps
        has_batches = not trainer.fit_loop.epoch_loop._num_ready_batches_reached()
        return {
            "trial": session.get_trial_id(),
            "step": trainer.global_step,
            "is_in_epoch": self._is_in_epoch,
            "is_cut_short": not self._is_in_epoch
            and has_batches
            and is_ending
            and trainer.fit_loop._can_stop_early,
            "should_stop": bool(trainer.should_stop)
            and not is_out_of_time,  # A Timer decides anew.
            "loops": trainer.fit_loop.state_dict(),
            "feed": self.feed.record(),
            "files": self._files.record(),
            "logged": logged_state(trainer),
            "switches": self._switches.record(),
            "attributes": self._attributes.record()[0],
            "own_buffers": self._own_buffers(),
        }

    def _own_buffers(self) -> dict[str, Any] | None:
        """Where DDP does not give every rank those of rank 0 before each step."""
        trainer, module = self._trainer, self._trainer.lightning_module
        if trainer.world_size == 1 or (
            module.automatic_optimization and trainer.model.broadcast_buffers
        ):
            return None
        values = {name: one for name, one in module.named_buffers() if one.nbytes < LARGE_BYTES}
        return {"syncs": trainer.model.require_forward_param_sync, "values": values}

    def _warn_of_unsaved_attributes(self) -> None:
        kind, lost = type(self._trainer.lightning_module), self._attributes.record()[1]
        if lost and kind.on_save_checkpoint is pl.LightningModule.on_save_checkpoint:
            rank_zero_warn(
                f"the module's {', '.join(lost)} changed in training, and is too large or not "
                "plain data, so a resume would lose that. Keep it with on_save_checkpoint."
            )


class _Hooks(pl.Callback):  # type: ignore[misc]
    """The first of the callbacks."""

    def __init__(self, files: Files) -> None:
        self._files = files

    def setup(self, trainer: Any, *_: Any, **__: Any) -> None:
        refuse_inexact(trainer)
        self._files.find_callbacks()

    def on_before_optimizer_step(self, *_: Any) -> None:
        """From here to the next point, the large arrays may change."""
        if fence := _scope.current.values.get(_FENCE):
            fence.wait()

    on_validation_start = on_before_optimizer_step  # Averaged weights may be swapped in.
