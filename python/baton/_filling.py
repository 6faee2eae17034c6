"""Puts stored values into the containers and arrays of the program, which may hold them too."""

import enum
from collections import deque
from typing import Any

import numpy as np
from numpy.typing import NDArray

from baton import _records

_CONTAINERS = (dict, list, tuple, set, deque)
_SCALARS = frozenset({type(None), bool, int, float, str})


def are_alike(own: Any, stored: Any) -> bool:
    """Whether they are containers of one kind."""
    if isinstance(stored, _CONTAINERS):
        return any(isinstance(own, kind) and isinstance(stored, kind) for kind in _CONTAINERS)
    fields = _records.fields_of(type(stored))
    is_namesake = type(own).__qualname__ == type(stored).__qualname__
    return fields is not None and is_namesake and fields == _records.fields_of(type(own))


class Filling:
    """Making it checks that `stored` fits, and only `apply` changes anything."""

    def __init__(self, own: Any, stored: Any) -> None:
        self._own, self._stored = own, stored
        self._seen: set[int] = set()
        self._arrays: dict[int, NDArray[Any]] = {}  # The program's to fill, by their ids.
        self._wanted: dict[int, set[bytes]] = {}  # The values for each. b"" is one that misfits.
        self._survey(own, stored, has_same_places=True)
        self._leave_shared_arrays()

    def apply(self) -> None:
        self._seen.clear()
        self._filled(self._own, self._stored)

    def _enters(self, own: Any, stored: Any) -> bool:
        if id(own) in self._seen or not are_alike(own, stored):
            return False
        self._seen.add(id(own))
        return True

    def _survey(self, own: Any, stored: Any, *, has_same_places: bool) -> None:
        if type(own) in _SCALARS:
            return
        if type(own) is np.ndarray:
            is_fillable = has_same_places and own.flags.writeable and _fits(own, stored)
            self._arrays[id(own)] = own
            self._wanted.setdefault(id(own), set()).add(stored.tobytes() if is_fillable else b"")
        elif self._enters(own, stored) and not isinstance(own, set):
            if not isinstance(own, _CONTAINERS):
                own, stored = _records.content_of(own), _records.content_of(stored)
            if isinstance(own, dict):
                pairs = [(own.get(key), item) for key, item in stored.items()]
            else:
                _check_room(own, stored)
                # A buffer's items come and go, so its arrays are not those that were saved.
                has_same_places &= len(own) == len(stored) and not isinstance(own, deque)
                pairs = list(zip(own, stored, strict=False))
            for pair in pairs:
                self._survey(*pair, has_same_places=has_same_places)

    def _leave_shared_arrays(self) -> None:
        """Memory that would have to hold two values is replaced, and not filled."""
        left = {key for key, wanted in self._wanted.items() if len(wanted) > 1 or b"" in wanted}
        if len(left) < len(self._arrays):
            reach, reacher = 0, 0
            for start, end, key in sorted((*_bounds(a), key) for key, a in self._arrays.items()):
                if start < reach:
                    left |= {key, reacher}
                reach, reacher = max((reach, reacher), (end, key))
        self._arrays = {key: array for key, array in self._arrays.items() if key not in left}
        self._wanted.clear()

    def _filled(self, own: Any, stored: Any) -> Any:
        if type(own) in _SCALARS:
            return stored
        if type(own) is np.ndarray:
            if id(own) not in self._arrays:
                return stored
            own[...] = stored
            return own
        if isinstance(own, enum.Enum) and isinstance(own, type(stored)):
            return next((member for member in type(own) if member == stored), stored)
        return self._container(own, stored) if self._enters(own, stored) else stored

    def _container(self, own: Any, stored: Any) -> Any:
        if isinstance(own, dict):
            items = self._items(own, stored)
            own.clear()
            for key, item in items.items():
                own[key] = item
        elif isinstance(own, set):
            own.clear()
            own.update(stored)
        elif isinstance(own, list | tuple | deque):
            values = [*map(self._filled, own, stored)]
            values += list(stored)[len(values) :]
            if isinstance(own, tuple):
                return _tuple_like(own, stored, values)
            own.clear()
            own.extend(values)
        else:
            items = self._items(_records.content_of(own), _records.content_of(stored))
            record = own if _records.is_mutable_dataclass(own) else object.__new__(type(own))
            getattr(record, "__dict__", {}).clear()
            return _records.with_attributes(record, items)
        return own

    def _items(self, own: dict[Any, Any], stored: dict[Any, Any]) -> dict[Any, Any]:
        return {key: self._filled(own.get(key), item) for key, item in stored.items()}


def _fits(own: NDArray[Any], stored: Any) -> bool:
    return type(stored) is np.ndarray and (own.dtype, own.shape) == (stored.dtype, stored.shape)


def _check_room(own: Any, stored: Any) -> None:
    if isinstance(own, deque) and own.maxlen is not None and own.maxlen < len(stored):
        raise ValueError(
            f"it has a deque of {len(stored)} items there, but one with the maxlen {own.maxlen} "
            "here. Restore it into one with room for them, and shorten it afterwards."
        )


def _tuple_like(own: tuple[Any, ...], stored: tuple[Any, ...], values: list[Any]) -> Any:
    """Earlier releases stored a named tuple as a plain one."""
    own_fields, fields = getattr(own, "_fields", ()), getattr(stored, "_fields", None)
    is_own_kind = len(own_fields) == len(values) > 0 and fields in (None, own_fields)
    return tuple.__new__(type(own if is_own_kind else stored), values)


def _bounds(array: NDArray[Any]) -> tuple[int, int]:
    """The addresses of its first byte and of the one past its last."""
    start = array.__array_interface__["data"][0]
    spans = [(size - 1) * step for size, step in zip(array.shape, array.strides, strict=True)]
    low, high = sum(min(span, 0) for span in spans), sum(max(span, 0) for span in spans)
    return start + low, start + high + array.itemsize
