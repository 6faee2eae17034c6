"""A dataset with random augmentation, and trials that read it through a Loader."""

import itertools
import multiprocessing
import random
import tempfile
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch.utils.data import DataLoader

import baton
from baton import session
from baton.torch import Loader, prepare_data_loader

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


def prepared_batches(
    stop: int = 0,
    *,
    seed: int = 0,
    tells: bool = False,
    peeks: bool = False,
    as_files: bool = False,
    splits: bool = True,
    **options: Any,
) -> list[Any]:
    """Two epochs of a prepared loader, in a program that saves and ends after `stop` batches."""
    for reseed in (torch.manual_seed, random.seed, np.random.seed):
        reseed(seed)
    dataset = range(SIZE) if as_files else Noisy()  # Files hold no generators.
    loader = DataLoader(dataset, **{"batch_size": 4, "shuffle": True} | options)
    loader = prepare_data_loader(loader, add_dist_sampler=splits)
    progress, found = {"epoch": 0}, []
    state = baton.torch.add_random(baton.State().replicated("progress", progress))
    if (checkpoint := session.get_checkpoint()) and as_files:
        progress["epoch"] = int((checkpoint.as_directory() / "epoch").read_text())
    elif checkpoint:
        checkpoint.restore(state)
    if peeks:
        next(iter(loader))
    for epoch in range(progress["epoch"], 2):
        progress["epoch"] = epoch
        if tells:
            loader.sampler.set_epoch(epoch)
        for batch in loader:
            found.append(batch.tolist())
            if len(found) == stop:
                with tempfile.TemporaryDirectory() as folder:
                    Path(folder, "epoch").write_text(str(epoch))
                    session.report(
                        {}, baton.Checkpoint.from_directory(folder) if as_files else state
                    )
                return found
    return found
