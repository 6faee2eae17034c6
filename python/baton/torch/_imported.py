"""Fits what `baton import` wrote to the program's objects, which the importer never saw."""

import json
import sys
from collections.abc import Callable
from typing import Any

import torch
from torch import nn
from torch.optim import Optimizer

from baton._checkpoint import Checkpoint
from baton._transfer import REPLICATED, Restore
from baton.torch._matching import bare
from baton.torch._settings import UNSAVED, Group
from baton.torch._tree import STRUCTURE, Reader, escape_key, read_structure
from baton.torch._widening import WideningBinder

NOTE = "baton/import"  # The entry that marks such a checkpoint.
TRAINER_STATE = "trainer_state"

# The state of torch's optimizers that has its parameter's shape.
_MOMENTS = {"exp_avg", "exp_avg_sq", "momentum_buffer", "square_avg", "sum", "variance", "prev"}

_Tensors = dict[str, torch.Tensor]


def is_imported_run(checkpoint: Checkpoint | None, framework: str) -> bool:
    """Whether that framework's own Trainer saved it, with the optimizer that a resume needs."""
    if checkpoint is None:
        return False
    restore = Restore(checkpoint._core)
    if not restore.stored.keys() >= {NOTE, f"optimizer/{STRUCTURE}"}:
        return False
    return bool(json.loads(restore.read_text(NOTE, REPLICATED))["format"] == framework)


def read_tree(checkpoint: Checkpoint, name: str) -> Any:
    """A part that is no module, as the other tool had it. None if there is no such part."""
    restore = Restore(checkpoint._core)
    if f"{name}/{STRUCTURE}" not in restore.stored:
        return None
    described = read_structure(restore, name, REPLICATED)["state_dict"]
    tree = Reader(restore, restore, REPLICATED).build(name, described, None)
    restore.run()
    return tree


def match_module(
    restore: Restore,
    name: str,
    module: nn.Module,
    values: dict[str, Any],
    tensors: _Tensors,
    stored: list[str],
    identity: Callable[[torch.Tensor], object],
) -> tuple[_Tensors, list[str]]:
    """Returns `tensors` under the keys that the other tool used, and `stored` without repeats.

    `values` is the module's whole state_dict. Tools store tied weights under any of their keys, or
    under all. Those share an `identity`.
    """
    keys = {identity(one): key for key, one in tensors.items()}

    def key_of(value: object) -> str | None:
        return keys.get(identity(value)) if isinstance(value, torch.Tensor) else None

    spellings = {bare(key): key_of(one) for key, one in values.items()}
    adapter = {key: key_of(one) for key, one in _adapter_of(module).items()}
    is_adapter = any(key in adapter and bare(key) not in spellings for key in stored)
    spellings |= {escape_key(key): own for key, own in spellings.items()} | adapter

    chosen: dict[str, str] = {}
    repeats = set()
    for key in stored:
        if (own := key if key in tensors else spellings.get(bare(key))) is None:
            continue
        tensor = tensors[own]
        if chosen.setdefault(own, key) != key:
            if not _are_equal(restore, f"{name}/{chosen[own]}", f"{name}/{key}", tensor):
                problem = f'"{chosen[own]}" and "{key}" differ there, but are tied in this program'
                raise restore.refusal(name, problem)
            repeats.add(key)
        elif restore.strict and key != own and not tensor.is_complex():
            there, here = list(restore.stored[f"{name}/{key}"]), list(tensor.shape)
            if there != here:
                raise restore.refusal(name, f'"{key}" is {there} there, but {here} in this program')
    # An adapter's file has none of the base model, which the program has loaded.
    wanted = {*adapter.values(), *chosen} if is_adapter else tensors.keys()
    renamed = {chosen.get(key, key): one for key, one in tensors.items() if key in wanted}
    return renamed, [key for key in stored if key not in repeats]


def _adapter_of(module: nn.Module) -> _Tensors:
    """The tensors of a PEFT model's active adapter, by their keys in the adapter's file."""
    peft = sys.modules.get("peft")
    model = next((one for one in module.modules() if hasattr(one, "peft_config")), None)
    if peft is None or model is None:
        return {}
    active = model.active_adapters
    tensors = peft.get_peft_model_state_dict(
        model,
        model.state_dict(keep_vars=True),
        (active() if callable(active) else active)[0],
        save_embedding_layers=False,  # Otherwise it asks the hub.
    )
    prefix = "base_model.model."  # transformers adds it to the keys of its own adapters.
    return {prefix + bare(key).removeprefix(prefix): one for key, one in tensors.items()}


def _are_equal(restore: Restore, first: str, second: str, like: torch.Tensor) -> bool:
    new = restore.for_new_memory()
    copies = {
        key: torch.empty(like.shape, dtype=like.dtype, device="cpu") for key in (first, second)
    }
    binder = WideningBinder(new, REPLICATED)
    for key, copy in copies.items():
        binder.bind(key, copy)
    new.run()
    return torch.equal(*(copy.view(-1).view(torch.uint8) for copy in copies.values()))


def fit_optimizer(
    restore: Restore, name: str, optimizer: Optimizer, groups: list[Group], stored: Any
) -> None:
    """Checks what load_state_dict does not, and keeps the program's choice of kernels.

    `stored` has its groups and their parameters in the order of `groups`.
    """

    def compare(what: str, there: object, here: object) -> None:
        if there != here:
            raise restore.refusal(name, f"{what} {there} there, but {here} in this program")

    sizes = ([len(group["params"]) for group in both] for both in (stored["param_groups"], groups))
    compare("its groups have the sizes", *sizes)
    for index, (saved, group) in enumerate(zip(stored["param_groups"], groups, strict=True)):
        for key in UNSAVED[1:]:
            saved.pop(key, None)
        saved.update({key: group[key] for key in UNSAVED[1:] if key in group})
        # A state_dict does not name its class. Flags are what later releases of one class add.
        for key in sorted(optimizer.defaults.keys() & group.keys() - saved.keys()):
            if not isinstance(group[key], bool | None):
                kind = type(optimizer).__name__
                raise restore.refusal(name, f'it has no "{key}" there, so it is not from {kind}')
            saved[key] = group[key]
        if (key := "decoupled_weight_decay") in group and saved["weight_decay"]:
            compare(f"its {key}, which tells AdamW from Adam, is", saved[key], group[key])
        for place, (number, one) in enumerate(zip(saved["params"], group["params"], strict=True)):
            state = stored["state"].get(number, {})
            for key in sorted(_MOMENTS & state.keys()):
                shape = list(getattr(state[key], "shape", one.shape))
                compare(f"parameter {place} of group {index} is", shape, list(one.shape))
