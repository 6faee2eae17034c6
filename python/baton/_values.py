"""The kinds of value that a State takes."""

import copy
import functools
import pickle
import random
import sys
from collections import deque
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, is_dataclass
from typing import Any

import numpy as np
from numpy.typing import DTypeLike, NDArray

from baton import _core
from baton._errors import Refusal
from baton._filling import Filling, are_alike
from baton._json import from_json, to_json
from baton._records import is_mutable_dataclass
from baton._transfer import FLOAT8, NARROW_FLOATS, Part, Placement, Restore, Save, Transfer

Copy = Callable[[NDArray[Any]], object]


class _Held(Part):
    """A value that the program changes in place."""

    def __init__(self, value: Any) -> None:
        self.value = value

    def held(self) -> Any:
        return self.value

    def is_abandoned(self) -> bool:
        return sys.getrefcount(self.value) <= 2  # This part's reference, and the argument.


class _Array(_Held):
    is_divisible = True

    def is_abandoned(self) -> bool:
        return super().is_abandoned() and self._owns_writable_memory()

    def _owns_writable_memory(self) -> bool:
        value = self.value
        return isinstance(value, np.ndarray) and value.flags.owndata and value.flags.writeable

    def declare(self, sizes: _core.DeclaredBytes, placement: Placement) -> None:
        sizes.add(placement.sharing, True, int(getattr(self.value, "nbytes", 0)))

    def signature(self) -> object:
        # While it is bound, a NumPy array cannot move.
        value = self.value
        return (id(value), value.shape) if type(value) is np.ndarray else None

    def bind_save(self, save: Save, name: str, placement: Placement) -> None:
        save.array(name, placement, self.value)

    def bind_restore(self, restore: Restore, name: str, placement: Placement) -> None:
        restore.array(name, placement, self.value)


@functools.cache
def _capsule_maker() -> Callable[[Any, bool], object | None]:
    from baton._tensor_capsule import capsule_of

    return capsule_of


class _Tensor(_Array):
    """A PyTorch tensor, bound through a DLPack capsule where it can be, which is faster."""

    def _owns_writable_memory(self) -> bool:
        count_users = getattr(sys.modules["torch"]._C, "_storage_Use_Count", None)
        if count_users is None:  # As in PyTorch 2.6 for CPUs. A view may then share the memory.
            return False
        # The tensor is one user of its storage, and the object that names the storage another.
        storage = self.value.untyped_storage()
        users: int = count_users(storage._cdata)
        return users <= 2 and storage.resizable()

    def signature(self) -> object:
        from baton._tensor_capsule import signature_of

        return signature_of([self.value])

    def bind_save(self, save: Save, name: str, placement: Placement) -> None:
        self._bind(save, name, placement)

    def bind_restore(self, restore: Restore, name: str, placement: Placement) -> None:
        self._bind(restore, name, placement)

    def _bind(self, transfer: Transfer, name: str, placement: Placement) -> None:
        if (capsule := _capsule_maker()(self.value, transfer.is_fenced)) is not None:
            transfer.core.add_array(name, placement, capsule, transfer.restores, None)
        elif self.value.is_neg():  # DLPack would lose the sign.
            raise transfer.refusal(name, "it is a negated view, which needs baton.torch.add")
        elif (kind := str(self.value.dtype).removeprefix("torch.")) in FLOAT8:
            bits = self.value.detach().view(sys.modules["torch"].uint8)
            transfer.core.add_array(name, placement, bits, transfer.restores, kind)
        else:
            transfer.array(name, placement, self.value.detach())


@dataclass
class _External(Part):
    is_divisible = True

    shape: tuple[int, ...]
    dtype: str
    copy_out: Copy | None
    copy_in: Copy | None

    def bind_save(self, save: Save, name: str, placement: Placement) -> None:
        if self.copy_out is None:
            raise save.refusal(name, "its baton.external has no copy_out")
        save.external(name, placement, self.dtype, self.shape, self.copy_out)

    def bind_restore(self, restore: Restore, name: str, placement: Placement) -> None:
        if self.copy_in is None:
            raise restore.refusal(name, "its baton.external has no copy_in")
        restore.external(name, placement, self.dtype, self.shape, self.copy_in)


def external(
    shape: int | Sequence[int], dtype: DTypeLike, copy_out: Copy | None, copy_in: Copy | None
) -> Part:
    """A value for a State that only callbacks can reach, such as a GPU's memory.

    `copy_out` fills the array that it is given, and `copy_in` takes its values. The array is
    Baton's own memory, and must not be used after the call. "bfloat16" comes as uint16, and a
    float8 as uint8.
    """
    name = dtype if isinstance(dtype, str) and dtype in NARROW_FLOATS else np.dtype(dtype).name
    extents = tuple(shape) if isinstance(shape, Sequence) else (shape,)
    return _External(extents, "boolean" if name == "bool" else name, copy_out, copy_in)


def _refuse_item(value: Any, place: str) -> Any:
    kind = f"array of {value.dtype}" if type(value) is np.ndarray else type(value).__name__
    raise TypeError(
        f'its "{place}" is a {kind}. A container in a State holds only numbers, text, NumPy '
        "arrays of numbers, dataclasses and more containers. Give a tensor an entry of its own, "
        "or return it from the state_dict of an object for baton.torch.add."
    )


class _Container(_Held):
    def bind_save(self, save: Save, name: str, placement: Placement) -> None:
        try:
            text = to_json(self.value, _refuse_item, keeps_types=True)
        except (TypeError, ValueError, RecursionError) as error:
            raise save.refusal(name, str(error)) from None
        save.text(name, placement, text)

    def bind_restore(self, restore: Restore, name: str, placement: Placement) -> None:
        restore.text(name, placement, self._prepare)

    def _prepare(self, text: str) -> Callable[[], None]:
        own, stored = self.value, from_json(text)
        if not are_alike(own, stored):
            raise TypeError(
                f"it is a {type(stored).__name__} there, but a {type(own).__name__} here"
            )
        return Filling(own, stored).apply


@dataclass
class RandomState(Part):
    """A random generator. A restore first tries `put` on a throwaway one, made by `spare`."""

    kind: str
    engine: Any
    get: Callable[[Any], Any]
    put: Callable[[Any, Any], object]
    spare: Callable[[], Any]
    _last: tuple[bytes, str] = field(default=(b"", ""), init=False)

    def bind_save(self, save: Save, name: str, placement: Placement) -> None:
        # Most steps draw from few of the generators, and pickling is the quickest way to tell.
        state = self.get(self.engine)
        if (key := pickle.dumps(state)) != self._last[0]:
            self._last = key, to_json(state, lambda array, _: array.tolist())
        save.text(name, placement, self._last[1], self.kind)

    def bind_restore(self, restore: Restore, name: str, placement: Placement) -> None:
        restore.text(name, placement, self._prepare, self.kind)

    def _prepare(self, text: str) -> Callable[[], object]:
        state = from_json(text)
        self.put(self.spare(), state)
        return lambda: self.put(self.engine, state)


def _random_state(value: Any) -> RandomState | None:
    if isinstance(value, random.SystemRandom):
        return None  # It has no state.
    if value is random or isinstance(value, random.Random):
        return RandomState(
            "python", value, lambda e: e.getstate(), lambda e, s: e.setstate(s), random.Random
        )
    if value is np.random or isinstance(value, np.random.RandomState):
        return RandomState(
            "numpy.RandomState",
            value,
            lambda e: e.get_state(legacy=False),
            lambda e, s: e.set_state(s),
            np.random.RandomState if value is np.random else lambda: copy.deepcopy(value),
        )
    if isinstance(value, np.random.Generator):
        bits = value.bit_generator
        return RandomState(
            f"numpy.{type(bits).__name__}",
            bits,
            lambda e: e.state,
            lambda e, s: setattr(e, "state", s),
            type(bits),
        )
    return None


def part_for(name: str, value: Any) -> Part:
    if isinstance(value, Part):
        return value
    if (torch := sys.modules.get("torch")) and isinstance(value, torch.Tensor):
        return _Tensor(value)
    if (masked := sys.modules.get("numpy.ma")) and isinstance(value, masked.MaskedArray):
        raise Refusal(
            f'the state entry "{name}" is a masked array. Give its data and its mask an entry each.'
        )
    if hasattr(value, "__dlpack__") and not isinstance(value, np.generic):
        return _Array(value)
    is_record = is_mutable_dataclass(value) and not hasattr(value, "state_dict")
    if isinstance(value, dict | list | deque) or is_record:
        return _Container(value)
    if engine := _random_state(value):
        return engine
    if isinstance(value, bool | int | float | str | bytes | tuple | np.generic) or (
        is_dataclass(value) and not hasattr(value, "state_dict")
    ):
        advice = "which a restore could not change. Keep it in a dict, and name that."
    elif type(value).__module__.startswith("torch") or hasattr(value, "state_dict"):
        advice = "which goes in through baton.torch.add."
    else:
        advice = "but a State takes arrays, dicts, lists, random generators and baton.external."
    raise Refusal(f'the state entry "{name}" is a {type(value).__name__}, {advice}')
