"""What the cases share, and the groups that they join."""

import itertools
import multiprocessing
import random
from collections.abc import Callable
from typing import Any

import numpy as np
import torch

import baton
from baton import session
from baton.torch import (
    Loader,
)

Case = Callable[[], None]
GROUPS: dict[str, list[Case]] = {"alone": [], "together": []}
SIZE = 10
TRIALS = map(str, itertools.count())


def alone(case: Case) -> None:
    GROUPS["alone"].append(case)


def together(case: Case) -> None:
    GROUPS["together"].append(case)


class Noisy:
    """A sample is its index, and a draw from each global generator."""

    def __len__(self) -> int:
        return SIZE

    def __getitem__(self, index: int) -> torch.Tensor:
        draws = [torch.rand(()).item(), random.random(), np.random.rand()]
        return torch.tensor([index, *draws], dtype=torch.float64)


def fit(train: Callable[[Any], object], status: str = "finished", **settings: Any) -> Any:
    """Gives `train` the shard. Returns what it returned, or the error if one is expected."""
    defaults = {"trial": next(TRIALS), "datasets": {"train": baton.Dataset.range(SIZE)}}
    returned = []
    config = baton.RunConfig(trackers=[], **defaults | settings)
    result = baton.fit(config, lambda: returned.append(train(session.get_dataset_shard())))
    assert result.status == status, result.error
    assert not multiprocessing.active_children()
    return returned[0] if returned else result.error


def two_epochs(shard: Any, dataset: Any = None, **options: Any) -> Loader:
    return Loader(dataset or Noisy(), shard.batches(global_size=4, epochs=2), **options)
