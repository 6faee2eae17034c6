"""Replay buffers of several kinds, and a strict way to compare them."""

import collections
import dataclasses
import struct
import sys
from typing import Any, NamedTuple

import numpy as np


class Transition(NamedTuple):
    obs: Any
    action: Any
    reward: Any
    next_obs: Any
    done: Any


@dataclasses.dataclass
class Step:
    obs: Any
    action: Any
    reward: Any
    next_obs: Any
    done: Any


ITEMS = {
    "tuples": lambda *values: values,
    "named tuples": Transition,
    "dataclasses": Step,
    "dicts": lambda *values: dict(zip(Transition._fields, values, strict=True)),
    "NumPy scalars": lambda o, a, r, n, d: (o, np.int64(a), np.float32(r), n, np.bool_(d)),
}


def transitions(count: int, make: Any = ITEMS["tuples"], array: Any = np.copy) -> list[Any]:
    """As in training, one item's next observation is the very array that the next item has."""
    noise = np.random.default_rng(count)
    seen = [array(row) for row in noise.random((count + 1, 4), np.float32)]
    return [
        make(seen[at], at % 3, noise.random(), seen[at + 1], at % 50 == 0) for at in range(count)
    ]


def exactly(value: Any) -> Any:
    """Equal only for values with the same types, order, shapes and bits."""
    kind = type(value)
    if (torch := sys.modules.get("torch")) and kind is torch.Tensor:
        flat = torch.empty(value.numel(), dtype=value.dtype).copy_(value.flatten())
        return kind, value.dtype, value.shape, flat.view(torch.uint8).tolist()
    if isinstance(value, np.ndarray | np.generic):
        return kind, value.dtype, value.shape, value.tobytes()
    if kind is float:
        return struct.pack("d", value)
    if isinstance(value, dict):
        return kind, exactly([*value.items()])
    if isinstance(value, list | tuple | collections.deque):
        return kind, getattr(value, "maxlen", None), [*map(exactly, value)]
    if dataclasses.is_dataclass(value):
        return kind, exactly(object.__getstate__(value))
    return kind, value
