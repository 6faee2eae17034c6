"""Plain Python values as strict JSON, from which they come back with the same types and bits."""

import json
import math
from collections.abc import Callable
from typing import Any

# An object whose only key is one of these stands for what JSON lacks.
_TAGS: dict[str, Callable[[Any], Any]] = {
    "$float": float,
    "$tuple": tuple,
    "$set": set,
    "$bytes": bytes.fromhex,
    "$dict": dict,
}


def to_json(value: Any, other: Callable[[Any, str], Any] | None = None) -> str:
    """Raises TypeError, naming its place, for a value that is not plain.

    `other(value, place)` may give a plain stand-in for such a value. A place is like "a/0/b".
    """
    return json.dumps(_tagged(value, "", other), allow_nan=False)


def from_json(text: str) -> Any:
    return json.loads(text, object_hook=_untagged)


def _tagged(value: Any, place: str, other: Callable[[Any, str], Any] | None) -> Any:
    def inner(key: object, item: Any) -> Any:
        return _tagged(item, f"{place}/{key}" if place else str(key), other)

    if value is None or isinstance(value, bool | int | str):
        return value
    if isinstance(value, float):
        return value if math.isfinite(value) else {"$float": repr(float(value))}
    if isinstance(value, bytes):
        return {"$bytes": value.hex()}
    if isinstance(value, list | tuple | set):
        # A fast path for ints: a generator's state has hundreds, and a save pauses training.
        items = [item if type(item) is int else inner(at, item) for at, item in enumerate(value)]
        kind = "$tuple" if isinstance(value, tuple) else "$set"
        return items if isinstance(value, list) else {kind: items}
    if isinstance(value, dict):
        if all(isinstance(key, str) and key not in _TAGS for key in value):
            return {key: inner(key, item) for key, item in value.items()}
        return {"$dict": [[inner(key, key), inner(key, item)] for key, item in value.items()]}
    if other is not None:
        return _tagged(other(value, place), place, None)
    where = f'its "{place}"' if place else "it"
    raise TypeError(f"{where} is a {type(value).__name__}, which cannot be saved without pickle")


def _untagged(value: dict[str, Any]) -> Any:
    if len(value) == 1:
        ((key, item),) = value.items()
        if key in _TAGS:
            return _TAGS[key](item)
    return value
