"""Notices a program that has replaced a value of a State, as `w = w - step` does.

The State would go on saving the old one. Two signs tell: the variable that was declared now has a
look-alike, or nothing but the State still refers to a value that an object or a dict held.
"""

import inspect
import sys
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from types import CodeType, FrameType
from typing import Any

from baton import _scope
from baton._errors import Refusal
from baton._transfer import Part, Placement

_Call = tuple[int, CodeType]


def _call_of(frame: FrameType) -> _Call:
    """Tells calls apart, without keeping a frame and its variables alive."""
    return id(frame), frame.f_code


def _variables(frame: FrameType) -> dict[str, Any]:
    snapshot = frame.f_locals
    variables = dict(snapshot)
    # Before Python 3.13 a function keeps this copy, which would hold on to the program's memory.
    is_copy = frame.f_code.co_flags & inspect.CO_OPTIMIZED and type(snapshot) is dict
    if is_copy and sys.getrefcount(snapshot) <= 3:
        snapshot.clear()
    return variables


def _running_frames() -> Iterator[FrameType]:
    """But for this module's, which would come to hold themselves, and so the program's values."""
    frame = sys._getframe().f_back
    while frame:
        if frame.f_globals is not globals():
            yield frame
        frame = frame.f_back


def _is_look_alike(other: Any, value: Any) -> bool:
    if other is value or type(other) is not type(value):
        return False
    return getattr(other, "shape", None) == getattr(value, "shape", None)


@dataclass
class _Declaration:
    call: _Call
    variables: list[str]
    has_other_holder: bool


class Rebinding:
    """What one State knows of how the program held its values."""

    def __init__(self) -> None:
        self._declarations: dict[str, _Declaration] = {}
        self._last: tuple[str, object] = ("", None)
        self._reports_before = _scope.current.reports

    def note(self, name: str, value: Any, holders: int, caller: FrameType) -> None:
        """`holders` counts the program's references to the value."""
        names = (
            [key for key, held in _variables(caller).items() if held is value] if holders else []
        )
        declaration = _Declaration(_call_of(caller), names, holders > len(names))
        if (own := name.rpartition("/")[2]) in names:
            declaration.variables = [own]
        site = (caller.f_code, caller.f_lasti)
        if site == self._last[1]:  # A loop, whose variable goes on to the next value.
            declaration.variables = self._declarations[self._last[0]].variables = []
        self._declarations[name] = declaration
        self._last = (name, site)

    def include(self, prefix: str, other: "Rebinding") -> None:
        self._declarations |= {f"{prefix}/{key}": one for key, one in other._declarations.items()}

    def check(self, parts: Mapping[str, tuple[Part, Placement]]) -> None:
        watched = {
            name: one
            for name, one in self._declarations.items()
            if (one.variables or one.has_other_holder) and name in parts
        }
        if not watched:
            return
        abandoned = {name for name in watched if parts[name][0].is_abandoned()}
        frames = {_call_of(frame): _variables(frame) for frame in _running_frames()}
        # A function that makes a State for each save may leave it as the only holder.
        is_old = self._reports_before != _scope.current.reports
        for name, one in watched.items():
            if name in abandoned and one.has_other_holder and (is_old or one.call in frames):
                raise _refusal(name)
            value = parts[name][0].held()
            if value is None or not one.variables:
                continue
            scopes = frames.values() if name in abandoned else [frames.get(one.call, {})]
            for variables in scopes:
                if all(_is_look_alike(variables.get(key), value) for key in one.variables):
                    raise _refusal(name)


def _refusal(name: str) -> Refusal:
    return Refusal(
        f'cannot save the state entry "{name}": the program has replaced the value that it '
        "declared, so the old one would be saved. Change it in place, as in `w -= step` and not "
        "`w = w - step`. For a constant, keep a variable of its own."
    )
