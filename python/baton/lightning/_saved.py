"""What a checkpoint holds of a Trainer, and how it goes back.

The model, optimizers and schedulers are entries as baton.torch makes them. The rest is one tree, in
a text that is stored twice: each rank's own, and rank 0's for another number of ranks.
"""

import functools
import json
from collections.abc import Callable
from typing import Any

import lightning.pytorch as pl
import torch
from lightning.pytorch.trainer import call
from lightning.pytorch.utilities import rank_zero_warn
from lightning.pytorch.utilities.model_helpers import is_overridden

from baton import session
from baton._checkpoint import Checkpoint
from baton._errors import Refusal
from baton._replaced import replaced
from baton._state import State
from baton._transfer import PER_RANK, RANK_ZERO, Part, Placement, Restore, Save
from baton.torch._loading import refusing_on_error
from baton.torch._module import ModulePart
from baton.torch._state import add, add_random
from baton.torch._trainers.tree import TreeReader, TreeWriter
from baton.torch._tree import to_text

_NAME = "lightning"
_COMMON, _OWN = f"{_NAME}/rank_0.json", f"{_NAME}/ranks.json"
_NOT_FOR_HOOKS = ("optimizer_states", "lr_schedulers", "loops")


def is_hooked(trainer: Any, *hooks: str, ignoring: tuple[type, ...] = ()) -> bool:
    """Whether the module or a callback has one of these hooks."""
    others = (one for one in trainer.callbacks if type(one) not in ignoring)
    owners = [
        (trainer.lightning_module, pl.LightningModule),
        *((one, pl.Callback) for one in others),
    ]
    return any(is_overridden(hook, one, base) for hook in hooks for one, base in owners)


def add_optimizers(state: State, trainer: Any) -> State:
    """With their schedulers."""
    schedulers = [config.scheduler for config in trainer.lr_scheduler_configs]
    for kind, values in (("optimizer", trainer.optimizers), ("scheduler", schedulers)):
        for number, value in enumerate(values):
            add(state, f"{kind}_{number}" if number else kind, value)
    return state


def restore_with_own_keys(checkpoint: Checkpoint, module: Any, state: State) -> None:
    """Baton compares the keys itself. A module's state_dict may leave out what is frozen."""
    with replaced(
        module, "load_state_dict", functools.partial(module.load_state_dict, strict=False)
    ):
        checkpoint.restore(state)


def training_settings(trainer: Any) -> dict[str, Any]:
    """Besides the optimizers' settings and the data's order, these decide what is learned."""
    owners = {"the hyperparameter": trainer.lightning_module.hparams} | {
        f"scheduler {number}'s": config.scheduler.state_dict()
        for number, config in enumerate(trainer.lr_scheduler_configs)
    }
    return {"gradient_clip_val": trainer.gradient_clip_val} | {
        f"{owner} {key}": value
        for owner, values in owners.items()
        for key, value in values.items()
        if isinstance(value, int | float)  # Texts, such as paths, may rightly differ.
    }


class Saved:
    """The State of a Trainer that has its optimizers. `notes` gives the rest of the tree."""

    def __init__(self, trainer: Any, notes: Callable[[], dict[str, Any]], others: State) -> None:
        self._trainer, self._others = trainer, others
        self._tree = _Tree(trainer, notes)
        self._objects: list[Any] = []
        self._states: tuple[State, State] | None = None

    def state(self) -> State:
        return self._both()[1]

    def restore_objects(self, checkpoint: Checkpoint) -> None:
        restore_with_own_keys(checkpoint, self._trainer.lightning_module, self._both()[0])

    def _both(self) -> tuple[State, State]:
        """Without the tree, and with it. A hook may replace the optimizers at any time."""
        trainer = self._trainer
        schedulers = [config.scheduler for config in trainer.lr_scheduler_configs]
        if self._states is None or self._objects != [*trainer.optimizers, *schedulers]:
            self._objects = [*trainer.optimizers, *schedulers]
            objects, whole = add(State(), "model", trainer.lightning_module), State()
            add_optimizers(objects, trainer)
            whole._parts |= objects._parts | self._others._parts
            self._states = objects, add_random(whole).replicated(_NAME, self._tree)
        return self._states


class _Tree(Part):
    def __init__(self, trainer: Any, notes: Callable[[], dict[str, Any]]) -> None:
        self._trainer, self._notes = trainer, notes
        self._has_hooks = is_hooked(trainer, "on_save_checkpoint", "on_load_checkpoint")
        self._model = ModulePart(trainer.lightning_module)

    def bind_save(self, save: Save, name: str, placement: Placement) -> None:
        entries = {}
        if self._has_hooks:
            values = self._trainer.lightning_module.state_dict()
            tensors, *_ = self._model._split_state(save, "model", values)
            entries = {f"model/{key}": tensor for key, tensor in tensors.items()}
        with refusing_on_error(save, name, "on_save_checkpoint or state_dict"):
            checkpoint = self._with_hooks() if self._has_hooks else self._without_hooks()
        tree = {"checkpoint": checkpoint} | self._notes()
        text = to_text(TreeWriter(save, entries).describe(name, tree))
        save.text(_COMMON, RANK_ZERO, text)
        save.text(_OWN, PER_RANK, text)

    def bind_restore(self, restore: Restore, name: str, placement: Placement) -> None:
        """`Stored` reads it."""

    def _with_hooks(self) -> dict[str, Any]:
        """Hooks expect Lightning's whole checkpoint, and may add to it or replace parts of it."""
        checkpoint = self._trainer._checkpoint_connector.dump_checkpoint(weights_only=False)
        left_out = {*_NOT_FOR_HOOKS, *_hyperparameters(self._trainer)}
        return {key: value for key, value in checkpoint.items() if key not in left_out}

    def _without_hooks(self) -> dict[str, Any]:
        """The parts of that which are not stored anyway. This may run at every step."""
        trainer = self._trainer
        owners = (one for one in (trainer.datamodule, trainer.precision_plugin) if one is not None)
        states = {type(one).__qualname__: one.state_dict() for one in owners}
        return {name: state for name, state in states.items() if state} | {
            "epoch": trainer.current_epoch,
            "global_step": trainer.global_step,
            "pytorch-lightning_version": pl.__version__,
            "callbacks": call._call_callbacks_state_dict(trainer),
        }


def _hyperparameters(trainer: Any) -> dict[str, Any]:
    """They may be of any type, and a resumed program gives them again."""
    values: dict[str, Any] = {}
    for owner in (trainer.lightning_module, trainer.datamodule):
        if owner is not None and owner.hparams:
            values[owner.CHECKPOINT_HYPER_PARAMS_KEY] = dict(owner.hparams)
            values[owner.CHECKPOINT_HYPER_PARAMS_NAME] = getattr(owner, "_hparams_name", None)
            values[owner.CHECKPOINT_HYPER_PARAMS_TYPE] = None
    return values


class Stored:
    """A checkpoint's trees: `common` is rank 0's, and `tree` this rank's if it has one."""

    def __init__(self, checkpoint: Checkpoint, device: torch.device) -> None:
        self.checkpoint = checkpoint
        self.has_same_ranks = checkpoint.world_size() == session.get_world_size()
        restore = Restore(checkpoint._core)
        reader = TreeReader(restore, device, keeps_on_host=True)  # As Lightning loads them.
        self.tree = self.common = reader.build(
            _NAME, json.loads(restore.read_text(_COMMON, RANK_ZERO)), None
        )
        if self.has_same_ranks:
            self.tree = reader.build(_NAME, json.loads(restore.read_text(_OWN, PER_RANK)), None)
        restore.run()
        if not self.has_same_ranks:
            self._give_up_rank_values(restore)

    @staticmethod
    def is_in(checkpoint: Checkpoint) -> bool:
        return any(entry.name == _COMMON for entry in checkpoint.entries())

    def _give_up_rank_values(self, restore: Restore) -> None:
        gradients = (
            name.partition("/gradients/")[0] for name in restore.stored if "/gradients/" in name
        )
        for prefix in {_OWN, "model.metrics", *(f"{name}/gradients" for name in gradients)}:
            if any(name.startswith(prefix) for name in restore.stored):
                self.checkpoint.discard(prefix)
        if self.common["is_in_epoch"]:
            rank_zero_warn(
                "on another number of ranks, this epoch's metrics leave out its earlier steps"
            )

    def load_hooks(self, trainer: Any) -> None:
        """Gives the module, the datamodule, the callbacks and the precision plugin their state."""
        checkpoint = _hyperparameters(trainer)
        checkpoint.update(optimizer_states=[], lr_schedulers=[])
        checkpoint["loops"] = {"fit_loop": self.tree["loops"]}
        # Hooks take keys out, and this may run twice.
        for key, value in self.tree["checkpoint"].items():
            checkpoint[key] = value.copy() if isinstance(value, dict) else value
        connector = trainer._checkpoint_connector
        with replaced(connector, "_loaded_checkpoint", checkpoint):
            call._call_lightning_module_hook(trainer, "on_load_checkpoint", checkpoint)
            connector.restore_datamodule()
            connector.restore_callbacks()
            connector.restore_precision_plugin_state()

    def load_hooks_again(self, trainer: Any) -> None:
        before = list(trainer.lightning_module.parameters())
        self.load_hooks(trainer)
        if not {*map(id, before)}.issuperset(map(id, trainer.lightning_module.parameters())):
            raise Refusal(
                "cannot resume: on_load_checkpoint runs again after the hooks that start the "
                "training, and has replaced parameters that the optimizer holds. Let it replace "
                "only those whose shape differs."
            )
