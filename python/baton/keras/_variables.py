"""Keras variables as state entries, under names that do not depend on the process."""

import functools
import re
import zlib
from dataclasses import dataclass
from typing import Any

import keras
import numpy as np
from numpy.typing import NDArray

from baton import session
from baton._errors import Refusal
from baton._transfer import Part, Placement, Restore, Save

ON_TORCH: bool = keras.backend.backend() == "torch"


def named_weights(model: Any) -> dict[str, Any]:
    """By paths such as "dense_1/kernel": a layer's class, numbered among its siblings.

    Keras's own names count all the layers that the process has ever made.
    """
    named: dict[str, Any] = {}
    seen: set[int] = set()

    def visit(layer: Any, prefix: str) -> None:
        taken: set[str] = set()

        def path(name: str) -> str:
            unique, number = name, 0
            while unique in taken:
                number += 1
                unique = f"{name}_{number}"
            taken.add(unique)
            return prefix + unique

        for weight in layer._trainable_variables + layer._non_trainable_variables:
            if id(weight) not in seen:
                seen.add(id(weight))
                named[path(re.sub(r"^variable_\d+$", "variable", weight.name))] = weight
        for child in layer._flatten_layers(include_self=False, recursive=False):
            words = re.sub(r"(?<=[a-z])(?=[A-Z])", "_", type(child).__name__)
            visit(child, path(words.lower()) + "/")

    visit(model, "")
    return named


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


def _copy_out(variable: Any, out: NDArray[Any]) -> None:
    np.copyto(out, on_host(variable))


@dataclass
class Variables(Part):
    """All the entries under one name: a checkpoint that has others there is of another model."""

    named: dict[str, Any]

    def bind_save(self, save: Save, name: str, placement: Placement) -> None:
        for path, variable in self.named.items():
            if _is_host_tensor(variable):
                save.array(f"{name}/{path}", placement, variable.value.detach())
            else:
                dtype = "boolean" if variable.dtype == "bool" else variable.dtype
                copy = functools.partial(_copy_out, variable)
                save.external(f"{name}/{path}", placement, dtype, tuple(variable.shape), copy)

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
        """Collective. Ranks each write a part of a large array, so a difference would mix them."""
        if session.get_world_size() == 1 or not self.named:
            return
        own = [zlib.crc32(np.ascontiguousarray(on_host(v)).data) for v in self.named.values()]
        sums = session.all_gather(np.array([own], np.int64))
        for path, column in zip(self.named, sums.T, strict=True):
            if (column != column[0]).any():
                raise Refusal(
                    f'cannot save the state entry "{name}/{path}": it differs between ranks 0 and '
                    f"{np.argmax(column != column[0])}. Keras's own fit does not average gradients "
                    "over ranks. Train with baton.keras.fit, or average them in train_step."
                )
