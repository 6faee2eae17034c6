"""One save or one restore, to which each part of a State binds its entries.

A State is bound anew each time, since frameworks replace their tensors as they please.
"""

import abc
import contextlib
import functools
from collections.abc import Callable, Collection, Sequence
from typing import Any, Final

from numpy.typing import NDArray

from baton import _core
from baton._errors import Refusal

Placement = _core.Placement
REPLICATED: Final = Placement(_core.Sharing.replicated, 0, ())
PER_RANK: Final = Placement(_core.Sharing.per_rank, 0, ())


def sliced(offset: int, whole: Sequence[int]) -> Placement:
    """Whole rows of an array of the shape `whole`, from its element `offset` on."""
    return Placement(_core.Sharing.sharded, offset, whole)


class Transfer:
    """What a save and a restore have in common. An array is bound in the same way for both."""

    restores: bool

    def __init__(self, *, is_fenced: bool = False) -> None:
        self.core = _core.State()
        self.is_fenced = is_fenced  # Whether the program goes on before the arrays are copied.

    def array(self, name: str, placement: Placement, value: Any) -> None:
        """Memory on the host, with any strides."""
        # NumPy cannot export the bfloat16 of ml_dtypes, which Keras and JAX use.
        if hasattr(value, "__array_interface__") and value.dtype.kind == "V":
            if value.dtype.name != "bfloat16":
                raise self.refusal(name, f"it has the dtype {value.dtype}")
            self.core.add_array(name, placement, value.view("u2"), self.restores, "bfloat16")
        else:
            self.core.add_array(name, placement, value, self.restores, None)

    def external(
        self,
        name: str,
        placement: Placement,
        dtype: str,
        shape: Sequence[int],
        copy: Callable[[NDArray[Any]], object],
    ) -> None:
        """`copy` fills or reads an array that lasts only for the call. bfloat16 comes as uint16."""
        self.core.add_external(name, placement, dtype, shape, copy, self.restores)

    def refusal(self, name: str, problem: str) -> Refusal:
        verb = "restore" if self.restores else "save"
        return Refusal(f'cannot {verb} the state entry "{name}": {problem}')


class Save(Transfer):
    restores = False

    def text(self, name: str, placement: Placement, text: str, engine: str = "") -> None:
        """With the name of an `engine`, it is a random state, which any number of ranks takes."""
        self.core.add_text(name, placement, _text_type(engine), engine, text.encode())


class Restore(Transfer):
    restores = True

    def __init__(self, checkpoint: _core.Checkpoint) -> None:
        super().__init__()
        self._checkpoint = checkpoint
        self._afterwards: list[Callable[[], object]] = []
        self._undos: list[Callable[[], object]] = []
        self.part_names: Collection[str] = ()

    @functools.cached_property
    def stored(self) -> Collection[str]:
        """The names of the checkpoint's entries, in order."""
        return dict.fromkeys(name for name, _, _ in self._checkpoint.entries())

    def stored_under(self, name: str) -> list[str]:
        """The entries under `name/`, without it, but for those that other parts stand for."""
        group = f"{name}/"
        others = tuple(f"{other}/" for other in self.part_names if other.startswith(group))
        inside = (entry for entry in self.stored if entry.startswith(group))
        return [entry[len(group) :] for entry in inside if not f"{entry}/".startswith(others)]

    def aside(self) -> "Restore":
        """Another from the same checkpoint, for memory that is not the program's yet."""
        return Restore(self._checkpoint)

    def read_text(self, name: str, placement: Placement) -> str:
        """Reads at once, for a part that needs it to know what else to bind."""
        texts: list[bytes] = []
        alone = _core.State()
        alone.add_text_target(name, placement, "string", "", texts.append)
        self._checkpoint.restore(alone)
        return texts[0].decode()

    def text(
        self,
        name: str,
        placement: Placement,
        prepare: Callable[[str], Callable[[], object]],
        engine: str = "",
    ) -> None:
        """`prepare` raises if the text does not fit, changes nothing, and returns what does."""

        def check(text: bytes) -> None:
            try:
                self.afterwards(prepare(text.decode()))
            except (ValueError, TypeError, LookupError) as error:
                raise self.refusal(name, str(error)) from error

        self.core.add_text_target(name, placement, _text_type(engine), engine, check)

    def afterwards(self, finish: Callable[[], object]) -> None:
        """It runs once every entry has been checked and filled, and should not be able to fail."""
        self._afterwards.append(finish)

    def on_failure(self, undo: Callable[[], object]) -> None:
        """For a `prepare` that can learn whether a value fits only by trying it."""
        self._undos.append(undo)

    def run(self) -> None:
        try:
            self._checkpoint.restore(self.core)
        except BaseException:
            for undo in reversed(self._undos):
                with contextlib.suppress(Exception):  # The first error is the one to show.
                    undo()
            raise
        finally:
            del self.core  # Its callbacks refer to this object, in a cycle that Python cannot see.
        for finish in self._afterwards:
            finish()


def _text_type(engine: str) -> str:
    return "random_engine" if engine else "string"


class Part(abc.ABC):
    """A value in a State, which may stand for many entries under its name."""

    def declare(self, sizes: _core.DeclaredBytes, placement: Placement) -> None:  # noqa: B027
        """Adds the arrays that a save is likely to have, so that the first finds a buffer ready."""

    @abc.abstractmethod
    def bind_save(self, save: Save, name: str, placement: Placement) -> None: ...

    @abc.abstractmethod
    def bind_restore(self, restore: Restore, name: str, placement: Placement) -> None:
        """Changes nothing of the program's: that is left to the entries and to `afterwards`."""
