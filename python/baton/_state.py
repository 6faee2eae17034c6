import sys
from collections.abc import Sequence
from types import CodeType, FrameType
from typing import Any, Self

from baton import _core, _scope
from baton._errors import Refusal
from baton._transfer import PER_RANK, REPLICATED, Part, Placement, Restore, Save, sliced
from baton._values import part_for


def _is_running(call: tuple[int, CodeType]) -> bool:
    frame: FrameType | None = sys._getframe()
    while frame and (id(frame), frame.f_code) != call:
        frame = frame.f_back
    return frame is not None


class State:
    """Names what checkpoints save and restore. It copies nothing, and a restore works in place.

    A value is a NumPy array or anything else with DLPack, a dict or a list of plain values, a
    random generator of Python's or NumPy's, or a `baton.external`. A name is a path: "model/w".
    """

    def __init__(self) -> None:
        self._parts: dict[str, tuple[Part, Placement]] = {}
        self._sizes = _core.DeclaredBytes()
        self._reports_before = _scope.current.reports
        self._last_declared: tuple[str, object] = ("", None)
        # For each value that the program held too: the call that declared it.
        self._held: dict[str, tuple[int, CodeType]] = {}

    def replicated(self, name: str, value: Any) -> Self:
        """A value that is the same on every rank. It is stored once."""
        self._note_holder(name, sys.getrefcount(value))
        return self._add(name, part_for(name, value), REPLICATED)

    def sharded(self, name: str, value: Any, *, offset: int, total: int | Sequence[int]) -> Self:
        """This rank's slice of one array, which starts at its element `offset`.

        `total` is the array's number of elements, or its shape if slices are of whole rows.
        """
        self._note_holder(name, sys.getrefcount(value))
        whole = tuple(total) if isinstance(total, Sequence) else (total,)
        try:
            placement = sliced(offset, whole)
        except TypeError:
            raise Refusal(
                f'the state entry "{name}" needs whole numbers, not the offset {offset!r} and the '
                f"total {total!r}"
            ) from None
        part, shape = part_for(name, value), tuple(getattr(value, "shape", ()))
        if len(whole) > 1 and len(shape) > 1 and shape[1:] != whole[1:]:
            raise Refusal(f'the state entry "{name}" is {shape}, which is not rows of {whole}')
        return self._add(name, part, placement)

    def per_rank(self, name: str, value: Any) -> Self:
        """Each rank's own value. On another number of ranks only a generator can be restored."""
        self._note_holder(name, sys.getrefcount(value))
        return self._add(name, part_for(name, value), PER_RANK)

    def include(self, prefix: str, other: "State") -> Self:
        """Adds all that `other` names, under `prefix/`."""
        added = {f"{prefix}/{name}": entry for name, entry in other._parts.items()}
        for name in added:
            self._check_new(name)
        for name, (part, placement) in added.items():
            self._add(name, part, placement)
        self._held |= {f"{prefix}/{name}": call for name, call in other._held.items()}
        return self

    def empty(self) -> bool:
        """Whether it names nothing."""
        return not self._parts

    def _check_new(self, name: object) -> None:
        if not isinstance(name, str):
            raise Refusal(f"a state entry's name is text, not {name!r}")
        if name in self._parts:
            raise Refusal(f'the state entry "{name}" is named twice')

    def _note_holder(self, name: str, references: int) -> None:
        self._check_new(name)
        if (
            references > 2
        ):  # A temporary has only the parameter's, and that of getrefcount's argument.
            caller = sys._getframe(2)
            self._held[name] = (id(caller), caller.f_code)

    def _refuse_rebound(self) -> None:
        """A State that a function has just made and returned may be all that holds its values."""
        is_new = self._reports_before == _scope.current.reports
        for name, call in self._held.items():
            if self._parts[name][0].is_abandoned() and (not is_new or _is_running(call)):
                raise Refusal(
                    f'cannot save the state entry "{name}": the program has let go of the value '
                    "that it declared, so it would be saved as it was then. Change it in place, as "
                    "in `w -= step` and not `w = w - step`. For a constant, keep a variable for it."
                )

    def _add(self, name: str, part: Part, placement: Placement) -> Self:
        self._check_new(name)
        part.declare(self._sizes, placement)
        self._parts[name] = (part, placement)
        return self

    def _bind_save(self, *, is_fenced: bool = False) -> _core.State:
        self._refuse_rebound()
        save = Save(is_fenced=is_fenced)
        for name, (part, placement) in self._parts.items():
            part.bind_save(save, name, placement)
        return save.core

    def _bind_restore(self, restore: Restore) -> None:
        restore.part_names = self._parts.keys()
        for name, (part, placement) in self._parts.items():
            part.bind_restore(restore, name, placement)
