"""One save or one restore, to which each part of a State binds its entries.

A State is bound anew each time, since frameworks replace their tensors as they please.
"""

import abc
import bisect
import contextlib
import functools
import itertools
import json
from collections.abc import Callable, Mapping, Sequence
from typing import Any, Final, NamedTuple

import numpy as np
from numpy.typing import NDArray

from baton import _core
from baton._errors import Refusal

FLOAT8: Final = tuple(f"float8_{k}" for k in ("e4m3fn", "e4m3fnuz", "e5m2", "e5m2fnuz", "e8m0fnu"))
NARROW_FLOATS: Final = ("bfloat16", *FLOAT8)  # NumPy lacks them.

Placement = _core.Placement
REPLICATED: Final = Placement(_core.Sharing.replicated, 0, ())
PER_RANK: Final = Placement(_core.Sharing.per_rank, 0, ())
# Replicated, though ranks rightly differ in it: rank 0's value counts.
RANK_ZERO: Final = Placement(_core.Sharing.replicated, 0, (), True)


def sliced(offset: int, whole: Sequence[int]) -> Placement:
    """Whole rows of an array of the shape `whole`, from its element `offset` on."""
    return Placement(_core.Sharing.sharded, offset, whole)


def boxed(origin: Sequence[int], whole: Sequence[int]) -> Placement:
    """A box of an array of the shape `whole`. One name may be bound to several, if they differ."""
    return Placement(_core.Sharing.sharded, 0, whole, False, origin)


class Transfer:
    """What a save and a restore have in common. An array is bound in the same way for both."""

    restores: bool

    def __init__(self, *, is_fenced: bool = False) -> None:
        self.core = _core.State()
        self.is_fenced = is_fenced  # Whether the program goes on before the arrays are copied.
        self.shared: dict[object, Any] = {}  # What the parts work out once for all of them.

    def array(self, name: str, placement: Placement, value: Any) -> None:
        """Memory on the host, with any strides."""
        # NumPy cannot export the types of ml_dtypes, which Keras and JAX use.
        if isinstance(value, np.ndarray) and (value.dtype.kind == "V" or value.dtype.isbuiltin > 1):
            if (kind := value.dtype.name) not in NARROW_FLOATS:
                raise self.refusal(name, f"it has the dtype {value.dtype}")
            bits = value.view(f"u{value.itemsize}")
            self.core.add_array(name, placement, bits, self.restores, kind)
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
        """`copy` fills or reads an array that lasts only for the call. Narrow floats are bits."""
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

    def note(self, name: str, *, is_complex: bool, tied: Sequence[str] = ()) -> None:
        """Tells an export that a bound array is complex pairs, or stands for other entries too."""
        self.core.set_variant(name, json.dumps({"complex": is_complex, "tied": tied}))


class Lot(NamedTuple):
    """Entries that stay bound from one recovery point to the next."""

    signature: object
    core: _core.State
    result: Any


Cache = dict[str, Lot]


class Point(Save):
    """Collects the entries for a recovery point, of which there may be one at every step."""

    def __init__(self, earlier: Cache) -> None:
        super().__init__(is_fenced=True)
        self._earlier = earlier
        self.cache: Cache = {}

    def reuse(self, key: str, signature: object, bind: Callable[[Save], Any]) -> Any:
        """Calls `bind` only if the signature has changed, and returns what it last returned.

        The signature must tell of every change but in the values of arrays. None always differs.
        """
        lot = self._earlier.get(key)
        if lot is None or signature is None or lot.signature != signature:
            save = Point({})
            lot = Lot(signature, save.core, bind(save))
        self.cache[key] = lot
        return lot.result


class Restore(Transfer):
    """Collects the entries to fill. `run` checks them all before it changes any."""

    restores = True

    def __init__(
        self, checkpoint: _core.Checkpoint, *, strict: bool = True, cast: bool = False
    ) -> None:
        super().__init__()
        self._checkpoint = checkpoint
        self.strict, self.cast = strict, cast
        self.left_out: set[str] = set()
        self._depth = _core.RestoreDepth.whole
        self._on_success: list[Callable[[], object]] = []
        self._on_failure: list[Callable[[], object]] = []
        self.placements: Mapping[str, Placement] = {}  # Of the State's parts, by their names.

    @functools.cached_property
    def stored(self) -> Mapping[str, Sequence[int]]:
        """The shapes of the checkpoint's entries, in the order of their names."""
        return {name: shape for name, _, shape in self._checkpoint.entries()}

    @functools.cached_property
    def stored_types(self) -> Mapping[str, str]:
        return {name: kind for name, kind, _ in self._checkpoint.entries()}

    @functools.cached_property
    def _stored_names(self) -> list[str]:
        return list(self.stored)

    def stored_under(self, name: str) -> list[str]:
        """The entries under `name/`, without that prefix, except those of parts nested in it."""
        names = self._stored_names
        first, end = (bisect.bisect_left(names, name + letter) for letter in "/0")  # Neighbours.
        keys = (entry[len(name) + 1 :] for entry in names[first:end])
        return [key for key in keys if not self._is_in_nested_part(name, key)]

    def _is_in_nested_part(self, name: str, key: str) -> bool:
        paths = itertools.accumulate(key.split("/"), "{}/{}".format)
        return any(f"{name}/{path}" in self.placements for path in paths)

    def discard(self, prefix: str) -> None:
        """Gives up the stored entry `prefix` and those under it, once the restore has succeeded."""
        self.on_success(lambda: self._checkpoint.discard(prefix))

    def expect(self, entries: list[str]) -> None:
        """Leaves these to other stages. Even a branch may save only once one has taken them."""
        self.on_success(lambda: self._checkpoint.expect(entries))

    def for_new_memory(self) -> "Restore":
        """A second restore, to run first, into arrays that the program does not use yet."""
        new = Restore(self._checkpoint, cast=self.cast)
        new._depth = self._depth
        return new

    @property
    def is_trial(self) -> bool:
        """Whether it only finds out if a lenient restore must leave its part out."""
        return self._depth == _core.RestoreDepth.fill

    def fits(self, part: "Part", name: str) -> bool:
        """Tries a strict restore of it. That changes nothing, and counts nothing as restored."""
        trial = Restore(self._checkpoint, cast=self.cast)
        trial.placements, trial._depth = self.placements, _core.RestoreDepth.fill
        trial.stored, trial._stored_names = self.stored, self._stored_names
        try:
            part.bind_restore(trial, name, self.placements[name])
            self._checkpoint.restore(trial.core, True, self.cast, _core.RestoreDepth.check)
        except Refusal:
            _core.verify_values(self._checkpoint, name)  # Damage is no mismatch.
            return False
        finally:
            trial._undo()
            del trial.core
        return True

    def read_text(self, name: str, placement: Placement) -> str:
        """Reads at once, for a part that needs it to know what else to bind."""
        part, _, leaf = name.rpartition("/")
        if self.placements.get(part) is not placement:
            return self._read_texts({name: placement})[name]
        # Other parts will want theirs too, and each read verifies a whole block of the file.
        if (key := ("texts", leaf)) not in self.shared:
            alike = {f"{other}/{leaf}": own for other, own in self.placements.items()}
            self.shared[key] = {}
            with contextlib.suppress(Refusal):  # The part at fault gets it from a read of its own.
                self.shared[key] = self._read_texts(
                    {n: alike[n] for n in alike if n in self.stored}
                )
        text: str | None = self.shared[key].get(name)
        return self._read_texts({name: placement})[name] if text is None else text

    def _read_texts(self, wanted: Mapping[str, Placement]) -> dict[str, str]:
        texts: dict[str, bytes] = {}
        state = _core.State()
        for name, placement in wanted.items():
            keep = functools.partial(texts.__setitem__, name)
            state.add_text_target(name, placement, "string", "", keep)
        self._checkpoint.restore(state, depth=self._depth)
        return {name: text.decode() for name, text in texts.items()}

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
            self.left_out.update(
                self._checkpoint.restore(self.core, self.strict, self.cast, self._depth)
            )
        except BaseException:
            self._undo()
            raise
        finally:
            del self.core  # Its callbacks refer to `self`: a cycle that the collector cannot see.
        for finish in self._on_success:
            finish()

    def _undo(self) -> None:
        for undo in reversed(self._on_failure):
            with contextlib.suppress(Exception):  # The first error is the one to show.
                undo()


def _text_type(engine: str) -> str:
    return "random_engine" if engine else "string"


class Part(abc.ABC):
    """A value in a State, which may stand for many entries under its name."""

    # Whether a lenient restore may leave out single entries of it, and not only all.
    is_divisible = False

    def declare(self, sizes: _core.DeclaredBytes, placement: Placement) -> None:  # noqa: B027
        """Adds the sizes that a save will likely have, so that its buffer is allocated early."""

    def held(self) -> Any:
        """The value, if it is one that the program must change in place."""
        return None

    def is_abandoned(self) -> bool:
        """Whether nothing but this part can reach the value, which could otherwise change."""
        return False

    def signature(self) -> object:
        """Unless it is None, it changes whenever `bind_save` would bind other memory or text."""
        return None

    def bind_point(self, point: Point, name: str, placement: Placement) -> None:
        """For a part with no signature."""
        self.bind_save(point, name, placement)

    @abc.abstractmethod
    def bind_save(self, save: Save, name: str, placement: Placement) -> None: ...

    @abc.abstractmethod
    def bind_restore(self, restore: Restore, name: str, placement: Placement) -> None:
        """Must not change the program's values: only the entries and `on_success` may."""
