import sys
from collections.abc import Sequence
from typing import Any, Self

from baton import _core
from baton._errors import Refusal
from baton._rebinding import Rebinding
from baton._transfer import (
    PER_RANK,
    REPLICATED,
    Part,
    Placement,
    Point,
    Restore,
    Save,
    boxed,
    sliced,
)
from baton._values import part_for


class State:
    """Names what checkpoints save and restore. It copies nothing, and a restore works in place.

    A value is a NumPy array or anything else with DLPack, a dict, list, deque or dataclass of plain
    values, a random generator of Python's or NumPy's, or a `baton.external`. A name is a path:
    "model/w".
    """

    def __init__(self) -> None:
        self._parts: dict[str, tuple[Part, Placement]] = {}
        self._sizes = _core.DeclaredBytes()
        self._rebinding = Rebinding()

    def replicated(self, name: str, value: Any) -> Self:
        """A value that is the same on every rank that declares it. It is stored once."""
        self._note_holder(name, sys.getrefcount(value), value)
        return self._add(name, part_for(name, value), REPLICATED)

    def sharded(
        self,
        name: str,
        value: Any,
        *,
        total: int | Sequence[int],
        origin: Sequence[int] | None = None,
        offset: int | None = None,
    ) -> Self:
        """This rank's part of one array of the shape `total`.

        It is the box that starts at the index `origin`, or else the slice that starts at the
        element `offset`. A slice is of whole rows, unless `total` is a number of elements.
        """
        self._note_holder(name, sys.getrefcount(value), value)
        whole = tuple(total) if isinstance(total, Sequence) else (total,)
        try:
            if origin is None and offset is not None:
                placement = sliced(offset, whole)
            elif offset is None and origin is not None and len(origin) > 0:
                placement = boxed(tuple(origin), whole)
            else:
                raise Refusal(f'the state entry "{name}" needs either an origin or an offset')
        except TypeError:
            start = f"offset {offset!r}" if origin is None else f"origin {origin!r}"
            raise Refusal(
                f'the state entry "{name}" needs whole numbers, not the {start} and the '
                f"total {total!r}"
            ) from None
        part, shape = part_for(name, value), tuple(getattr(value, "shape", ()))
        if origin is None and len(whole) > 1 and len(shape) > 1 and shape[1:] != whole[1:]:
            raise Refusal(
                f'the state entry "{name}" is {shape}, which is not rows of {whole}. For a box, '
                "give its origin."
            )
        return self._add(name, part, placement)

    def per_rank(self, name: str, value: Any) -> Self:
        """Each rank's own value. On another number of ranks only a generator can be restored."""
        self._note_holder(name, sys.getrefcount(value), value)
        return self._add(name, part_for(name, value), PER_RANK)

    def include(self, prefix: str, other: "State") -> Self:
        """Adds all that `other` names, under `prefix/`."""
        added = {f"{prefix}/{name}": entry for name, entry in other._parts.items()}
        for name in added:
            self._check_new(name)
        for name, (part, placement) in added.items():
            self._add(name, part, placement)
        self._rebinding.include(prefix, other._rebinding)
        return self

    def empty(self) -> bool:
        """Whether it names nothing."""
        return not self._parts

    def _check_new(self, name: object) -> None:
        if not isinstance(name, str):
            raise Refusal(f"a state entry's name is text, not {name!r}")
        if name in self._parts:
            raise Refusal(f'the state entry "{name}" is named twice')

    def _note_holder(self, name: str, references: int, value: Any) -> None:
        self._check_new(name)
        if not isinstance(value, Part):
            # The parameter and the argument of getrefcount are not the program's references.
            self._rebinding.note(name, value, max(references - 2, 0), sys._getframe(2))

    def _add(self, name: str, part: Part, placement: Placement) -> Self:
        self._check_new(name)
        part.declare(self._sizes, placement)
        self._parts[name] = (part, placement)
        return self

    def _bind_save(self, *, is_fenced: bool = False) -> _core.State:
        self._rebinding.check(self._parts)
        save = Save(is_fenced=is_fenced)
        for name, (part, placement) in self._parts.items():
            part.bind_save(save, name, placement)
        return save.core

    def _bind_point(self, point: Point) -> None:
        self._rebinding.check(self._parts)
        signatures = {name: part.signature() for name, (part, _) in self._parts.items()}
        lasting = {name: one for name, one in signatures.items() if one is not None}

        def bind_lasting(save: Save) -> None:
            for name in lasting:
                part, placement = self._parts[name]
                part.bind_save(save, name, placement)

        point.reuse("", lasting, bind_lasting)
        for name, (part, placement) in self._parts.items():
            if name not in lasting:
                part.bind_point(point, name, placement)

    def _bind_restore(self, restore: Restore) -> None:
        restore.placements = {name: placement for name, (_, placement) in self._parts.items()}
        if not restore.strict:
            whole = {name: part for name, (part, _) in self._parts.items() if not part.is_divisible}
            restore.left_out |= {name for name in whole if not restore.fits(whole[name], name)}
            kept = restore.placements.items()
            restore.placements = {name: one for name, one in kept if name not in restore.left_out}
        for name, placement in restore.placements.items():
            self._parts[name][0].bind_restore(restore, name, placement)
