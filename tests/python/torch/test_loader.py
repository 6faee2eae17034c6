"""The Loader, its workers and its batches."""

import gc
import multiprocessing
import os
import random
import signal
import subprocess
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
import pytest
import torch
from torch.utils.data import DataLoader, Subset, get_worker_info

import baton
from baton import session
from baton.torch import (
    Loader,
    init_distributed,
    loss_weight,
    tensors,
)
from support.torch_data import PINNED_SUM, SIZE, Noisy, fit, rows, two_epochs


def save() -> None:
    session.get_checkpoint()
    session.report({}, baton.State().replicated("x", np.zeros(1)))


def test_augmentation_goes_by_seed_step_and_sample_and_not_by_workers():
    expected = fit(rows)
    assert len({draw for row in expected for draw in row[1:]}) == 2 * SIZE * 3
    assert fit(lambda shard: rows(shard, num_workers=2)) == expected
    assert fit(lambda shard: rows(shard, Subset(Noisy(), range(SIZE)))) == expected
    assert not {row[1] for row in fit(rows, seed=1)} & {row[1] for row in expected}


def test_spawned_workers_give_the_same():
    spawned = fit(lambda shard: rows(shard, num_workers=1, multiprocessing_context="spawn"))
    assert spawned == fit(rows)


def test_a_batched_fetch_and_a_random_collate_are_reproducible():
    class Batched(Noisy):
        def __getitems__(self, indices: list[int]) -> list[torch.Tensor]:
            return [torch.cat([self[index], torch.tensor([-1.0])]) for index in indices]

    def collate(samples: list[torch.Tensor]) -> torch.Tensor:
        return torch.cat([torch.stack(samples), torch.rand(len(samples), 1)], 1)

    expected = fit(lambda shard: rows(shard, Batched(), collate_fn=collate))
    assert {row[4] for row in expected} == {-1}
    assert len({row[5] for row in expected}) == 2 * SIZE
    assert fit(lambda shard: rows(shard, Batched(), collate_fn=collate, num_workers=2)) == expected


def test_prefetching_does_not_move_the_stored_position():
    def first_two(shard: Any) -> None:
        for batch, _ in two_epochs(shard, num_workers=2, prefetch_factor=4):
            if batch.step() == 1:
                save()

    fit(first_two, trial="resumed")
    assert fit(lambda shard: rows(shard, num_workers=1), trial="resumed") == fit(rows)[8:]


def test_the_global_generators_are_left_alone():
    def draws(between: Callable[[], object]) -> list[float]:
        for seed in (torch.manual_seed, random.seed, np.random.seed):
            seed(5)
        between()
        return Noisy()[0].tolist()

    expected = draws(lambda: None)
    assert fit(lambda shard: draws(lambda: rows(shard))) == expected
    assert fit(lambda shard: draws(lambda: rows(shard, num_workers=1))) == expected


def test_a_break_ends_the_workers_and_the_next_loop_goes_on():
    def train(shard: Any) -> None:
        loader = two_epochs(shard, num_workers=2)
        for _ in loader:
            assert len(multiprocessing.active_children()) == 2
            break
        assert not multiprocessing.active_children()
        assert [batch.step() for batch, _ in loader] == [1, 2, 3, 4, 5]
        assert list(loader) == []

    fit(train)


def test_a_scan_runs_inside_the_training_loop():
    def train(shard: Any) -> None:
        for _ in two_epochs(shard):
            scan = Loader(range(SIZE), shard.scan(4), num_workers=1)
            assert torch.cat([data for _, data in scan]).tolist() == list(range(SIZE))

    fit(train)


def test_an_endless_stream_and_a_kept_iterator_end_with_fit():
    def train(shard: Any) -> Any:
        stream = shard.batches(global_size=4, epochs=baton.endless)
        loop = iter(Loader(Noisy(), stream, num_workers=1))
        next(loop)
        return loop

    assert list(fit(train)) == []


def test_an_error_in_a_worker_shows_and_does_not_move_the_position():
    class Broken(Noisy):
        def __getitem__(self, index: int) -> torch.Tensor:
            raise OSError("an unreadable sample")

    def train(shard: Any) -> None:
        stream = shard.batches(global_size=4)
        try:
            list(Loader(Broken(), stream, num_workers=2))
        except OSError:
            assert not multiprocessing.active_children()
            assert next(stream).step() == 0
            raise

    error = fit(train, "failed")
    assert "an unreadable sample" in error
    assert "AssertionError" not in error


def signal_the_group(number: int) -> None:
    """As a signal to the process group, but it spares those that started pytest."""
    workers = [worker.pid for worker in multiprocessing.active_children()]
    members = [os.getpid(), *(pid for pid in workers if os.getpgid(pid) == os.getpgrp())]
    # Another process sends it, since workers obey a signal from their own rank.
    subprocess.run(["sh", "-c", f'kill -{number:d} "$@"', "sh", *map(str, members)], check=True)


@pytest.mark.parametrize("name", ["SIGUSR1", "SIGTERM", "SIGINT"])
def test_workers_survive_stop_signals_to_the_process_group(name):
    def train(shard: Any) -> None:
        for batch, _ in two_epochs(shard, num_workers=1, prefetch_factor=1):
            if batch.step() == 0:
                signal_the_group(signal.Signals[name])
            if batch.step() == 5:
                save()

    fit(train, "preempted")


def test_a_plain_data_loaders_workers_survive_sigterm_to_the_process_group():
    def train(_: Any) -> None:
        for index in DataLoader(range(SIZE), num_workers=1, prefetch_factor=1):
            if index == 0:
                signal_the_group(signal.SIGTERM)
        save()

    fit(train, "preempted", trial="plain")
    assert list(Path("runs").glob("*/plain/checkpoints/checkpoint_*"))


def test_worker_init_fn_gets_the_programs_dataset():
    class Marked(list):
        mark = 0

        def __getitem__(self, index: int) -> int:
            return self.mark

    def mark(_: int) -> None:
        get_worker_info().dataset.mark = 7

    def train(shard: Any) -> list[int]:
        loader = Loader(Marked(range(SIZE)), shard.scan(SIZE), num_workers=1, worker_init_fn=mark)
        return [data.tolist() for _, data in loader]

    assert fit(train) == [[7] * SIZE]


def test_misuse_is_refused():
    def taken(shard: Any) -> None:
        stream = shard.batches(global_size=1)
        for _ in Loader(Noisy(), stream):
            next(stream)

    assert "a batch was taken from a stream" in fit(taken, "failed")
    for text, train in {
        "has 9 samples, but its stream's has 10": lambda shard: two_epochs(shard, range(9)),
        "map-style": lambda shard: two_epochs(shard, iter([])),
        "not a DatasetShard": lambda shard: Loader(Noisy(), shard),
        "'forkserver'": lambda shard: two_epochs(shard, multiprocessing_context="forkserver"),
        "not 'mpi'": lambda _: init_distributed("mpi"),
        "already set up": lambda _: (init_distributed("gloo"), init_distributed("gloo")),
    }.items():
        assert text in fit(train, "refused")


def test_tensors_share_the_memory_of_the_batch():
    values = {"x": torch.rand(SIZE, 2, 3).bfloat16(), "y": torch.arange(SIZE)}
    parts = {name: baton.Dataset.from_array(value) for name, value in values.items()}

    def train(shard: Any) -> Any:
        kept = []
        for batch in shard.batches(global_size=4):
            kept.append((batch.indices(), tensors(batch)))
            assert kept[-1][1]["x"].data_ptr() == batch.column("x").ctypes.data
            assert list(tensors(batch, "y")) == list(tensors(batch, ["y"])) == ["y"]
            assert tensors(batch, device="meta")["x"].is_meta
        return kept

    kept = fit(train, datasets={"train": baton.Dataset.zip(parts)})
    gc.collect()
    for indices, columns in kept:
        for name, value in values.items():
            torch.testing.assert_close(columns[name], value[indices], rtol=0, atol=0)


def test_augmentation_is_the_same_in_every_version():
    assert np.array(fit(rows))[:, 1:].sum().round(9) == PINNED_SUM


@pytest.mark.parametrize(
    "says", [loss_weight, lambda batch: batch.finish()], ids=["weight", "finish"]
)
@pytest.mark.parametrize("ahead", [1, 6])
def test_a_wrapper_that_prefetches_loses_no_batch(says, ahead):
    def prefetching(loader: Loader) -> Any:
        waiting = []
        for item in loader:
            waiting.append(item)
            if len(waiting) > ahead:
                yield waiting.pop(0)
        yield from waiting

    def first_two(shard: Any) -> None:
        for batch, _ in prefetching(two_epochs(shard)):
            says(batch)
            if batch.step() == 1:
                save()

    fit(first_two, trial="resumed")
    assert fit(rows, trial="resumed") == fit(rows)[8:]
