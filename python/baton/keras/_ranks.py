"""Data parallelism on the torch backend, through the session's collectives. All are collective."""

import contextlib
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any

import torch

from baton import session


def broadcast_from_rank_0(variables: Iterable[Any]) -> None:
    for variable in variables:
        tensor = variable.value.detach()
        tensor.copy_(session.broadcast(tensor.cpu().contiguous()))


def _sum_over_ranks(tensors: Sequence[Any]) -> list[Any]:
    """One all_reduce for all the tensors, in float32 or wider."""
    is_wide = any(one.dtype == torch.float64 or not one.is_floating_point() for one in tensors)
    dtype = torch.float64 if is_wide else torch.float32
    flat = torch.cat([one.detach().reshape(-1).to("cpu", dtype) for one in tensors])
    parts = session.all_reduce(flat).split([one.numel() for one in tensors])
    return [part.view(one.shape).to(one) for part, one in zip(parts, tensors, strict=True)]


@contextlib.contextmanager
def summing_metrics(model: Any) -> Iterator[None]:
    """Adds up what the ranks measure within it. Only rank 0 starts from the totals so far."""
    if session.get_world_rank() != 0:
        model.reset_metrics()
    yield
    if variables := model.metrics_variables:
        for variable, total in zip(
            variables, _sum_over_ranks([v.value for v in variables]), strict=True
        ):
            variable.assign(total)


def train_step(model: Any, share: float, own_step: Callable[[], object]) -> None:
    """Takes a step with the mean gradient. `share` is this rank's fraction of the global batch."""
    optimizer = model.optimizer
    apply = optimizer.apply

    def apply_mean(gradients: Sequence[Any], variables: Sequence[Any] | None = None) -> None:
        variables = model.trainable_weights if variables is None else list(variables)
        own = [
            torch.zeros_like(variable.value) if gradient is None else gradient * share
            for gradient, variable in zip(gradients, variables, strict=True)
        ]
        has = torch.tensor([float(gradient is not None) for gradient in gradients])
        *means, counts = _sum_over_ranks([*own, has])
        apply([mean if n else None for mean, n in zip(means, counts, strict=True)], variables)

    optimizer.apply = apply_mean
    try:
        if share:
            own_step()
        elif model.trainable_weights:
            with torch.no_grad():
                apply_mean([None] * len(model.trainable_weights))
    finally:
        del optimizer.apply
    # Rank 0, whose part is never empty, sets other state, such as batch normalization's.
    layers = [layer for layer in model._flatten_layers() if layer.trainable]
    broadcast_from_rank_0(one for layer in layers for one in layer._non_trainable_variables)
