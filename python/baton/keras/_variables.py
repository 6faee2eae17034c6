"""Keras variables as state entries, under names that do not depend on the process."""

import functools
import itertools
import re
import zlib
from dataclasses import dataclass, field
from typing import Any

import keras
import numpy as np
from numpy.typing import NDArray

from baton import session
from baton._errors import Refusal
from baton._state import State
from baton._transfer import RANK_ZERO, Part, Placement, Restore, Save
from baton._values import part_for

ON_TORCH: bool = keras.backend.backend() == "torch"


def _walk(layer: Any, prefix: str, seen: set[int], layers: dict[str, Any]) -> dict[str, Any]:
    """Returns the weights that were not yet seen, and adds to `layers`."""
    taken: set[str] = set()

    def path(name: str) -> str:
        unique, number = name, 0
        while unique in taken:
            number += 1
            unique = f"{name}_{number}"
        taken.add(unique)
        return prefix + unique

    layers[prefix], named = layer, {}
    for weight in layer._trainable_variables + layer._non_trainable_variables:
        if id(weight) not in seen:
            seen.add(id(weight))
            named[path(re.sub(r"^variable_\d+$", "variable", weight.name))] = weight
    for child in layer._flatten_layers(include_self=False, recursive=False):
        words = re.sub(r"(?<=[a-z])(?=[A-Z])", "_", type(child).__name__)
        named |= _walk(child, path(words.lower()) + "/", seen, layers)
    return named


def named_weights(model: Any) -> dict[str, Any]:
    """By paths such as "dense_1/kernel": a layer's class, numbered among its siblings.

    Keras's own names count all the layers that the process has ever made.
    """
    return _walk(model, "", set(), {})


def named_layers(model: Any) -> dict[str, Any]:
    """By the prefix of their weights' paths, which is "" for the model."""
    layers: dict[str, Any] = {}
    _walk(model, "", set(), layers)
    return layers


def renew_derived(model: Any) -> None:
    """Lets layers recompute what they derive from their variables, as Keras's loading does."""
    for layer in model._flatten_layers():
        if not layer._trainable_variables + layer._non_trainable_variables:
            continue
        if hasattr(layer, "finalize_state"):
            layer.finalize_state()
        elif not layer.load_own_variables.__module__.startswith("keras."):
            store: dict[str, Any] = {}
            layer.save_own_variables(store)
            layer.load_own_variables(store)


def add_rank_0s(state: State, name: str, value: Any) -> State:
    """Names a value that may rightly differ between ranks, of which rank 0's counts."""
    return state._add(name, part_for(name, value), RANK_ZERO)


def on_host(variable: Any) -> NDArray[Any]:
    """Its values, to read at once: a view if the backend allows. bfloat16 comes as uint16."""
    if ON_TORCH:
        import torch

        tensor = variable.value.detach().cpu()
        return np.asarray(tensor.view(torch.uint16) if variable.dtype == "bfloat16" else tensor)
    values = np.asarray(variable.value)
    return values.view("u2") if variable.dtype == "bfloat16" else values


def _is_host_tensor(variable: Any) -> bool:
    return ON_TORCH and variable.value.device.type == "cpu"


@dataclass
class Variables(Part):
    """All the entries under one name: a checkpoint that has others there is of another model."""

    named: dict[str, Any]
    statistics: set[int] = field(default_factory=set)  # The ids of those where rank 0's count.
    copies: dict[str, NDArray[Any]] = field(default_factory=dict)  # Saved in their place.

    def copied(self) -> "Variables":
        """These, with the values that they have now."""
        copies = {path: on_host(variable).copy() for path, variable in self.named.items()}
        return Variables(self.named, self.statistics, copies)

    def changed(self) -> "Variables":
        """Collective. Those that differ from their copies on rank 0, whose values all ranks get."""
        differs = [on_host(self.named[p]).tobytes() != c.tobytes() for p, c in self.copies.items()]
        flags = session.broadcast(np.array(differs, bool))
        named = {path: self.named[path] for path in itertools.compress(self.copies, flags)}
        for variable in named.values() if session.get_world_size() > 1 else ():
            values = session.broadcast(on_host(variable).copy())
            variable.assign(values.view("bfloat16") if variable.dtype == "bfloat16" else values)
        return Variables(named, self.statistics, {path: self.copies[path] for path in named})

    def _values(self, path: str) -> NDArray[Any]:
        return self.copies[path] if self.copies else on_host(self.named[path])

    def _copy_out(self, path: str, out: NDArray[Any]) -> None:
        np.copyto(out, self._values(path))

    def signature(self) -> object:
        if not ON_TORCH or self.copies:
            return None
        from baton._tensor_capsule import signature_of

        signature = signature_of([variable.value for variable in self.named.values()])
        return signature and (signature, [*self.named])

    def bind_save(self, save: Save, name: str, placement: Placement) -> None:
        for path, variable in self.named.items():
            entry = (f"{name}/{path}", RANK_ZERO if id(variable) in self.statistics else placement)
            if _is_host_tensor(variable) and not self.copies:
                save.array(*entry, variable.value.detach())
            else:
                dtype = "boolean" if variable.dtype == "bool" else variable.dtype
                copy = functools.partial(self._copy_out, path)
                save.external(*entry, dtype, tuple(variable.shape), copy)

    def bind_restore(self, restore: Restore, name: str, placement: Placement) -> None:
        for entry in restore.stored:
            if entry.startswith(f"{name}/") and entry[len(name) + 1 :] not in self.named:
                raise restore.refusal(entry, "the program has no such variable")
        for path, variable in self.named.items():
            if _is_host_tensor(variable):
                restore.array(f"{name}/{path}", placement, variable.value.detach())
            else:
                staged = np.empty(tuple(variable.shape), variable.dtype)
                restore.array(f"{name}/{path}", placement, staged)
                restore.on_success(functools.partial(variable.assign, staged))

    def check_same_on_all_ranks(self, name: str) -> None:
        """Collective. Ranks whose variables differ are training different models."""
        paths = [path for path, one in self.named.items() if id(one) not in self.statistics]
        if session.get_world_size() == 1 or not paths:
            return
        own = [zlib.crc32(np.ascontiguousarray(self._values(path)).data) for path in paths]
        sums = session.all_gather(np.array([own], np.int64))
        for path, column in zip(paths, sums.T, strict=True):
            if (column != column[0]).any():
                raise Refusal(
                    f'cannot save the state entry "{name}/{path}": it differs between ranks 0 and '
                    f"{np.argmax(column != column[0])}. Keras's own fit does not average gradients "
                    "over ranks. Train with baton.keras.fit, or average them in train_step."
                )
