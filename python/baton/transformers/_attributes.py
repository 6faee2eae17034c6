"""The state of a callback that has no state_dict: those of its attributes that training changes."""

from typing import Any

import torch

from baton._filling import Filling
from baton._json import from_json, to_json


class Attributes:
    """The others are settings, or are made in on_train_begin, and stay the program's."""

    def __init__(self, callback: Any) -> None:
        self._callback = callback
        self._held: list[Any] = []  # What the first texts name by id, which must not be reused.
        self._first = self._texts(self._held)

    def _texts(self, held: list[Any]) -> dict[str, tuple[str, bool]]:
        """Each attribute as JSON, and whether that holds all of it."""

        def stand_in(value: Any, _place: str) -> Any:
            held.append(value)
            counts_changes = _is_own_tensor(value) and not value.is_inference()
            return [id(value), value._version if counts_changes else 0]

        texts = {}
        for key, value in getattr(self._callback, "__dict__", {}).items():
            if type(value).__module__.startswith("transformers."):
                continue  # Such as the Trainer's state or arguments.
            count = len(held)
            text = to_json(value, stand_in, keeps_types=True)
            is_handle = len(held) > count and held[count] is value and not _is_own_tensor(value)
            if not is_handle:  # Such as a file, a progress bar or the model.
                texts[key] = text, len(held) == count
        return texts

    def state_dict(self) -> dict[str, str]:
        changed = {k: one for k, one in self._texts([]).items() if one != self._first.get(k)}
        for key, (_, is_whole) in changed.items():
            if not is_whole:
                raise TypeError(
                    f'its attribute "{key}" changed in training, and holds a tensor or an object, '
                    "which a resume would lose. Give the callback state_dict and load_state_dict."
                )
        return {key: text for key, (text, _) in changed.items()}

    def load_state_dict(self, texts: dict[str, str]) -> None:
        # A resume repeats on_epoch_begin, which may have changed what was saved as unchanged.
        now = self._texts([])
        undone = {k: one[0] for k, one in self._first.items() if one[1] and now.get(k, one) != one}
        own = vars(self._callback)
        values = {key: from_json(text) for key, text in (undone | texts).items()}
        filled = {key: own.get(key) for key in values}
        Filling(filled, values).apply()
        own.update(filled)
        for key in texts:
            self._first.pop(key, None)  # It has changed, even if to this attempt's first value.


def _is_own_tensor(value: Any) -> bool:
    """A parameter is the model's, which saves it."""
    return isinstance(value, torch.Tensor) and not isinstance(value, torch.nn.Parameter)
