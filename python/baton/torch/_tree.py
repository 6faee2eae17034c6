"""A state_dict as entries for its arrays, and one JSON text for all the rest.

In that text a list is a list, and every other container or special value is {"kind": content}.
"""

import collections
import functools
import json
import math
import types
from collections.abc import Callable, Iterable
from typing import Any
from urllib.parse import quote

import numpy as np
import torch

from baton import _records
from baton._columns import MIN_ITEMS
from baton._json import float_from, float_text
from baton._transfer import Placement, Restore, Save
from baton.torch._columns import TensorPacker, TensorUnpacker
from baton.torch._shards import is_dtensor
from baton.torch._tensors import Binder, accelerator, dtype_name, dtype_named

STRUCTURE = "structure.json"

_PLAIN = frozenset({type(None), bool, int, str})
_MAPPINGS = (dict, collections.OrderedDict, collections.Counter, collections.defaultdict)
_SEQUENCES = (tuple, set, frozenset, torch.Size)
_KINDS: dict[str, Any] = {kind.__name__: kind for kind in _MAPPINGS + _SEQUENCES}
_CODE = (types.FunctionType, types.MethodType, types.BuiltinFunctionType, functools.partial)
_LEAVES: dict[str, Callable[[Any], Any]] = {
    "float": float_from,
    "bytes": bytes.fromhex,
    "complex": lambda parts: complex(*map(float_from, parts)),
    "numpy": lambda scalar: np.frombuffer(bytes.fromhex(scalar[1]), scalar[0])[0],
    "device": torch.device,
}


@functools.lru_cache(maxsize=1 << 16, typed=True)
def escape_key(key: object) -> str:
    """A key as one part of an entry's name."""
    text = str(key)
    return quote(text, safe=" (),:'") if text.strip(".") else f"%{text}"


def to_text(description: Any) -> str:
    return json.dumps(description, separators=(",", ":"), allow_nan=False, check_circular=False)


class Writer:
    """Binds the arrays of a tree, and describes it."""

    def __init__(self, save: Save, placement: Placement, *, packs: bool = False) -> None:
        """With `packs`, long lists become columns. What a Reader then builds needs `copy_tree`."""
        self.binder = Binder(save, placement)
        self._packs = packs
        self._save = save
        self._numbers: dict[int, int] = {}  # Of the tensors so far, by their ids.

    def finish(self, name: str, description: Any) -> None:
        self._save.text(f"{name}/{STRUCTURE}", self.binder.placement, to_text(description))

    def describe(self, name: str, value: Any) -> Any:
        try:
            return self._walk(name, value)
        except RecursionError:
            raise self._save.refusal(name, "it contains itself") from None

    def _walk(self, name: str, value: Any) -> Any:
        kind = type(value)
        if kind in _PLAIN or (kind is float and math.isfinite(value)):
            return value
        if kind in _MAPPINGS:
            items = [
                (
                    key if type(key) in _PLAIN else self._walk(name, key),
                    item if type(item) in _PLAIN else self._walk(f"{name}/{escape_key(key)}", item),
                )
                for key, item in value.items()
            ]
            return {kind.__name__: items}
        if isinstance(value, torch.Tensor):
            return self._tensor(name, value)
        may_pack = self._packs and kind in (list, collections.deque) and len(value) >= MIN_ITEMS
        if may_pack and (packed := TensorPacker().pack(value)):
            return {"columns": [kind.__name__, getattr(value, "maxlen", None), packed]}
        if kind is list:
            return self._each(name, value)
        if kind in _SEQUENCES:
            return {kind.__name__: self._each(name, value)}
        if kind is collections.deque:
            return {"deque": [self._each(name, value), value.maxlen]}
        return self._leaf(name, value)

    def _each(self, name: str, values: Iterable[Any]) -> list[Any]:
        return [self._walk(f"{name}/{index}", item) for index, item in enumerate(values)]

    def _tensor(self, name: str, tensor: torch.Tensor) -> Any:
        if id(tensor) in self._numbers:
            return {"same": self._numbers[id(tensor)]}
        self._numbers[id(tensor)] = len(self._numbers)
        self.binder.bind(name, tensor)
        return {"tensor": (dtype_name(tensor.dtype), tensor.shape, tensor.is_cpu)}

    def _leaf(self, name: str, value: Any) -> Any:
        kind = type(value)
        if kind is float:
            return {"float": float_text(value)}
        if kind is complex:
            return {"complex": [float_text(value.real), float_text(value.imag)]}
        if kind is bytes:
            return {"bytes": value.hex()}
        if kind is np.ndarray:
            self._save.array(name, self.binder.placement, value)
            return {"array": [value.dtype.name, value.shape]}
        if isinstance(value, np.number | np.bool_):
            return {"numpy": [value.dtype.name, value.tobytes().hex()]}
        if kind is torch.dtype:
            return {"dtype": dtype_name(value)}
        if kind is torch.device:
            return {"device": str(value)}
        if isinstance(value, _CODE):
            return {"function": None}
        if _records.fields_of(kind) is not None:
            try:
                content = _records.content_of(value)
            except TypeError as error:
                raise self._save.refusal(name, str(error)) from None
            return {"record": [_records.label_of(kind), self._walk(name, content)]}
        raise self._save.refusal(name, f"it is a {kind.__name__}, which only pickle could save")


class _Packed:
    """Stands for a list or a deque, which `copy_tree` unpacks. That is quicker than a copy."""

    def __init__(self, unpack: Callable[[], Any]) -> None:
        self.unpack = unpack


class Reader:
    """Builds the tree that was saved, around the program's own tensors wherever they fit.

    Those are bound to `restore`. Arrays that had to be allocated are bound to `new`.
    """

    def __init__(self, restore: Restore, new: Restore, placement: Placement) -> None:
        self.binder = Binder(restore, placement)
        self.make: Callable[[str, torch.dtype, list[int]], torch.Tensor | None] = lambda *_: None
        """May make the tensor for an entry that the program has none for."""
        self.reused: set[int] = set()
        """The ids of the program's tensors that are in the tree."""
        self._restore = restore
        self._new_binder = Binder(new, placement)
        self.tensors: list[torch.Tensor] = []
        self._addresses: set[int] = set()
        self._numbered: list[Any] = []  # Each tensor so far, or for a skipped one what makes it.
        self._skips = False

    def skip(self, name: str, description: Any) -> None:
        """Passes over another stage's values. Later ones may still share a tensor with them."""
        self._skips = True
        self.build(name, description, None)
        self._skips = False

    def build(self, name: str, description: Any, own: Any) -> Any:
        """`own` is what the program now has in that place, or None."""
        if isinstance(description, list):
            return self._each(name, description, own)
        if not isinstance(description, dict):
            return description
        ((kind, content),) = description.items()
        if kind == "tensor":
            self._numbered.append(functools.partial(self._tensor, name, own, *content))
            kind, content = "same", -1
        if self._skips and kind in ("same", "array", "function"):
            return None
        if kind == "same":
            if callable(make := self._numbered[content]):
                self._numbered[content] = make()
                self.tensors.append(self._numbered[content])
            return self._numbered[content]
        if _KINDS.get(kind) in _MAPPINGS:
            return self._mapping(name, _KINDS[kind], content, own)
        if kind in _KINDS:
            return _KINDS[kind](self._each(name, content, own))
        if kind == "deque":
            return collections.deque(self._each(name, content[0], own), content[1])
        if kind == "columns":
            return self._packed(name, own, *content)
        if kind == "record":
            return self._record(name, own, *content)
        if kind == "array":
            array = np.empty(content[1], content[0])
            self._new_binder.transfer.array(name, self._new_binder.placement, array)
            return array
        if kind == "function":
            if not callable(own):
                raise self._restore.refusal(name, "it was a function, and this program has none")
            return own
        return dtype_named(content) if kind == "dtype" else _LEAVES[kind](content)

    def _each(self, name: str, items: list[Any], own: Any) -> list[Any]:
        owns = dict(enumerate(own)) if isinstance(own, list | tuple) else {}
        return [self.build(f"{name}/{i}", item, owns.get(i)) for i, item in enumerate(items)]

    def _record(self, name: str, own: Any, label: list[Any], description: Any) -> Any:
        is_record = _records.fields_of(type(own)) is not None
        content = self.build(name, description, _records.content_of(own) if is_record else None)
        if self._skips:
            return None
        try:
            return _records.made(_records.class_for(label), [content])[0]
        except TypeError as error:
            raise self._restore.refusal(name, str(error)) from None

    def _packed(self, name: str, own: Any, kind: str, maxlen: int | None, packed: Any) -> _Packed:
        def unpack() -> list[Any]:
            try:
                return TensorUnpacker().unpack(packed)
            except (TypeError, ValueError) as error:
                raise self._restore.refusal(name, str(error)) from None

        if kind == "deque":
            return _Packed(lambda: collections.deque(unpack(), maxlen))
        kept: dict[int, torch.Tensor] = {}
        # A list of tensors that has not grown may be weights, which others hold too.
        if isinstance(own, list) and len(own) == packed[0] and any(map(torch.is_tensor, own)):
            for at, (one, stored) in enumerate(zip(own, unpack(), strict=True)):
                are_tensors = torch.is_tensor(one) and torch.is_tensor(stored)
                fits = are_tensors and (one.dtype, one.shape) == (stored.dtype, stored.shape)
                if fits and self._claim(one):
                    kept[at] = one
                    self._restore.on_success(functools.partial(one.detach().copy_, stored))
        return _Packed(lambda: [kept.get(at, item) for at, item in enumerate(unpack())])

    def _mapping(self, name: str, kind: Any, items: list[Any], own: Any) -> Any:
        owns = own if isinstance(own, dict) else {}
        built = kind()
        if kind is collections.defaultdict:
            built.default_factory = getattr(own, "default_factory", None)
        for stored_key, item in items:
            key = self.build(name, stored_key, None)
            built[key] = self.build(f"{name}/{escape_key(key)}", item, owns.get(key))
        return built

    def _tensor(
        self, name: str, own: Any, stored_type: str, shape: list[int], was_on_cpu: bool
    ) -> torch.Tensor:
        dtype = dtype_named(stored_type)
        device = None if was_on_cpu else accelerator()
        if isinstance(own, torch.Tensor):
            device = own.device
            if self._restore.cast and own.numel() > 0:
                dtype = own.dtype
            if own.dtype != dtype and own.numel() > 0:
                problem = f"it is {stored_type} there, but {dtype_name(own.dtype)} in this program"
                raise self._restore.refusal(name, problem)
            if own.dtype == dtype and list(own.shape) == shape and self._claim(own):
                self.binder.bind(name, own)
                return own
        tensor = self.make(name, dtype, shape)
        if tensor is None:
            tensor = torch.empty(shape, dtype=dtype, device=device or "cpu")
        self._new_binder.bind(name, tensor)
        return tensor

    def _claim(self, own: torch.Tensor) -> bool:
        """Reuses a tensor only once: values tied here may be separate in the checkpoint."""
        address = id(own) if is_dtensor(own) or own.layout != torch.strided else own.data_ptr()
        if address in self._addresses:
            return False
        self._addresses.add(address)
        self.reused.add(id(own))
        return True


def read_structure(restore: Restore, name: str, placement: Placement) -> Any:
    return json.loads(restore.read_text(f"{name}/{STRUCTURE}", placement))


def copy_tree(value: Any, shared: set[int]) -> Any:
    """A deep copy for `load_state_dict` to keep or change. Tensors in `shared` are not copied."""
    kind = type(value)
    if kind in _PLAIN or kind is float:
        return value
    if kind is _Packed:
        return value.unpack()
    if kind in _MAPPINGS:
        copied = value.copy()
        for key, item in value.items():
            copied[key] = copy_tree(item, shared)
        return copied
    if kind is list or kind in _SEQUENCES:
        return kind(copy_tree(item, shared) for item in value)
    if kind is collections.deque:
        return kind((copy_tree(item, shared) for item in value), value.maxlen)
    if isinstance(value, torch.Tensor) and id(value) not in shared:
        return value.detach().clone()
    if kind is np.ndarray:
        return value.copy()
    if _records.fields_of(kind) is not None:
        return _records.made(kind, [copy_tree(_records.content_of(value), shared)])[0]
    return value
