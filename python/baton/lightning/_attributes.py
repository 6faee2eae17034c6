"""What training changes in a module's public attributes, which no state_dict has."""

import collections
import contextlib
import copy
import functools
import itertools
import math
from typing import Any

import numpy as np
import torch

from baton._errors import Refusal
from baton.torch._tensors import why_unsupported
from baton.torch._trainers.tree import LARGE_BYTES, to_whole_text

_CONTAINERS = (list, tuple, set, dict, collections.deque)
_DATA = (*_CONTAINERS, torch.Tensor, np.ndarray)
_ITEM_BYTES = 64
_MOST_SAVED = 1 << 20
# Every step would compare a larger one, so it counts as changed only if it is replaced or resized.
_MOST_COMPARED = 16 << 10


class Attributes:
    """Those that have not changed since this was made are settings, and stay the program's."""

    def __init__(self, module: torch.nn.Module) -> None:
        self._module, self._own = module, vars(module)
        self._first = {
            name: (value, _length(value), self._text(value, _MOST_COMPARED))
            for name, value in self._public()
        }

    def record(self) -> tuple[dict[str, Any], list[str]]:
        """Each changed value, with whether it is the first object, and what cannot be saved."""
        vars(self).pop("_model_memory", None)  # The model may have moved since.
        values, lost = {}, []
        for name, value in self._public():
            first, length, then = self._first.get(name, (self, 0, None))
            if then is None and value is first and _length(value) == length:
                continue
            now = self._text(value, _MOST_SAVED)
            if now is None and isinstance(value, _DATA):
                lost.append(name)
            elif now not in (None, then):
                values[name] = [value, value is first]
        return values, lost

    def restore(self, values: dict[str, Any]) -> None:
        """What was changed in place is restored so: an optimizer or a callback may hold it too."""
        for name, (value, is_first) in copy.deepcopy(values).items():  # It may be called again.
            own: Any = self._own.get(name)
            is_alike = is_first and type(own) is type(value)
            if is_alike and isinstance(own, torch.Tensor) and _can_take(own, value):
                own.data.copy_(value)
            elif is_alike and isinstance(own, list | collections.deque):
                own.clear()
                own.extend(value)
            elif is_alike and isinstance(own, dict | set):
                own.clear()
                own.update(value)
            else:
                self._own[name] = value
            self._first[name] = (own, 0, "")  # It has changed, even if to this attempt's first.

    def _public(self) -> list[tuple[str, Any]]:
        return [(name, value) for name, value in self._own.items() if name[0] != "_"]

    def _text(self, value: Any, most: int) -> str | None:
        """None unless a copy of it is small, and can stand for it."""
        tensors: list[torch.Tensor] = []
        with contextlib.suppress(Refusal, RecursionError):
            if _size(value, most, tensors) <= most and not self._has_live(value, tensors):
                return to_whole_text("attribute", value)
        return None

    @functools.cached_property
    def _model_memory(self) -> set[int]:
        model = itertools.chain(self._module.parameters(), self._module.buffers())
        return {one.untyped_storage().data_ptr() for one in model if not why_unsupported(one)}

    def _has_live(self, value: Any, tensors: list[torch.Tensor]) -> bool:
        """Whether it shows the model's own memory, or contains what an optimizer may hold."""
        return any(
            one.untyped_storage().data_ptr() in self._model_memory
            or (one.requires_grad and one.is_leaf and one is not value)
            for one in tensors
        )


def _length(value: Any) -> int:
    return len(value) if isinstance(value, _CONTAINERS) else 0


def _can_take(own: torch.Tensor, value: torch.Tensor) -> bool:
    return own.is_leaf and (own.shape, own.dtype) == (value.shape, value.dtype)


def _size(value: Any, most: int, tensors: list[torch.Tensor]) -> float:
    """About its bytes, counted only until they pass `most`. It adds its tensors to the list."""
    if isinstance(value, torch.Tensor):
        if why_unsupported(value):
            return math.inf
        tensors.append(value)
    if isinstance(value, torch.Tensor | np.ndarray):
        return _ITEM_BYTES + value.nbytes if value.nbytes < LARGE_BYTES else math.inf
    if not isinstance(value, _CONTAINERS):
        is_plain = value is None or isinstance(value, int | float | str | bytes | np.generic)
        return _ITEM_BYTES if is_plain else math.inf
    total: float = _ITEM_BYTES
    for item in value.values() if isinstance(value, dict) else value:
        if (total := total + _size(item, most, tensors)) > most:
            break
    return total
