"""Resumed runs, and uneven parts of a batch. For three ranks."""

import contextlib
from functools import partial
from typing import Any

import numpy as np
import pytest
import torch
from torch import nn, optim
from torch.distributed.optim import ZeroRedundancyOptimizer
from torch.nn.parallel import DistributedDataParallel
from torch.utils.data import DataLoader

import baton
from baton import session
from baton.torch import Loader, init_distributed, loss_weight, prepare_data_loader, prepare_model
from support.torch_data import SIZE, fit, prepared_batches, two_epochs
from support.torch_state import assert_same, state_of

ROWS = torch.linspace(-1, 1, SIZE * 30).view(SIZE, 30)


def make_model() -> nn.Module:
    torch.manual_seed(0)
    return nn.Sequential(*(nn.Linear(30, 30) for _ in range(3)))


def train(shard: Any, kind: Any, every: int, stop: int = -1) -> Any:
    init_distributed("gloo")
    model, calls = make_model(), []
    parallel = DistributedDataParallel(model)
    model[0].bias.register_hook(calls.append)
    optimizer = kind(model.parameters(), lr=0.01)
    scheduler = optim.lr_scheduler.ExponentialLR(optimizer, 0.9)
    state = state_of(model=model, optimizer=optimizer, scheduler=scheduler)
    if checkpoint := session.get_checkpoint():
        checkpoint.restore(state)
    for count, (batch, x) in enumerate(two_epochs(shard, [*ROWS]), 1):
        parallel.require_backward_grad_sync = is_step = (batch.step() + 1) % every == 0
        (parallel(x).square().mean() * loss_weight(batch)).backward()
        assert len(calls) == count
        if is_step:
            optimizer.step()
            optimizer.zero_grad()
            scheduler.step()
        if batch.step() == stop:
            return session.report({}, state)
    return model.state_dict()


@pytest.mark.parametrize(
    ("kind", "every"),
    [
        (optim.AdamW, 1),
        (optim.AdamW, 2),
        (partial(ZeroRedundancyOptimizer, optimizer_class=optim.Adam), 1),
    ],
)
def test_a_resume_has_the_same_bits(kind, every):
    run = partial(train, kind=kind, every=every)
    fit(partial(run, stop=2), trial="resumed")
    assert_same(fit(run, trial="resumed"), fit(run))


def test_a_rank_with_no_pending_gradients_holds_saves_and_resumes_with_the_others():
    def run(_: Any) -> Any:
        weight = nn.Parameter(torch.zeros(()))
        state = state_of(weight=weight, optimizer=optim.SGD([weight]))
        if checkpoint := session.get_checkpoint():
            checkpoint.restore(state)
            return weight.grad
        if session.get_world_rank() == 1:
            weight.backward()
        session.barrier()
        assert not session.should_checkpoint()
        return session.report({}, state)

    fit(run, trial="t", checkpoints=baton.CheckpointConfig(interval=1e-6))
    gradient, rank = fit(lambda shard: (run(shard), session.get_world_rank()), trial="t")
    assert gradient == (1 if rank == 1 else None)


@pytest.mark.parametrize(("global_size", "micro_size"), [(9, 1), (8, 2), (7, 2), (10, 1), (4, 0)])
def test_all_ranks_have_as_many_micro_batches(global_size, micro_size):
    def run(shard: Any) -> None:
        init_distributed("gloo")
        model, reference = make_model(), make_model()
        parallel = DistributedDataParallel(model)
        stream = shard.batches(global_size=global_size, micro_size=micro_size)
        for batch, x in Loader([*ROWS], stream):
            assert len(set(session.all_gather(len(batch.micro_batches())))) == 1
            micros, start = batch.micro_batches(), 0
            for micro in micros:
                rows = slice(start, start := start + micro.size()) if micro.size() else slice(2)
                with contextlib.nullcontext() if micro is micros[-1] else parallel.no_sync():
                    (parallel(x[rows]).square().mean() * loss_weight(micro)).backward()
            reference(ROWS[session.all_gather(batch.indices())]).square().mean().backward()
            torch.testing.assert_close(model[0].weight.grad, reference[0].weight.grad)

    fit(run)


@pytest.mark.parametrize("steps", [False, True])
def test_a_loop_that_takes_stand_ins_for_samples_is_refused(steps):
    def run(shard: Any) -> None:
        optimizer = optim.SGD([nn.Parameter(torch.zeros(()))])
        for _ in Loader(range(SIZE), shard.batches(global_size=4)):
            if steps:
                optimizer.step()
        session.barrier()

    assert "loss_weight(batch)" in fit(run, "refused")


def test_a_wrapper_that_fetches_past_an_empty_part_is_not_refused():
    def run(shard: Any) -> float:
        return sum(loss_weight(batch) for batch, _ in list(two_epochs(shard)))

    assert fit(run) > 0


@pytest.mark.parametrize("size", [2, 5, 7, 10])
@pytest.mark.parametrize("batch_size", [1, 2, 3])
def test_a_prepared_loader_evaluates_each_sample_once_and_trains_in_step(size, batch_size):
    def run(_: Any) -> None:
        model = prepare_model(nn.Linear(1, 1))
        loader = prepare_data_loader(DataLoader(range(size), batch_size))
        assert len(set(session.all_gather(len(list(loader))))) == 1
        model.eval()
        batches = [batch.tolist() for batch in loader]
        assert len(batches) == len(loader)
        own = np.array([index for batch in batches for index in batch], np.int64)
        assert sorted(session.all_gather(own)) == [*range(size)]
        if batch_size > 1 and size > 2:
            assert len(set(session.all_gather(len(batches)))) == 1

    fit(run)


def test_a_prepared_loader_resumes_inside_an_epoch_on_each_rank():
    first = fit(lambda _: prepared_batches(3, batch_size=2), trial="resumed")
    rest = fit(lambda _: prepared_batches(batch_size=2), trial="resumed")
    assert first + rest == fit(lambda _: prepared_batches(batch_size=2))


def test_a_prepared_loader_finishes_its_epoch_with_another_batch_size():
    first = fit(lambda _: prepared_batches(1, batch_size=1), trial="resumed")
    rest = fit(lambda _: prepared_batches(2, batch_size=2), trial="resumed")
    own = np.array([row[0] for batch in first + rest for row in batch])
    assert set(fit(lambda _: session.all_gather(own))) == {*range(SIZE)}
