"""What lets the stages of a pipeline share a name, whatever their number.

Tensors are stored by their parameters' names, which no two stages have in common. The rest goes
into a *folder* `<name>/stage-<digest>`, which is named after what the stage holds.
"""

import contextlib
import hashlib
import json
import re
import threading
from collections.abc import Collection, Sequence
from typing import Any

import numpy as np

from baton import _core, _scope, session
from baton._errors import Refusal
from baton._transfer import REPLICATED, Part, Placement, Point, Restore, Save
from baton.torch._tree import STRUCTURE, read_structure

_IN_FOLDER = re.compile(rf"((.*)/stage-[0-9a-f]{{12}})/{re.escape(STRUCTURE)}")

Structures = dict[str, Any]  # By their folders.


class Stages(Part):
    """Several on one rank."""

    def __init__(self, parts: Sequence[Part]) -> None:
        self._parts = parts
        self.is_divisible = all(part.is_divisible for part in parts)

    def declare(self, sizes: _core.DeclaredBytes, placement: Placement) -> None:
        for part in self._parts:
            part.declare(sizes, placement)

    def bind_point(self, point: Point, name: str, placement: Placement) -> None:
        for part in self._parts:
            part.bind_point(point, name, placement)

    def bind_save(self, save: Save, name: str, placement: Placement) -> None:
        for part in self._parts:
            part.bind_save(save, name, placement)

    def bind_restore(self, restore: Restore, name: str, placement: Placement) -> None:
        for part in self._parts:
            part.bind_restore(restore, name, placement)


def tag_for(keys: object) -> str:
    """What follows the name in a stage's folder."""
    return f"/stage-{hashlib.blake2b(json.dumps(keys).encode(), digest_size=6).hexdigest()}"


def ranks() -> int:
    return session.get_world_size() if _scope.current.is_in_train else 1


def stored_folders(restore: Restore) -> dict[str, list[str]]:
    """Those of the stages that saved each part of the State."""
    if stored_folders not in restore.shared:
        folders = restore.shared[stored_folders] = {}
        for entry in restore.stored:
            found = entry.endswith(STRUCTURE) and _IN_FOLDER.fullmatch(entry)
            if found and found[2] in restore.placements:
                folders.setdefault(found[2], []).append(found[1])
    result: dict[str, list[str]] = restore.shared[stored_folders]
    return result


def read_ahead(restore: Restore) -> Structures:
    """Those of all parts in one read, since each read verifies a whole block of the file."""
    if read_ahead not in restore.shared:
        wanted = {
            f"{folder}/{STRUCTURE}": REPLICATED
            for name, folders in stored_folders(restore).items()
            for folder in folders
            if restore.placements[name] is REPLICATED
        }
        texts = {}
        with contextlib.suppress(Refusal):  # The part at fault gets it from a read of its own.
            texts = restore._read_texts(wanted)
        restore.shared[read_ahead] = {
            entry.rpartition("/")[0]: json.loads(text) for entry, text in texts.items()
        }
    result: Structures = restore.shared[read_ahead]
    return result


def read_structures(restore: Restore, name: str, placement: Placement) -> Structures:
    """At least one. What was saved with no stage has the folder `name`. Do not change them."""
    folders = stored_folders(restore).get(name, [name])
    ahead = read_ahead(restore)
    return {one: ahead.get(one) or read_structure(restore, one, placement) for one in folders}


def held_by_any_rank(restore: Restore, stored: list[str], own: Collection[str]) -> set[str]:
    """Those of `stored` that some rank has, for a module that lacks some and may be a stage.

    It asks the others only in a resume. They then lack some too, whether it is a stage or not.
    """
    start = _scope.current.values.get("checkpoint")
    is_resume = start is not None and start.path() == restore._checkpoint.path()
    flags = np.array([key in own for key in stored], np.uint8)
    if is_resume and ranks() > 1 and threading.current_thread() is threading.main_thread():
        session.all_reduce(flags, "max")
    return {key for key, flag in zip(stored, flags, strict=True) if flag}
