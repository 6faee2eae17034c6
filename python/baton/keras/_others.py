"""What Keras's own callbacks remember, which they would forget at a resume."""

from collections.abc import Iterable, Sequence
from typing import Any

import keras
import numpy as np
from keras.src.utils import file_utils

from baton import session
from baton._checkpoint import Checkpoint
from baton._state import State
from baton.keras._variables import add_rank_0s

_MEMORY = "keras/callbacks"
_BEST_WEIGHTS = "keras/best_weights"

_SAVER = ("best", "_batches_seen_since_last_saving", "_last_batch_seen")
_ATTRIBUTES = {
    "EarlyStopping": ("best", "best_epoch", "wait", "stopped_epoch"),
    "ReduceLROnPlateau": ("best", "wait", "cooldown_counter"),
    "ModelCheckpoint": _SAVER,
    "OrbaxCheckpoint": (*_SAVER, "_total_batches_seen"),
    "SwapEMAWeights": ("_ema_weights_in_model",),
    "TensorBoard": ("_global_train_batch", "_global_test_batch"),
}


def _remembering(callbacks: Iterable[Any]) -> dict[str, tuple[Any, Sequence[str]]]:
    """Named by what they watch, so that none gets the best value of another metric."""
    named: dict[str, tuple[Any, Sequence[str]]] = {}
    for callback in callbacks:
        for kind, attributes in _ATTRIBUTES.items():
            if isinstance(callback, getattr(keras.callbacks, kind, ())):
                name = f"{kind} {getattr(callback, 'monitor', '')} "
                number = sum(other.startswith(name) for other in named)
                named[f"{name}{number}"] = (callback, attributes)
    return named


def _plain(value: Any) -> Any:
    return value if value is None or isinstance(value, int) else float(value)


class Memory:
    """The callbacks' state, as it is when this is made. Ranks may have different callbacks."""

    def __init__(self, callbacks: Iterable[Any]) -> None:
        self._values: dict[str, dict[str, Any]] = {}
        self._weights: list[Sequence[Any]] = []
        for name, (callback, attributes) in _remembering(callbacks).items():
            held = {key: getattr(callback, key, None) for key in attributes}
            self._values[name] = {key: _plain(value) for key, value in held.items()}
            if getattr(callback, "best_weights", None) is not None:
                self._values[name]["best_weights"] = len(self._weights)
                self._weights.append(callback.best_weights)

    def add_to(self, state: State, model: Any, *, is_point: bool) -> None:
        """For a checkpoint it is collective, since every rank must name rank 0's entries."""
        add_rank_0s(state, _MEMORY, self._values)
        count = np.array([len(self._weights)])
        for number in range((count if is_point else session.broadcast(count))[0]):
            weights = self._weights[number] if number < len(self._weights) else model.get_weights()
            for index, weight in enumerate(weights):
                add_rank_0s(state, f"{_BEST_WEIGHTS}/{number}/{index}", weight)


def restore_memory(callbacks: Iterable[Any], model: Any, checkpoint: Checkpoint) -> None:
    """The state of a callback that the program no longer has is given up."""
    if all(entry.name != _MEMORY for entry in checkpoint.entries()):
        return
    stored: dict[str, dict[str, Any]] = {}
    checkpoint.restore(State().replicated(_MEMORY, stored))
    for name, (callback, _) in _remembering(callbacks).items():
        values = stored.get(name, {})
        if (number := values.get("best_weights")) is not None:
            values["best_weights"], state = [np.array(one) for one in model.get_weights()], State()
            for index, weight in enumerate(values["best_weights"]):
                state.replicated(f"{_BEST_WEIGHTS}/{number}/{index}", weight)
            checkpoint.restore(state)
        path = getattr(callback, "filepath", "{")
        if "{" not in path and not file_utils.exists(path):
            values.pop("best", None)  # As in a branch. With the old best it might write no file.
        vars(callback).update(values)
    checkpoint.discard(_BEST_WEIGHTS)


def may_swap_weights(callbacks: Iterable[Any], *hooks: str) -> bool:
    """Whether one might put other weights into the model in one of these hooks."""
    return any(
        isinstance(callback, keras.callbacks.SwapEMAWeights)
        or not str(getattr(getattr(callback, hook), "__module__", "")).startswith("keras.")
        for callback in callbacks
        for hook in hooks
    )
