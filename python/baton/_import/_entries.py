"""Writes the parts as the entries that `baton.torch.add` restores, one tensor at a time."""

import ctypes
import functools
import itertools
import json
import mmap
from pathlib import Path
from typing import Any

import torch
from numpy.typing import NDArray

from baton import _core
from baton._errors import Refusal
from baton._import._found import Deferred, Found
from baton._import._parts import Part, Role
from baton._import._recognize import listed
from baton._tensor_capsule import TYPE_NAMES
from baton._transfer import REPLICATED, Placement, Save
from baton._values import part_for
from baton.torch._imported import NOTE
from baton.torch._matching import bare
from baton.torch._tensors import Binder
from baton.torch._tree import Writer, escape_key

_PIECE_BYTES = 16 << 20
_MADV_PAGEOUT = 21
_madvise = ctypes.CDLL(None).madvise
_madvise.argtypes = (ctypes.c_void_p, ctypes.c_size_t, ctypes.c_int)


def write(target: Path, found: Found, parts: dict[str, Part], step: int) -> None:
    save = Save()
    save.text(NOTE, REPLICATED, json.dumps({"format": found.format, "metadata": found.metadata}))
    weights = (
        parts["model"].value if "model" in parts and parts["model"].role is Role.MODULE else {}
    )
    for name, (role, _, value) in parts.items():
        writer = Writer(save, REPLICATED)
        writer.binder = _Streamer(save, REPLICATED)
        if role is Role.MODULE:
            _bind_module(writer, name, value, found.warnings)
        elif role is Role.OPTIMIZER:
            _bind_optimizer(writer, name, value, {bare(str(key)) for key in weights})
        elif role is Role.TENSOR:
            writer.describe(name, value)
        elif role is Role.VALUES:
            part_for(name, value).bind_save(save, name, REPLICATED)
        else:
            writer.finish(name, {"state_dict": writer.describe(name, value)})
    _core.write_standalone(target, save.core, step)


def _bind_module(writer: Writer, name: str, values: dict[Any, Any], warnings: list[str]) -> None:
    keys = _without_wrappers([*map(str, values)])
    taken = set(keys)
    if odd := {key: escape_key(key) for key in keys if not _is_entry_name(key, taken)}:
        warnings.append(f"stored {listed(f'{key!r} as {odd[key]!r}' for key in odd)}.")
    tied: dict[object, list[str]] = {}  # Tied weights are stored once, under their first name.
    extras = {}
    for key, value in zip(keys, values.values(), strict=True):
        entry = f"{name}/{odd.get(key, key)}"
        if not isinstance(value, torch.Tensor) or key.endswith("_extra_state"):
            extras[key] = writer.describe(entry, value)
            continue
        view = (value.data_ptr() or id(value), value.dtype, value.shape, value.stride())
        first, *others = names = tied.setdefault(view if value.numel() > 0 else key, [entry])
        if first == entry:
            writer.binder.bind(entry, value)
        else:
            names.append(entry)
            writer._save.note(first, is_complex=value.is_complex(), tied=[*others, entry])
    if extras:
        writer.finish(name, extras)


def _without_wrappers(keys: list[str]) -> list[str]:
    """Deeper down, "module" may be the model's own word. The restore tells which it is."""
    keys = [".".join(step for step in key.split(".") if step != "_orig_mod") for key in keys]
    while all(key.startswith("module.") for key in keys):
        keys = [key.removeprefix("module.") for key in keys]
    return keys


def _is_entry_name(key: str, taken: set[str]) -> bool:
    """A name is a path, and cannot lead through another entry."""
    steps = key.split("/")
    groups = itertools.accumulate(steps[:-1], "{}/{}".format)
    return "\0" not in key and {"", ".", ".."}.isdisjoint(steps) and taken.isdisjoint(groups)


def _bind_optimizer(writer: Writer, name: str, values: dict[str, Any], weights: set[str]) -> None:
    """Numbers the parameters in their order. FSDP and DCP call them by their names instead."""
    numbers: dict[str, int] = {}
    groups = []
    for group in values["param_groups"]:
        keys = group["params"]
        names = {"param_names": keys} if keys and isinstance(keys[0], str) else {}
        own = [numbers.setdefault(str(key), len(numbers)) for key in keys]
        groups.append(group | names | {"params": own})
    state = {}
    for key, value in values.get("state", {}).items():
        if str(key) not in numbers and not isinstance(key, str):
            raise Refusal(f'its "{name}" has state for the parameter {key}, which is in no group.')
        state[numbers.get(str(key), key)] = value
    described = writer.describe(name, values | {"state": state, "param_groups": groups})
    # With nothing `given`, the stored settings replace the program's, as in load_state_dict.
    structure = {"state_dict": described, "imported": True, "given": [{}] * len(groups)}
    named = [[*map(bare, group.get("param_names", ()))] for group in groups]
    if sum(map(len, named)) == len(numbers) and weights.issuperset(itertools.chain(*named)):
        structure["entries"] = [[f"model/{key}" for key in keys] for keys in named]
    writer.finish(name, structure)


class _Streamer(Binder):
    """Reads each tensor only when the writer comes to it."""

    def bind(self, name: str, tensor: torch.Tensor, placement: Placement | None = None) -> None:
        dtype, shape = tensor.dtype, tuple(tensor.shape)
        if dtype.is_complex:
            dtype, shape = dtype.to_real(), (*shape, 2)
        fill = functools.partial(_fill, tensor.detach() if tensor.requires_grad else tensor, dtype)
        self.transfer.external(name, REPLICATED, TYPE_NAMES[dtype], shape, fill)
        if tensor.is_complex() and isinstance(self.transfer, Save):
            self.transfer.note(name, is_complex=True)


def _fill(tensor: torch.Tensor, stored_type: torch.dtype, array: NDArray[Any]) -> None:
    host = torch.from_numpy(array).view(stored_type)
    if tensor.is_complex():
        host = torch.view_as_complex(host)
    if isinstance(tensor, Deferred):
        tensor.read_into(host)
    elif tensor.is_contiguous():
        most = _PIECE_BYTES // tensor.element_size()
        for own, into in zip(tensor.view(-1).split(most), host.view(-1).split(most), strict=True):
            into.copy_(own)
            _release(own.data_ptr(), own.nbytes)
    else:
        host.copy_(tensor)
        _release(tensor.data_ptr(), tensor.nbytes)


def _release(address: int, size: int) -> None:
    """Gives back the pages of a mapped file that have been read. It changes no value."""
    before = address % mmap.PAGESIZE
    _madvise(address - before, before + size, _MADV_PAGEOUT)
