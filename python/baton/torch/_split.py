"""Gives each rank its samples of a prepared loader."""

import hashlib
import random
import weakref
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from torch.utils import data

from baton import session
from baton.torch import _steps
from baton.torch._shards import is_dtensor

models: weakref.WeakSet[torch.nn.Module] = weakref.WeakSet()
"""Those that were prepared or added to a State. Their mode tells training from evaluation."""


def derive_seed(*parts: object) -> int:
    return int.from_bytes(hashlib.blake2b(repr(parts).encode(), digest_size=7).digest())


@dataclass
class Place:
    """Where a loader is, in the form that a checkpoint holds."""

    seed: int = 0
    is_format_1: bool = False  # A run from before places were stored keeps its batches.
    epoch: int = 0  # The one under way, or else the next.
    offset: int = 0  # The samples that the epoch used while it was split in another way.
    done: int = 0  # The batches since then.
    ranks: int = 0
    batch_size: int = 0
    is_told: bool = False  # Whether the program called set_epoch for it.
    is_left: bool = False  # Whether the loop broke off, so that the next one begins another epoch.


class SplitSampler(data.DistributedSampler[int]):  # type: ignore[misc, unused-ignore]
    """Repeats samples to even out the ranks only where they could not keep in step otherwise."""

    def __init__(self, loader: data.DataLoader[Any], place: Place, *, shuffles: bool) -> None:
        ranks, rank = session.get_world_size(), session.get_world_rank()
        super().__init__(loader.dataset, ranks, rank, shuffle=shuffles, seed=place.seed)
        batches = loader.batch_sampler
        self.place = place
        self.batch_size: int = 1 if batches is None else batches.batch_size
        self.drops_last: bool = batches is not None and batches.drop_last
        self.was_told = False

    def set_epoch(self, epoch: int) -> None:
        self.epoch, self.was_told = int(epoch), True

    def __len__(self) -> int:
        return self._share(len(self.dataset))

    def __iter__(self) -> Iterator[int]:
        return (index for batch in self.batches() for index in batch)

    def steps(self, total: int) -> int:
        """This rank's batches of `total` samples."""
        own, most = self._share(total), -(-total // self.num_replicas)
        return most // self.batch_size if self.drops_last else min(own, -(-most // self.batch_size))

    def batches(self) -> Iterator[list[int]]:
        """What is left of the epoch, in the order of torch's DistributedSampler."""
        place, size, order = self.place, self.batch_size, torch.arange(len(self.dataset))
        if self.was_told:  # The program reads the sampler itself.
            place = Place(place.seed, epoch=self.epoch)
        if self.shuffle:
            generator = torch.Generator().manual_seed(place.seed + place.epoch)
            order = torch.randperm(len(order), generator=generator)
        order = order[place.offset :]
        count, steps = self._share(len(order)), self.steps(len(order))
        own = order[(self.rank + self.num_replicas * torch.arange(count)) % max(len(order), 1)]
        # A rank that would run out of batches before the others leaves a sample for its last.
        cuts = [min(step * size, count - steps + step) for step in range(steps)] + [steps * size]
        return (own[cuts[at] : cuts[at + 1]].tolist() for at in range(place.done, steps))

    def _share(self, total: int) -> int:
        least, rest = divmod(total, self.num_replicas)
        steps = -(-(least + 1) // self.batch_size)
        lacks_a_batch = least < steps
        has_lone_sample = least % self.batch_size == 1  # Batch normalization cannot train on it.
        is_padded = (
            self.drops_last
            or (self.place.is_format_1 and self.shuffle)
            or (lacks_a_batch and _has_sharded_model())
            or ((lacks_a_batch or has_lone_sample) and self._trains())
        )
        return least + (rest > (0 if is_padded else self.rank))

    def _trains(self) -> bool:
        if not torch.is_grad_enabled():
            return False
        if models:
            return any(model.training for model in models)
        return self.shuffle or _steps.count() > 0


def _has_sharded_model() -> bool:
    """Its forward pass is collective, so no rank may stop early."""
    return any(is_dtensor(one) for model in models for one in model.parameters())


class SplitBatches(data.BatchSampler):  # type: ignore[misc, unused-ignore]
    def __len__(self) -> int:
        return self.sampler.steps(len(self.sampler.dataset))

    def __iter__(self) -> Iterator[list[int]]:
        place = self.sampler.place
        epoch = (place.seed, place.epoch, self.sampler.rank)
        return (_Task(batch, derive_seed(*epoch, batch[0])) for batch in self.sampler.batches())


class _Task(list[int]):
    """A batch's indices, which seed the worker that gets them, so a resume repeats its draws."""

    def __init__(self, indices: list[int], seed: int) -> None:
        super().__init__(indices)
        self._seed = seed

    def __reduce__(self) -> tuple[Any, ...]:
        return _received, (list(self), self._seed)


def _received(indices: list[int], seed: int) -> list[int]:
    if data.get_worker_info() is not None:
        torch.default_generator.manual_seed(seed)
        random.seed(derive_seed(seed, "python"))
        np.random.seed(derive_seed(seed, "numpy") % 2**32)
    return indices
