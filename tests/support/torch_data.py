"""A dataset with random augmentation, and trials that read it through a Loader."""

import itertools
import multiprocessing
import random
from collections.abc import Callable
from typing import Any

import numpy as np
import torch

import baton
from baton import session
from baton.torch import Loader

SIZE = 10
# Of the draws in two epochs. It must never change, since resumed runs depend on the seeds.
PINNED_SUM = 30.231195273
_trials = map(str, itertools.count())


class Noisy:
    """A sample is its index, and a draw from each global generator."""

    def __len__(self) -> int:
        return SIZE

    def __getitem__(self, index: int) -> torch.Tensor:
        draws = [torch.rand(()).item(), random.random(), np.random.rand()]
        return torch.tensor([index, *draws], dtype=torch.float64)


def fit(train: Callable[[Any], object], status: str = "finished", **settings: Any) -> Any:
    """Gives `train` the shard. Returns what it returned, or the error if one is expected."""
    defaults = {"trial": next(_trials), "datasets": {"train": baton.Dataset.range(SIZE)}}
    returned = []
    config = baton.RunConfig(trackers=[], **defaults | settings)
    result = baton.fit(config, lambda: returned.append(train(session.get_dataset_shard())))
    assert result.status == status, result.error
    assert not multiprocessing.active_children()
    return returned[0] if returned else result.error


def two_epochs(shard: Any, dataset: Any = None, **options: Any) -> Loader:
    return Loader(dataset or Noisy(), shard.batches(global_size=4, epochs=2), **options)


def rows(shard: Any, dataset: Any = None, **options: Any) -> list[list[float]]:
    found = []
    for batch, data in two_epochs(shard, dataset, **options):
        assert data[: batch.size(), 0].tolist() == batch.indices().tolist()
        found += data[: batch.size()].tolist()
    return found
