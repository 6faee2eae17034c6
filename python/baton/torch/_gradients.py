"""The gradients that a save between two steps of an optimizer must hold."""

from typing import Any

import torch
from torch.optim import Optimizer

from baton._transfer import Point, Restore, Save
from baton.torch._rank_values import restore_rank_values, save_rank_values
from baton.torch._shards import is_dtensor
from baton.torch._steps import end_hold, is_recent, pending_gradients

_RECENT, _EARLIER = "gradients", "earlier_gradients"


def save_gradients(save: Save, name: str, tag: str, optimizer: Optimizer) -> None:
    if not isinstance(save, Point):
        end_hold()
    pending = pending_gradients(optimizer)
    kind = _RECENT if any(map(is_recent, pending.values())) else _EARLIER
    save_rank_values(save, f"{name}/{kind}{tag}", {n: _packed(one) for n, one in pending.items()})


def _packed(gradient: Any) -> Any:
    if gradient.is_sparse:
        return gradient._indices(), gradient._values()
    if is_dtensor(gradient) and any(one.is_partial() for one in gradient.placements):
        # As under sequence parallelism, where the optimizer's step sums it.
        places = [getattr(p, "reduce_op", getattr(p, "dim", None)) for p in gradient.placements]
        return [gradient._local_tensor, places]
    return gradient


def _unpacked(stored: Any, parameter: Any) -> Any:
    if isinstance(stored, tuple):
        return torch.sparse_coo_tensor(
            *stored, parameter.shape, device=parameter.device, check_invariants=True
        )
    if not isinstance(stored, list):
        return stored
    from torch.distributed.tensor import DTensor, Partial, Replicate, Shard

    local, places = stored
    kinds: dict[type, Any] = {str: Partial, int: Shard}
    placements = [Replicate() if one is None else kinds[type(one)](one) for one in places]
    return DTensor.from_local(
        local, parameter.device_mesh, placements, shape=parameter.shape, stride=parameter.stride()
    )


def restore_gradients(
    restore: Restore,
    name: str,
    tag: str | None,
    optimizer: Optimizer,
    parameters: list[torch.Tensor],
) -> None:
    """`parameters` are in the stored order. With no `tag`, the stages have changed."""

    def make(entry: str, dtype: torch.dtype, _: list[int]) -> torch.Tensor | None:
        number = entry.removeprefix(f"{name}/").partition(f"{tag}/")[2]
        if not number.isdecimal():  # It is sparse.
            return None
        like = parameters[int(number)]
        return torch.empty_like(like, dtype=like.dtype if restore.cast else dtype)

    stored: dict[int, Any] = {}
    for kind in () if tag is None else (_RECENT, _EARLIER):
        stored |= restore_rank_values(restore, f"{name}/{kind}{tag}", make)
    # Most loops drop these unused, so they must not tie a run to its number of ranks.
    restore.discard(f"{name}/{_EARLIER}")

    def finish() -> None:
        if not (stored or pending_gradients(optimizer)):
            return
        for number, parameter in enumerate(parameters):
            parameter.grad = _unpacked(stored.get(number), parameter)

    restore.on_success(finish)
