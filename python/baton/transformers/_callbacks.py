"""The state of the callbacks that the framework does not save."""

import json
from typing import Any

from transformers.trainer_callback import ExportableState

from baton import session
from baton._checkpoint import Checkpoint
from baton._state import State
from baton._transfer import PER_RANK, RANK_ZERO, Part, Placement, Point, Restore, Save
from baton.torch._loading import refusing_on_error
from baton.torch._trainers.reading import has_state
from baton.torch._trainers.tree import TreeReader, TreeWriter
from baton.torch._tree import to_text
from baton.transformers._attributes import Attributes

_NAME = "callbacks"
_COMMON, _OWN = f"{_NAME}/rank_0.json", f"{_NAME}/ranks.json"


def by_name(callbacks: list[Any]) -> dict[str, Any]:
    """The second of a class is `Name'`."""
    found: dict[str, Any] = {}
    for callback in callbacks:
        name = type(callback).__name__
        while name in found:
            name += "'"
        found[name] = callback
    return found


class Callbacks(Part):
    """Each rank gets its own states back, or on another number of ranks those of rank 0."""

    def __init__(self, trainer: Any) -> None:
        self._device = trainer.args.device
        everyone = trainer.callback_handler.callbacks
        self._stateful = by_name([one for one in everyone if has_state(one)])
        plain = [
            one
            for one in everyone
            if not (has_state(one) or isinstance(one, ExportableState))
            and not type(one).__module__.startswith(("transformers.", "baton."))
        ]
        self._stateful |= {f"{key} attributes": Attributes(v) for key, v in by_name(plain).items()}

    def add_to(self, state: State) -> None:
        if self._stateful:
            self.bind_save(Point({}), _NAME, RANK_ZERO)  # Refuses now what a save would refuse.
            state.replicated(_NAME, self)

    def bind_save(self, save: Save, name: str, placement: Placement) -> None:
        states = {}
        for key, callback in self._stateful.items():
            with refusing_on_error(save, f"{name}/{key}", "state_dict"):
                states[key] = callback.state_dict()
        text = to_text(TreeWriter(save, {}).describe(name, states))
        save.text(_COMMON, RANK_ZERO, text)
        save.text(_OWN, PER_RANK, text)

    def bind_restore(self, restore: Restore, name: str, placement: Placement) -> None:
        """`restore` reads it."""

    def restore(self, checkpoint: Checkpoint) -> None:
        """A callback that is new keeps its state, and one that is gone loses it."""
        restore = Restore(checkpoint._core)
        if _COMMON not in restore.stored:
            return
        has_same_ranks = checkpoint.world_size() == session.get_world_size()
        text = restore.read_text(*(_OWN, PER_RANK) if has_same_ranks else (_COMMON, RANK_ZERO))
        reader = TreeReader(restore, self._device, keeps_on_host=False)
        states = reader.build(_NAME, json.loads(text), None)
        restore.run()
        checkpoint.discard(_NAME)
        for key, callback in self._stateful.items():
            if key in states:
                with refusing_on_error(restore, f"{_NAME}/{key}", "load_state_dict"):
                    callback.load_state_dict(states[key])
