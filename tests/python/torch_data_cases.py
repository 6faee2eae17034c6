"""The cases of test_torch_data.py, which runs this with the name of a group of them."""

import gc
import itertools
import json
import multiprocessing
import os
import random
import signal
import socket
import subprocess
import sys
import traceback
from collections.abc import Callable
from pathlib import Path
from types import SimpleNamespace
from typing import Any
from unittest import mock

import numpy as np
import torch
import torch.distributed as dist
from torch.utils.data import DataLoader, Subset, get_worker_info

import baton
from baton import session
from baton.torch import (
    Loader,
    init_distributed,
    loss_weight,
    prepare_data_loader,
    prepare_model,
    tensors,
)
from baton.torch._prepare import OnDevice

Case = Callable[[], None]
GROUPS: dict[str, list[Case]] = {"alone": [], "together": []}
SIZE = 10
# Of the draws in two epochs. It must never change, since resumed runs depend on the seeds.
PINNED_SUM = 30.231195273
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


def rows(shard: Any, dataset: Any = None, **options: Any) -> list[list[float]]:
    found = []
    for batch, data in two_epochs(shard, dataset, **options):
        assert data[: batch.size(), 0].tolist() == batch.indices().tolist()
        found += data[: batch.size()].tolist()
    return found


def save() -> None:
    session.get_checkpoint()
    session.report({}, baton.State().replicated("x", np.zeros(1)))


def listening() -> set[tuple[str, int]]:
    """The addresses of this process's listening TCP sockets."""
    found = set()
    for path in list(Path("/proc/self/fd").iterdir()):
        if path.is_socket():
            with socket.socket(fileno=os.dup(int(path.name))) as one:
                is_tcp = one.family in (socket.AF_INET, socket.AF_INET6)
                if is_tcp and one.getsockopt(socket.SOL_SOCKET, socket.SO_ACCEPTCONN):
                    found.add(one.getsockname()[:2])
    return found


@alone
def augmentation_goes_by_seed_step_and_sample_and_not_by_workers() -> None:
    expected = fit(rows)
    assert len({draw for row in expected for draw in row[1:]}) == 2 * SIZE * 3
    assert fit(lambda shard: rows(shard, num_workers=2)) == expected
    assert fit(lambda shard: rows(shard, Subset(Noisy(), range(SIZE)))) == expected
    assert not {row[1] for row in fit(rows, seed=1)} & {row[1] for row in expected}


@alone
def spawned_workers_give_the_same() -> None:
    spawned = fit(lambda shard: rows(shard, num_workers=1, multiprocessing_context="spawn"))
    assert spawned == fit(rows)


@alone
def a_batched_fetch_and_a_random_collate_are_reproducible() -> None:
    class Batched(Noisy):
        def __getitems__(self, indices: list[int]) -> list[torch.Tensor]:
            return [torch.cat([self[index], torch.tensor([-1.0])]) for index in indices]

    def collate(samples: list[torch.Tensor]) -> torch.Tensor:
        return torch.cat([torch.stack(samples), torch.rand(len(samples), 1)], 1)

    expected = fit(lambda shard: rows(shard, Batched(), collate_fn=collate))
    assert {row[4] for row in expected} == {-1}
    assert len({row[5] for row in expected}) == 2 * SIZE
    assert fit(lambda shard: rows(shard, Batched(), collate_fn=collate, num_workers=2)) == expected


@alone
def prefetching_does_not_move_the_stored_position() -> None:
    def first_two(shard: Any) -> None:
        for batch, _ in two_epochs(shard, num_workers=2, prefetch_factor=4):
            if batch.step() == 1:
                save()

    fit(first_two, trial="resumed")
    assert fit(lambda shard: rows(shard, num_workers=1), trial="resumed") == fit(rows)[8:]


@alone
def the_global_generators_are_left_alone() -> None:
    def draws(between: Callable[[], object]) -> list[float]:
        for seed in (torch.manual_seed, random.seed, np.random.seed):
            seed(5)
        between()
        return Noisy()[0].tolist()

    expected = draws(lambda: None)
    assert fit(lambda shard: draws(lambda: rows(shard))) == expected
    assert fit(lambda shard: draws(lambda: rows(shard, num_workers=1))) == expected


@alone
def a_break_ends_the_workers_and_the_next_loop_goes_on() -> None:
    def train(shard: Any) -> None:
        loader = two_epochs(shard, num_workers=2)
        for _ in loader:
            assert len(multiprocessing.active_children()) == 2
            break
        assert not multiprocessing.active_children()
        assert [batch.step() for batch, _ in loader] == [1, 2, 3, 4, 5]
        assert list(loader) == []

    fit(train)


@alone
def a_scan_runs_inside_the_training_loop() -> None:
    def train(shard: Any) -> None:
        for _ in two_epochs(shard):
            scan = Loader(range(SIZE), shard.scan(4), num_workers=1)
            assert torch.cat([data for _, data in scan]).tolist() == list(range(SIZE))

    fit(train)


@alone
def an_endless_stream_and_a_kept_iterator_end_with_fit() -> None:
    def train(shard: Any) -> Any:
        stream = shard.batches(global_size=4, epochs=baton.endless)
        loop = iter(Loader(Noisy(), stream, num_workers=1))
        next(loop)
        return loop

    assert list(fit(train)) == []


@alone
def an_error_in_a_worker_shows_and_does_not_move_the_position() -> None:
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


@alone
def workers_survive_stop_signals_to_the_process_group() -> None:
    def train(shard: Any, number: int) -> None:
        for batch, _ in two_epochs(shard, num_workers=1, prefetch_factor=1):
            if batch.step() == 0:
                sender = f"trap '' {number}; kill -{number} -{os.getpid()}"
                subprocess.run(["sh", "-c", sender], check=True)  # Workers obey only the rank.
            if batch.step() == 5:
                save()

    for number in (signal.SIGUSR1, signal.SIGTERM, signal.SIGINT):
        fit(lambda shard, number=number: train(shard, int(number)), "preempted")


@alone
def a_plain_data_loaders_workers_survive_sigterm_to_the_process_group() -> None:
    def train(_: Any) -> None:
        for index in DataLoader(range(SIZE), num_workers=1, prefetch_factor=1):
            if index == 0:
                subprocess.run(["sh", "-c", f"trap '' 15; kill -15 -{os.getpid()}"], check=True)
        save()

    fit(train, "preempted", trial="plain")
    assert fit(lambda _: session.get_checkpoint() is not None, trial="plain")


@alone
def worker_init_fn_gets_the_programs_dataset() -> None:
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


@alone
def a_prepared_loader_shuffles_each_epoch_and_moves_nested_batches() -> None:
    def train(_: Any) -> None:
        model = torch.nn.Linear(1, 1)
        assert prepare_model(model) is model
        loader = prepare_data_loader(DataLoader(range(SIZE), SIZE, shuffle=True))
        first, second = ([batch.tolist() for batch in loader] for _ in range(2))
        loader.sampler.set_epoch(1)
        assert first != second == [batch.tolist() for batch in loader]

        moved = OnDevice(DataLoader([{"x": (1, 2), "name": "a"}]), torch.device("meta"))
        (batch,) = moved
        assert batch["x"][1].is_meta
        assert (batch["name"], len(moved), moved.batch_size) == (["a"], 1, 1)

    fit(train)


@together
def a_prepared_loader_keeps_its_order_and_refuses_a_sampler_that_it_would_lose() -> None:
    def train(_: Any) -> None:
        loader, rank = prepare_data_loader(DataLoader(range(9), 2)), session.get_world_rank()
        assert [batch.tolist() for batch in loader] == [[rank, rank + 3], [rank + 6]]

    fit(train)
    error = fit(lambda _: prepare_data_loader(DataLoader(range(9), sampler=[1, 2])), "refused")
    assert "add_dist_sampler=False" in error


@together
def a_prepared_models_first_step_rounds_like_the_later_ones() -> None:
    def train(_: Any) -> None:
        torch.manual_seed(session.get_world_rank())
        model = prepare_model(torch.nn.Sequential(*(torch.nn.Linear(30, 30) for _ in range(3))))
        assert all(one.grad is None for one in model.parameters())
        inputs, gradients = torch.randn(4, 30), []
        for _ in range(3):
            model.zero_grad()
            model(inputs).square().mean().backward()
            gradients.append(torch.cat([one.grad.flatten() for one in model.parameters()]))
        assert all(torch.equal(one, gradients[0]) for one in gradients)

    fit(train)


@together
def only_ranks_with_one_and_the_same_gpu_are_refused() -> None:
    def check(uuids: list[int], buses: list[int]) -> Any:
        def train(_: Any) -> str:
            rank = session.get_world_rank()
            uuid = SimpleNamespace(bytes=[uuids[rank]] * 16)
            stand_in = SimpleNamespace(uuid=uuid, pci_bus_id=buses[rank])
            with mock.patch("torch.cuda.get_device_properties", return_value=stand_in):
                baton.torch._distributed._refuse_shared_gpu(torch.device("cuda", 0))
            return "taken"

        return train

    assert fit(check([1, 2, 3], [7, 7, 7])) == fit(check([0, 0, 0], [1, 2, 3])) == "taken"
    assert "ranks 0 and 1 have the same GPU" in fit(check([1, 1, 2], [7, 7, 8]), "refused")


@together
def a_large_buffer_is_rank_0s_throughout() -> None:
    def train(_: Any) -> Any:
        model = torch.nn.Module()
        model.register_buffer("queue", torch.full((9, 1 << 20), session.get_world_rank() + 1.0))
        state = baton.torch.add(baton.State(), "model", model)
        if checkpoint := session.get_checkpoint():
            checkpoint.restore(state)
            return model.queue.min().item(), model.queue.max().item()
        return session.report({}, state)

    fit(train, trial="buffer")
    assert fit(train, trial="buffer") == (1, 1)


@alone
def misuse_is_refused() -> None:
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


@alone
def tensors_share_the_memory_of_the_batch() -> None:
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


@together
def each_fit_has_a_group_that_listens_on_one_address_and_ends_with_it() -> None:
    def train(_: Any) -> set[tuple[str, int]]:
        before = listening()
        assert init_distributed("gloo") == torch.device("cpu")
        assert (dist.get_rank(), dist.get_world_size()) == (session.get_world_rank(), 3)
        total = torch.tensor([dist.get_rank() + 1])
        dist.all_reduce(total)
        assert total.item() == 6

        opened = listening() - before
        is_one_node = len(session.get_trial_resources().nodes) == 1
        own = "127.0.0.1" if is_one_node else socket.gethostbyname(socket.gethostname())
        assert {address for address, _ in opened} == {own}, opened
        return opened

    environment = dict(os.environ)
    for _ in range(2):
        assert not fit(train) & listening()
        assert not dist.is_initialized()
    assert dict(os.environ) == environment


@together
def uneven_and_empty_parts_give_the_gradient_of_one_process() -> None:
    torch.manual_seed(0)
    x, y = torch.randn(SIZE, 3), torch.randn(SIZE, 1)
    model, reference = torch.nn.Linear(3, 1), torch.nn.Linear(3, 1)
    reference.load_state_dict(model.state_dict())

    def train(shard: Any) -> None:
        init_distributed("gloo")
        parallel = torch.nn.parallel.DistributedDataParallel(model)
        sizes = []
        dataset = torch.utils.data.TensorDataset(x, y)
        for batch, (inputs, targets) in two_epochs(shard, dataset, num_workers=1):
            model.zero_grad()
            reference.zero_grad()
            ((parallel(inputs) - targets).square().mean() * loss_weight(batch)).backward()
            whole = session.all_gather(batch.indices())
            (reference(x[whole]) - y[whole]).square().mean().backward()
            torch.testing.assert_close(model.weight.grad, reference.weight.grad)
            assert len(tensors(batch)["data"]) == batch.size()
            sizes.append(session.all_gather(batch.size()).tolist())
        assert sizes == [[2, 1, 1], [2, 1, 1], [1, 1, 0]] * 2

    fit(train)


@together
def augmentation_does_not_depend_on_the_ranks() -> None:
    def train(shard: Any) -> None:
        everyone = session.all_gather(np.array(rows(shard)))
        assert everyone[:, 1:].sum().round(9) == PINNED_SUM, everyone[:, 1:].sum().round(9)

    fit(train)


@alone
def augmentation_is_the_same_in_every_version() -> None:
    total = np.array(fit(rows))[:, 1:].sum().round(9)
    assert total == PINNED_SUM, total


def main() -> None:
    verdicts = {}
    for case in GROUPS[sys.argv[1]]:
        try:
            case()
            verdicts[case.__name__] = "passed"
        except Exception:
            verdicts[case.__name__] = traceback.format_exc()
    Path(f"verdicts-{os.getpid()}.json").write_text(json.dumps(verdicts))


if __name__ == "__main__":
    main()
