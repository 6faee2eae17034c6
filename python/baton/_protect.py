"""Binds a protected State at every step, without looking at each tensor anew."""

import collections
import contextlib
from collections.abc import Callable
from typing import Any

from baton import _core, _scope
from baton._fence import CopyFence
from baton._state import State
from baton._transfer import Cache, Point


class _Protected:
    def __init__(self, current: Callable[[], State]) -> None:
        self._current = current
        self._cache: Cache = {}
        # A rescue may still read the arrays of the one before.
        self._in_use: collections.deque[object] = collections.deque(maxlen=3)

    def for_point(self) -> list[_core.State]:
        state, point = self._current(), Point(self._cache)
        with _with_attachments(state):
            state._bind_point(point)
        self._cache = point.cache
        cores = [point.core, *(lot.core for lot in point.cache.values())]
        self._in_use.append(cores)
        return cores

    def for_stop(self) -> _core.State:
        state = self._current()
        with _with_attachments(state):
            core = state._bind_save(is_fenced=True)
        self._in_use.append(core)
        return core


def _with_attachments(state: State) -> contextlib.AbstractContextManager[Any]:
    around = _scope.current.values.get("around_save", contextlib.nullcontext)
    return around(state)  # type: ignore[no-any-return]


def protect(current: Callable[[], State], fence: CopyFence | None, *, is_adapter: bool) -> None:
    """Collective. An adapter saves by itself, and marks with `_core.mark_point`."""
    protected = _Protected(current)
    functions = (protected.for_point, None if is_adapter else protected.for_stop)
    _core.protect(*functions, fence._core if fence else None)
    if _scope.current.is_in_train:
        _scope.current.values["protected"] = functions
        _scope.current.callback(_scope.current.values.pop, "protected", None)
