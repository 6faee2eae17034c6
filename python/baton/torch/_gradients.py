"""The gradients that a save between two steps of an optimizer must hold."""

from typing import Any

import torch
from torch.optim import Optimizer

from baton._transfer import Point, Restore, Save
from baton.torch._rank_values import restore_rank_values, save_rank_values
from baton.torch._steps import end_hold, is_recent, pending_gradients

_RECENT, _EARLIER = "gradients", "earlier_gradients"


def save_gradients(save: Save, name: str, optimizer: Optimizer) -> None:
    if not isinstance(save, Point):
        end_hold()
    pending = pending_gradients(optimizer)
    kind = _RECENT if any(map(is_recent, pending.values())) else _EARLIER
    values = {
        number: (one._indices(), one._values()) if one.is_sparse else one
        for number, one in pending.items()
    }
    save_rank_values(save, f"{name}/{kind}", values)


def restore_gradients(
    restore: Restore, name: str, optimizer: Optimizer, parameters: list[torch.Tensor]
) -> None:
    """`parameters` are in the stored order."""

    def make(entry: str, dtype: torch.dtype, _: list[int]) -> torch.Tensor | None:
        number = entry.removeprefix(f"{name}/").partition("/")[2]
        is_dense = number.isdecimal()
        return torch.empty_like(parameters[int(number)], dtype=dtype) if is_dense else None

    stored: dict[int, Any] = {}
    for kind in (_RECENT, _EARLIER):
        stored |= restore_rank_values(restore, f"{name}/{kind}", make)
    # Most loops drop these unused, so they must not tie a run to its number of ranks.
    restore.discard(f"{name}/{_EARLIER}")

    def finish() -> None:
        if not (stored or pending_gradients(optimizer)):
            return
        for number, parameter in enumerate(parameters):
            gradient = stored.get(number)
            if isinstance(gradient, tuple):
                gradient = torch.sparse_coo_tensor(
                    *gradient, parameter.shape, device=parameter.device, check_invariants=True
                )
            parameter.grad = gradient

    restore.on_success(finish)
