"""The functions that a script written for Ray Train calls."""

import copy
from collections.abc import Iterator, Mapping, MutableMapping
from typing import Any

import torch
import torch.distributed as dist
from torch import nn
from torch.utils import data

from baton import session
from baton._errors import Refusal
from baton.torch._distributed import get_device, init_distributed

# With any other option DDP never rebuilds its buckets, or needs a real backward pass to do so.
_OPTIONS_THAT_ALLOW_REBUILD = {
    *("device_ids", "output_device", "process_group"),
    *("broadcast_buffers", "bucket_cap_mb", "gradient_as_bucket_view"),
}


def prepare_model(
    model: nn.Module,
    move_to_device: bool | torch.device = True,
    parallel_strategy: str | None = "ddp",
    parallel_strategy_kwargs: Mapping[str, Any] | None = None,
) -> nn.Module:
    """Moves a model to this rank's device, and on several ranks wraps it in DDP. Collective.

    It calls `init_distributed` if there is no process group yet.
    """
    if parallel_strategy not in ("ddp", None):
        raise Refusal(
            f'prepare_model takes the strategy "ddp" or None, not {parallel_strategy!r}. To shard '
            "the model, pass None and then call torch's fully_shard."
        )
    if not dist.is_initialized():
        init_distributed()
    device = move_to_device if isinstance(move_to_device, torch.device) else get_device()
    if move_to_device:
        model = model.to(device)
    if parallel_strategy is None or session.get_world_size() == 1:
        return model

    options: dict[str, Any] = {"device_ids": [device]} if device.type == "cuda" else {}
    options.update(parallel_strategy_kwargs or {})
    parallel = nn.parallel.DistributedDataParallel(model, **options)
    given = {name for name, value in options.items() if value}
    is_sparse = any(getattr(module, "sparse", False) for module in model.modules())
    if session.get_world_size() > 2 and given <= _OPTIONS_THAT_ALLOW_REBUILD and not is_sparse:
        _rebuild_buckets(parallel)
    return parallel


def _rebuild_buckets(parallel: Any) -> None:
    """DDP lays out its buckets anew after its first backward pass, which changes how sums round.

    This makes that pass without running the model, so a resumed run's first step rounds like any
    other. Gradients arrive from the last parameter to the first, much as in a real pass.
    """
    parameters = [one for one in parallel.parameters() if one.requires_grad]
    gradients = [one.grad for one in parameters]
    for parameter in parameters:
        parameter.grad = None
    parallel.reducer.prepare_for_forward()
    parallel.reducer.prepare_for_backward([])
    with torch.enable_grad():
        torch.autograd.backward([one.sum().real for one in parameters])
    for parameter, gradient in zip(parameters, gradients, strict=True):
        parameter.grad = gradient


def prepare_data_loader(
    data_loader: data.DataLoader[Any], add_dist_sampler: bool = True, move_to_device: bool = True
) -> Any:
    """A loader like the given one, of this rank's samples, whose batches are on its device.

    It can resume only at the start of an epoch. `Loader` resumes at any batch.
    """
    if not isinstance(data_loader, data.DataLoader):
        raise TypeError(f"prepare_data_loader takes a DataLoader, not {type(data_loader).__name__}")
    loader = _split_among_ranks(data_loader) if add_dist_sampler else data_loader
    device = get_device()
    return OnDevice(loader, device) if move_to_device and device.type != "cpu" else loader


class _AdvancingSampler(data.DistributedSampler[int]):  # type: ignore[misc, unused-ignore]
    """Scripts often call set_epoch only on several ranks, and one rank must still shuffle anew."""

    def __iter__(self) -> Iterator[int]:
        indices = super().__iter__()
        self.epoch += 1
        yield from indices


def _split_among_ranks(loader: data.DataLoader[Any]) -> data.DataLoader[Any]:
    own, batches, ranks = loader.sampler, loader.batch_sampler, session.get_world_size()
    is_standard = batches is None or type(batches) is data.BatchSampler
    if is_standard and batches is not None:
        own = batches.sampler
    if isinstance(own, data.DistributedSampler):
        return loader
    shuffles = type(own) is data.RandomSampler and not own.replacement
    is_plain = is_standard and (shuffles or type(own) is data.SequentialSampler)
    if not (is_plain and len(own) == len(loader.dataset)):
        if ranks == 1:
            return loader
        raise Refusal(
            "prepare_data_loader cannot split an IterableDataset, or a loader with a sampler of "
            "its own. Give each rank its own samples, and pass add_dist_sampler=False."
        )

    sampler = _AdvancingSampler(loader.dataset, ranks, session.get_world_rank(), shuffle=shuffles)
    if batches is not None:
        batches = data.BatchSampler(sampler, batches.batch_size, batches.drop_last)
    # A copy keeps the loader's class and options. DataLoader.__setattr__ forbids setting these.
    split = copy.copy(loader)
    vars(split).update(sampler=sampler, batch_sampler=batches, _iterator=None)
    return split


class OnDevice:
    """Stands for a DataLoader, and moves the tensors of its batches."""

    def __init__(self, loader: data.DataLoader[Any], device: torch.device) -> None:
        self._loader = loader
        self._device = device

    def __getattr__(self, name: str) -> Any:
        return getattr(object.__getattribute__(self, "_loader"), name)

    def __len__(self) -> int:
        return len(self._loader)

    def __iter__(self) -> Iterator[Any]:
        return map(self._moved, self._loader)

    def _moved(self, value: Any) -> Any:
        if isinstance(value, MutableMapping):
            moved = copy.copy(value)
            moved.update({key: self._moved(item) for key, item in value.items()})
            return moved
        if hasattr(value, "to"):
            return value.to(self._device)
        if isinstance(value, list | tuple):
            return getattr(value, "_make", type(value))(map(self._moved, value))
        return value
