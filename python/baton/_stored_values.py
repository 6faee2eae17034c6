"""A checkpoint's entries as Python's own values."""

import json
from typing import Any

import numpy as np
from numpy.typing import NDArray

from baton import _core
from baton._errors import Refusal
from baton._json import from_json

_NUMPY_NAMES = {"boolean": "bool", "long_double": "longdouble"}
_TEXTS = ("string", "random_engine", "random_distribution")


def read_values(checkpoint: _core.Checkpoint, prefix: str) -> dict[str, Any]:
    def is_asked(name: str) -> bool:
        return f"{name}/".startswith(f"{prefix.rstrip('/')}/") or not prefix

    stored = {name for name, *_ in checkpoint.entries()}
    tied = {
        other: name
        for name, note in _core.array_notes(checkpoint).items()
        for other in json.loads(note).get("tied", ())
        if is_asked(other) and other not in stored
    }
    values = _stored_under(checkpoint, prefix) if not tied or any(map(is_asked, stored)) else {}
    for other, name in tied.items():
        values[other] = (values if name in values else _stored_under(checkpoint, name))[name]
    return values


def _stored_under(checkpoint: _core.Checkpoint, prefix: str) -> dict[str, Any]:
    values: dict[str, Any] = {}
    for name, rank, kind, variant, shape, raw in _core.read_values(checkpoint, prefix):
        try:
            value = _value_of(kind, variant, shape, raw)
        except (TypeError, ValueError, LookupError) as error:
            raise Refusal(f'cannot read the entry "{name}": {error}') from error
        if rank < 0:
            values[name] = value
        else:
            values.setdefault(name, {})[rank] = value
    return values


def _value_of(kind: str, variant: str, shape: list[int], raw: NDArray[np.uint8]) -> Any:
    if kind == "serialized":
        return raw.tobytes()
    if kind in _TEXTS:
        return _parsed(raw.tobytes().decode(errors="surrogateescape"))
    array = raw.view(_NUMPY_NAMES.get(kind, kind)).reshape(shape)
    if variant and json.loads(variant).get("complex"):
        pairs = array.astype(np.promote_types(array.dtype, np.float32), copy=False)
        return pairs.view(np.promote_types(pairs.dtype, np.complex64))[..., 0]
    return array


def _parsed(text: str) -> Any:
    """Python's containers are stored as JSON, in the same type of entry as C++'s strings."""
    try:
        return from_json(text) if text.startswith(("{", "[")) else text
    except json.JSONDecodeError:
        return text
