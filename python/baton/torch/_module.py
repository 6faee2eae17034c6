"""A module: an entry for each tensor of its state_dict, under the same key."""

import collections
import functools
import itertools
from collections.abc import Collection
from typing import Any

import torch
from torch import nn

from baton import _core
from baton._tensor_capsule import signature_of
from baton._transfer import RANK_ZERO, REPLICATED, Part, Placement, Point, Restore, Save, Transfer
from baton.torch._imported import NOTE, match_module
from baton.torch._loading import check_keys, load_twice, refusing_on_error
from baton.torch._metrics import MetricStates
from baton.torch._stages import held_by_any_rank, ranks, read_structures, stored_folders, tag_for
from baton.torch._tensors import Binder, declare_tensors, why_unsupported
from baton.torch._tree import STRUCTURE, Reader, Writer, copy_tree
from baton.torch._widening import WideningBinder

_PARALLEL = (nn.parallel.DistributedDataParallel, nn.DataParallel)


class ModulePart(Part):
    is_divisible = True

    def __init__(self, module: nn.Module, stage: int | None = None) -> None:
        """`stage` is its place in the list that it was added in, if any."""
        self._module = module
        self._stage = stage
        self._unwrapped_keys: dict[str, str] = {}
        self.metrics = MetricStates(module, stage or 0)

    def declare(self, sizes: _core.DeclaredBytes, placement: Placement) -> None:
        declare_tensors(sizes, placement, self._module.parameters())

    def bind_save(self, save: Save, name: str, placement: Placement) -> None:
        tensors, extras, tied = self._split_state(save, name, self._state_dict(save, name))
        writer = Writer(save, placement)
        binder = Binder(save, placement)
        buffers = self._buffers(tensors, placement)
        for key, tensor in tensors.items():
            binder.is_stepped = save.is_fenced and isinstance(tensor, nn.Parameter)
            binder.bind(f"{name}/{key}", tensor, RANK_ZERO if key in buffers else placement)
        for key, others in tied.items():
            names = [f"{name}/{other}" for other in dict.fromkeys(others)]
            save.note(f"{name}/{key}", is_complex=tensors[key].is_complex(), tied=names)
        self.metrics.bind_save(save, name)
        if extras:
            described = {key: writer.describe(f"{name}/{key}", own) for key, own in extras.items()}
            writer.finish(name + (tag_for([*extras]) if placement is REPLICATED else ""), described)

    def bind_point(self, point: Point, name: str, placement: Placement) -> None:
        key = f"{name}\0{self._stage}"
        point.reuse(key, self._tensors_now(), lambda save: self.bind_save(save, name, placement))

    def _tensors_now(self) -> object:
        """A signature, if its state_dict is known to hold just its parameters and buffers."""
        modules, tensors = [self._module], []
        for one in modules:
            kind: type = type(one)
            if one._state_dict_hooks or one._state_dict_pre_hooks or not _is_plain(kind):
                return None
            modules += [child for child in one._modules.values() if child is not None]
            tensors += one._parameters.values()
            tensors += one._buffers.values()
        signature = signature_of([one for one in tensors if one is not None])
        return None if self.metrics or signature is None else (signature, [*map(id, modules)])

    def bind_restore(self, restore: Restore, name: str, placement: Placement) -> None:
        own = self._state_dict(restore, name)
        tensors, extras, tied = self._split_state(restore, name, own)
        has_extras = f"{name}/{STRUCTURE}" in restore.stored or name in stored_folders(restore)
        structures = read_structures(restore, name, placement) if has_extras else {}
        folders = {key: folder for folder, described in structures.items() for key in described}
        texts = {f"{folder}/{STRUCTURE}"[len(name) + 1 :] for folder in structures}
        stored = [
            key
            for key in restore.stored_under(name)
            if key not in texts and key.partition("/")[0] not in folders
        ]
        # What `read` gave may have been written anew. Of a stage, that may be another's weight.
        is_repeated = self._stage is None and any({*one} & {*stored} for one in tied.values())
        if NOTE in restore.stored or is_repeated:
            tensors, stored = match_module(
                restore, name, self._module, own, tensors, stored, _identity
            )
        self._check_keys(restore, name, placement, [*stored, *folders], tensors | extras)
        if not restore.strict:
            present = {*stored, *folders}
            tensors = {key: one for key, one in tensors.items() if key in present}
            extras = {key: one for key, one in extras.items() if key in present}
        self.metrics.bind_restore(restore, name)

        buffers = self._buffers(tensors, placement)
        resized = self._resized(restore, name, {key: tensors[key] for key in buffers})
        if not restore.strict:
            resized = {k: v for k, v in resized.items() if self._takes(own, tensors, k, v)}
        new = restore.for_new_memory()
        kind = WideningBinder if NOTE in restore.stored else Binder
        binder, new_binder = kind(restore, placement), kind(new, placement)
        for key, tensor in (tensors | resized).items():
            bind = new_binder.bind if key in resized else binder.bind
            bind(f"{name}/{key}", tensor, RANK_ZERO if key in buffers else placement)
        loaded: dict[str, Any] = dict(resized)
        reused: set[int] = set()
        for folder, described in structures.items():
            reader = Reader(restore, new, placement)
            for key, description in described.items():
                if key in extras and folders[key] == folder:
                    loaded[key] = reader.build(f"{name}/{key}", description, extras[key])
                else:
                    reader.skip(f"{name}/{key}", description)
            reused |= reader.reused
        if loaded:
            new.run()
        if not self._holds_all(tensors):
            # A hook made copies, maybe rounded. A trial load would put them over the weights.
            restore.on_success(lambda: self._load(own, loaded))
            return
        before = copy_tree(extras | {key: tensors[key] for key in resized}, reused)
        if not extras:
            # This trial shows whether a hook will object, or the module to the new shapes.
            with refusing_on_error(restore, name, "load_state_dict"):
                try:
                    self._load(own, resized)
                finally:
                    if resized:
                        self._load(own, before)
            restore.on_success(lambda: self._load(own, resized))
            return
        load_twice(
            restore,
            name,
            folders[next(iter(extras))],
            placement,
            lambda: self._load(own, copy_tree(loaded, reused)),
            lambda: self._load(own, before),
        )

    def _check_keys(
        self,
        restore: Restore,
        name: str,
        placement: Placement,
        stored: list[str],
        own: Collection[str],
    ) -> None:
        """A stage leaves the others' keys alone. The first save refuses those that none took."""
        advice, lacked = "", {key for key in stored if key not in own}
        if self._stage is not None:
            keys = restore.stored_under(name)  # Extra state has its tensors under its key.
            left = [key for key in keys if key in lacked or key.partition("/")[0] in lacked]
            restore.expect([f"{name}/{key}" for key in left])
            lacked = set()
        elif lacked and placement is REPLICATED and ranks() > 1:
            lacked -= held_by_any_rank(restore, stored, own)
            advice = ". If it is a stage of a pipeline, add it in a list." if lacked else ""
        kept = dict.fromkeys(key for key in stored if key in own or key in lacked)
        if restore.strict:
            check_keys(restore, name, kept, own, advice)
        else:
            restore.left_out |= {f"{name}/{key}" for key in kept.keys() ^ own}

    def _buffers(self, tensors: dict[str, torch.Tensor], placement: Placement) -> set[str]:
        """The keys that hold rank 0's values, as under DDP, although ranks may differ in them."""
        if placement is not REPLICATED:
            return set()
        others = {key: one for key, one in tensors.items() if type(one) is not nn.Parameter}
        if not others or type(self._module).state_dict is nn.Module.state_dict:
            return {
                key
                for key, one in others.items()
                if type(one) is torch.Tensor or not isinstance(one, nn.Parameter)  # That is slow.
            }
        parameters = set(map(_address, self._module.parameters()))  # An override detaches them.
        return {key for key, one in others.items() if _address(one) not in parameters}

    def _resized(
        self, restore: Restore, name: str, buffers: dict[str, torch.Tensor]
    ) -> dict[str, torch.Tensor]:
        """New tensors for buffers of another shape. Some modules, such as observers, take them."""
        shapes = restore.stored
        return {
            key: one.new_empty(shapes[f"{name}/{key}"])
            for key, one in buffers.items()
            if type(one) is torch.Tensor
            and not (why_unsupported(one) or one.is_complex())
            and one.shape != tuple(shapes[f"{name}/{key}"])
        }

    def _takes(
        self, own: dict[str, Any], tensors: dict[str, torch.Tensor], key: str, resized: torch.Tensor
    ) -> bool:
        """Whether load_state_dict agrees to a buffer's new shape, which only a trial shows."""
        if not self._holds_all(tensors):
            return False
        before = tensors[key].clone()
        try:
            self._load(own, {key: resized.zero_()})
        except RuntimeError:
            return False
        finally:
            self._load(own, {key: before})
        return True

    def _holds_all(self, tensors: dict[str, torch.Tensor]) -> bool:
        held = itertools.chain(self._module.parameters(), self._module.buffers())
        addresses = set(map(_address, held))
        return all(_address(one) in addresses or one.numel() == 0 for one in tensors.values())

    def _state_dict(self, transfer: Transfer, name: str) -> dict[str, Any]:
        # keep_vars avoids a detach for each tensor, but an override may not accept it.
        is_standard = type(self._module).state_dict is nn.Module.state_dict
        options: dict[str, Any] = {"keep_vars": True} if is_standard else {}
        with refusing_on_error(transfer, name, "state_dict"):
            values: dict[str, Any] = self._module.state_dict(**options)
        return values

    def _load(self, own: dict[str, Any], extras: dict[str, Any]) -> None:
        """Runs the module's hooks and sets its extra state. The tensors are already filled."""
        values: Any = collections.OrderedDict(
            (key, extras.get(self._unwrapped_keys[key], value)) for key, value in own.items()
        )
        values._metadata = getattr(own, "_metadata", None)
        self._module.load_state_dict(values)

    def _split_state(
        self, transfer: Transfer, name: str, values: dict[str, Any]
    ) -> tuple[dict[str, torch.Tensor], dict[str, Any], dict[str, list[str]]]:
        """Returns the tensors, the extra state, and the other keys of tensors that are tied."""
        tensors: dict[str, torch.Tensor] = {}
        extras: dict[str, Any] = {}
        tied: dict[str, list[str]] = {}
        seen: dict[int, str] = {}
        for full_key, value in values.items():
            key = self._unwrapped_keys.get(full_key) or self._strip_wrappers(full_key)
            if key in tensors:
                raise transfer.refusal(f"{name}/{key}", "two keys differ only by a wrapper")
            if not isinstance(value, torch.Tensor) or key.endswith("_extra_state"):
                extras[key] = value
                continue
            first = seen.setdefault(_address(value), key)
            if first != key and (tensors[first] is value or _view(tensors[first]) == _view(value)):
                tied.setdefault(first, []).append(key)
            else:
                tensors[key] = value
        return tensors, extras, tied

    def _strip_wrappers(self, key: str) -> str:
        """The key without what DDP and torch.compile add to it, at any depth. It is cached."""
        steps = []
        module: nn.Module | None = self._module
        for step in key.split("."):
            if step != "_orig_mod" and not (step == "module" and isinstance(module, _PARALLEL)):
                steps.append(step)
            while module is not None and step not in module._modules:
                # Activation checkpointing has already taken its own step out of the key.
                module = module._modules.get("_checkpoint_wrapped_module")
            module = None if module is None else module._modules[step]
        self._unwrapped_keys[key] = ".".join(steps)
        return self._unwrapped_keys[key]


@functools.cache
def _is_plain(kind: type) -> bool:
    methods = ("state_dict", "_save_to_state_dict", "get_extra_state")
    return all(getattr(kind, method) is getattr(nn.Module, method) for method in methods)


def _address(tensor: torch.Tensor) -> int:
    """The same for tied tensors. One with no memory of its own is tied only to itself."""
    try:
        return tensor.data_ptr() or id(tensor)
    except (RuntimeError, ValueError):
        return id(tensor)


def _view(tensor: torch.Tensor) -> object:
    return tensor.device, tensor.dtype, tensor.shape, tensor.stride()


def _identity(tensor: torch.Tensor) -> object:
    return _address(tensor), _view(tensor)
