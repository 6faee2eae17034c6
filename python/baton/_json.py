"""Plain Python values as strict JSON, from which they come back with the same types and bits."""

import json
import math
import struct
from collections import Counter, OrderedDict, defaultdict, deque
from collections.abc import Callable
from typing import Any

import numpy as np

from baton import _records
from baton._columns import MIN_ITEMS, Packer, Unpacker, decoded, encoded, is_numeric

_FACTORIES = (int, float, str, bool, list, dict, set)
_AS_THEY_ARE = frozenset({type(None), bool, int, str})


def float_text(value: float) -> str:
    """Its repr, or its bits for a NaN that has others than the usual ones."""
    bits = struct.pack(">d", value)
    is_odd = math.isnan(value) and bits != struct.pack(">d", float("nan"))
    return f"nan:{bits.hex()}" if is_odd else repr(float(value))


def float_from(text: str) -> float:
    bits = text.partition(":")[2]
    return float(struct.unpack(">d", bytes.fromhex(bits))[0] if bits else text)


# An object whose only key is one of these stands for what JSON lacks.
_TAGS: dict[str, Callable[[Any], Any]] = {
    "$float": float_from,
    "$tuple": tuple,
    "$set": set,
    "$bytes": bytes.fromhex,
    "$dict": dict,
    "$numpy": lambda pair: np.frombuffer(bytes.fromhex(pair[1]), pair[0])[0],
    "$Counter": Counter,
    "$OrderedDict": OrderedDict,
    "$defaultdict": lambda pair: defaultdict({f.__name__: f for f in _FACTORIES}[pair[0]], pair[1]),
    "$deque": lambda pair: deque(*pair),
    "$array": lambda parts: decoded(parts[2], parts[0]).reshape(parts[1]).copy(),
    "$record": lambda pair: _records.made(_records.class_for(pair[0]), [pair[1]])[0],
    "$columns": lambda packed: Unpacker().unpack(packed),
}


def to_json(
    value: Any, other: Callable[[Any, str], Any] | None = None, *, keeps_types: bool = False
) -> str:
    """Raises TypeError, naming its place, for a value that is not plain.

    `other(value, place)` may give a plain stand-in for such a value. A place is like "a/0/b".
    With `keeps_types`, NumPy's scalars and arrays, the containers of `collections` and dataclasses
    are plain too, and long containers are stored as columns.
    """
    return json.dumps(_tagged(value, "", other, keeps_types), allow_nan=False)


def from_json(text: str) -> Any:
    return json.loads(text, object_hook=_untagged)


def _tagged(
    value: Any, place: str, other: Callable[[Any, str], Any] | None, keeps_types: bool
) -> Any:
    def inner(key: object, item: Any) -> Any:
        if type(item) in _AS_THEY_ARE:
            return item
        return _tagged(item, f"{place}/{key}" if place else str(key), other, keeps_types)

    if keeps_types and (typed := _typed(value, place, other)) is not None:
        return typed
    if value is None or isinstance(value, bool | int | str):
        return value
    if isinstance(value, float):
        return value if math.isfinite(value) else {"$float": float_text(value)}
    if isinstance(value, bytes):
        return {"$bytes": value.hex()}
    if isinstance(value, list | tuple | set):
        # A fast path for ints: a generator's state has hundreds, and a save pauses training.
        items = [item if type(item) is int else inner(at, item) for at, item in enumerate(value)]
        if isinstance(value, set):
            items.sort(key=repr)  # Its own order differs between processes.
        kind = "$tuple" if isinstance(value, tuple) else "$set"
        return items if isinstance(value, list) else {kind: items}
    if isinstance(value, dict):
        if all(isinstance(key, str) and key not in _TAGS for key in value):
            return {key: inner(key, item) for key, item in value.items()}
        return {"$dict": [[inner(key, key), inner(key, item)] for key, item in value.items()]}
    if other is not None:
        return _tagged(other(value, place), place, None, keeps_types)
    where = f'its "{place}"' if place else "it"
    raise TypeError(f"{where} is a {type(value).__name__}, which cannot be saved without pickle")


def _typed(value: Any, place: str, other: Callable[[Any, str], Any] | None) -> Any:
    """What only `keeps_types` tags, or None."""

    def inner(content: Any) -> Any:
        return _tagged(content, place, other, True)

    kind = type(value)
    if isinstance(value, np.generic) and value.dtype.kind in "biufc":
        return {"$numpy": [value.dtype.str, value.tobytes().hex()]}
    if kind is np.ndarray and is_numeric(value.dtype):
        return {"$array": [value.dtype.str, value.shape, encoded(value.tobytes())]}
    if kind in (Counter, OrderedDict):
        return {f"${kind.__name__}": inner(dict(value))}
    if isinstance(value, defaultdict) and value.default_factory in _FACTORIES:
        factory = getattr(value.default_factory, "__name__", "")
        return {"$defaultdict": [factory, inner(dict(value))]}
    if isinstance(value, deque):
        return {"$deque": [inner(list(value)), value.maxlen]}
    if kind in (list, dict) and len(value) >= MIN_ITEMS:
        if packed := Packer().pack(value if kind is list else value.items()):
            return {"$columns": packed} if kind is list else {"$dict": {"$columns": packed}}
    elif _records.fields_of(kind) is not None:
        return {"$record": [_records.label_of(kind), inner(_records.content_of(value))]}
    return None


def _untagged(value: dict[str, Any]) -> Any:
    if len(value) == 1:
        ((key, item),) = value.items()
        if key in _TAGS:
            return _TAGS[key](item)
    return value
