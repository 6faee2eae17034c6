import contextlib
import gc
import os
from collections.abc import Iterator, Mapping
from pathlib import Path, PosixPath
from typing import Any, NamedTuple, Self

from baton import _core
from baton._address import as_path
from baton._state import State
from baton._stored_values import read_values
from baton._transfer import Restore


class CheckpointEntry(NamedTuple):
    """A stored value. `type` is a name such as "float32" or "string"."""

    name: str
    type: str
    shape: tuple[int, ...]


class _Directory(PosixPath):
    """A path that is also a context manager, as scripts written for Ray Train expect."""

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        pass


@contextlib.contextmanager
def _collector_paused() -> Iterator[None]:
    """A restore keeps some objects for each part until its end, and would set off full passes."""
    was_enabled = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if was_enabled:
            gc.enable()


class Checkpoint:
    """A checkpoint on disk. No call is collective, and all work outside a session."""

    def __init__(self, core: _core.Checkpoint) -> None:
        self._core = core

    @classmethod
    def open(cls, path: str | os.PathLike[str]) -> Self:
        """Reads the description of a checkpoint's folder."""
        return cls(_core.Checkpoint.open(path))

    @classmethod
    def write(cls, path: str | os.PathLike[str], state: State) -> Self:
        """Makes the new folder `path` a checkpoint that belongs to no run. Call it on one rank."""
        if not isinstance(state, State):
            raise TypeError(f"write takes a baton.State, not a {type(state).__name__}")
        return cls(_core.Checkpoint.write(path, state._bind_save()))

    @classmethod
    def from_directory(cls, path: str | os.PathLike[str], *, move: bool = False) -> Self:
        """Names a folder of the program's own files, which `session.report` copies into the run.

        With `move`, it takes the files instead, and leaves the folder empty.
        """
        return cls(_core.Checkpoint.from_directory(path, move))

    def path(self) -> Path:
        """Its folder."""
        return as_path(self._core.path())

    def iteration(self) -> int:
        """The iteration of the report that saved it."""
        return self._core.iteration()

    def metrics(self) -> dict[str, Any]:
        """The metrics of the report that saved it."""
        return self._core.metrics()

    def params(self) -> dict[str, Any]:
        """The params of the run that saved it."""
        return self._core.params()

    def add_metrics(self, metrics: Mapping[str, Any]) -> None:
        """Stores scores with it, from any process. They rank it as reported ones do."""
        self._core = _core.add_metrics(self._core, metrics)

    def world_size(self) -> int:
        """The number of ranks that wrote it."""
        return self._core.world_size()

    def entries(self) -> list[CheckpointEntry]:
        """What it stores, sorted by name."""
        entries = self._core.entries()
        return [CheckpointEntry(name, dtype, tuple(shape)) for name, dtype, shape in entries]

    def read(self, prefix: str = "") -> dict[str, Any]:
        """The entry `prefix` and those under it, by their whole names. It raises if there is none.

        Arrays come whole, and bfloat16 and float8 as float32. Python's containers come as they were
        saved. An entry that is per-rank, or in which ranks differ, is a dict of values by rank. A
        tied weight is one array under each of its names.
        """
        return read_values(self._core, prefix)

    def restore(self, state: State, *, strict: bool = True, cast: bool = False) -> list[str]:
        """Fills what `state` names. If an entry does not fit, it raises and changes none.

        Unless it is `strict`, it leaves out what does not fit, and returns those names: a module's
        tensors one by one, and any other object as a whole. They do not count as restored.
        With `cast`, it converts among floats and among integers, if the values are in range.
        """
        if not isinstance(state, State):
            raise TypeError(f"restore takes a baton.State, not a {type(state).__name__}")
        restore = Restore(self._core, strict=strict, cast=cast)
        with _collector_paused():
            try:
                state._bind_restore(restore)
            except BaseException:
                del restore.core  # Breaks the reference cycle, as `Restore.run` does.
                raise
            restore.run()
        return sorted(restore.left_out)

    def discard(self, prefix: str) -> None:
        """Gives up the stored entry `prefix` and those under it, or all for "".

        A resumed attempt may save only once each entry has been restored or given up.
        """
        self._core.discard(prefix)

    def as_directory(self) -> _Directory:
        """The folder of the files that were reported, verified. It must not be changed."""
        return _Directory(self._core.as_directory())

    def __eq__(self, other: object) -> bool:
        return self.path() == other.path() if isinstance(other, Checkpoint) else NotImplemented

    def __hash__(self) -> int:
        return hash(self.path())

    def __repr__(self) -> str:
        return f"<baton.Checkpoint {self.path()}>"
