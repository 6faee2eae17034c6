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
# Replicated, though ranks rightly differ in it: rank 0's value counts.
RANK_ZERO: Final = Placement(_core.Sharing.replicated, 0, (), True)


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
    """Collects the entries for one report."""

    restores = False

    def text(self, name: str, placement: Placement, text: str, engine: str = "") -> None:
        """With an `engine` name it is a random state, which restores on any number of ranks."""
        self.core.add_text(name, placement, _text_type(engine), engine, text.encode())


class Restore(Transfer):
    """Collects the entries to fill. `run` checks them all before it changes any."""

    restores = True

    def __init__(self, checkpoint: _core.Checkpoint) -> None:
        super().__init__()
        self._checkpoint = checkpoint
        self._on_success: list[Callable[[], object]] = []
        self._on_failure: list[Callable[[], object]] = []
        self.part_names: Collection[str] = ()

    @functools.cached_property
    def stored(self) -> Collection[str]:
        """The names of the checkpoint's entries, in order."""
        return dict.fromkeys(name for name, _, _ in self._checkpoint.entries())

    def stored_under(self, name: str) -> list[str]:
        """The entries under `name/`, without that prefix, except those of parts nested in it."""
        group = f"{name}/"
        others = tuple(f"{other}/" for other in self.part_names if other.startswith(group))
        inside = (entry for entry in self.stored if entry.startswith(group))
        return [entry[len(group) :] for entry in inside if not f"{entry}/".startswith(others)]

    def discard(self, prefix: str) -> None:
        """Gives up the stored entry `prefix` and those under it, once the restore has succeeded."""
        self.on_success(lambda: self._checkpoint.discard(prefix))

    def for_new_memory(self) -> "Restore":
        """A second restore, to run first, into arrays that the program does not use yet."""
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
        """`prepare` checks the text and changes nothing. It returns a function that applies it."""

        def check(text: bytes) -> None:
            try:
                self.on_success(prepare(text.decode()))
            except (ValueError, TypeError, LookupError) as error:
                raise self.refusal(name, str(error)) from error

        self.core.add_text_target(name, placement, _text_type(engine), engine, check)

    def on_success(self, finish: Callable[[], object]) -> None:
        """`finish` runs once every entry has been checked and filled. It should not fail."""
        self._on_success.append(finish)

    def on_failure(self, undo: Callable[[], object]) -> None:
        """`undo` runs if the restore fails. For a `prepare` that can check only by trying."""
        self._on_failure.append(undo)

    def run(self) -> None:
        try:
            self._checkpoint.restore(self.core)
        except BaseException:
            for undo in reversed(self._on_failure):
                with contextlib.suppress(Exception):  # The first error is the one to show.
                    undo()
            raise
        finally:
            del self.core  # Its callbacks refer to `self`: a cycle that the collector cannot see.
        for finish in self._on_success:
            finish()


def _text_type(engine: str) -> str:
    return "random_engine" if engine else "string"


class Part(abc.ABC):
    """A value in a State, which may stand for many entries under its name."""

    def declare(self, sizes: _core.DeclaredBytes, placement: Placement) -> None:  # noqa: B027
        """Adds the sizes that a save will likely have, so that its buffer is allocated early."""

    def held(self) -> Any:
        """The value, if it is one that the program must change in place."""
        return None

    def is_abandoned(self) -> bool:
        """Whether nothing but this part can reach the value, which could otherwise change."""
        return False

    @abc.abstractmethod
    def bind_save(self, save: Save, name: str, placement: Placement) -> None: ...

    @abc.abstractmethod
    def bind_restore(self, restore: Restore, name: str, placement: Placement) -> None:
        """Must not change the program's values: only the entries and `on_success` may."""
