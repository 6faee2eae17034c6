"""What training changes in a module's public attributes, which no state_dict has."""

from typing import Any

import numpy as np
import torch

from baton.torch._tensors import why_unsupported
from baton.torch._trainers.tree import LARGE_BYTES

_SCALARS = (type(None), bool, int, float, str)


def _is_small(value: Any) -> bool:
    if isinstance(value, torch.Tensor):
        return not why_unsupported(value) and value.nbytes < LARGE_BYTES
    return type(value) in _SCALARS or isinstance(value, np.number)


def _version(value: Any) -> int:
    """Shows a change in place, without a look at the contents."""
    if isinstance(value, torch.Tensor):
        return 0 if value.is_inference() else value._version
    return len(value) if type(value) is list else 0


class Attributes:
    """Those that have not changed since this was made are settings, and stay the program's."""

    def __init__(self, module: torch.nn.Module) -> None:
        self._own = vars(module)
        self._first = {name: (value, _version(value)) for name, value in self._own.items()}

    def record(self) -> tuple[dict[str, Any], list[str]]:
        """The changed scalars, small tensors and lists of those, and the other lists' names."""
        values, lost = {}, []
        for name, value in self._own.items():
            first, version = self._first.get(name, (self, 0))
            if name[0] == "_" or (value is first and _version(value) == version):
                continue
            if all(map(_is_small, value if type(value) is list else [value])):
                values[name] = value
            elif type(value) is list:
                lost.append(name)
        return values, lost

    def restore(self, values: dict[str, Any]) -> None:
        """Hooks may change what it gives, and it may then be called again."""
        for name, value in values.items():
            if type(value) is list and type(self._own.get(name)) is list:
                self._own[name][:] = value  # A callback may hold that list too.
            else:
                copy = getattr(value, "clone", None) or getattr(value, "copy", None)
                self._own[name] = copy() if copy else value
            self._first.pop(name, None)
