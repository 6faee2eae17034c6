"""Gradients that wait for an optimizer's step."""

import os
import signal
from typing import Any

import pytest
import torch
from torch import nn, optim

import baton
from baton import session
from support.torch_data import fit
from support.torch_state import assert_same, names, save, state_of

EIGHT = {"train": baton.Dataset.range(8)}


def accumulate(shard: Any, *, stop_at: int = -1, save_at: int = -1, leaves: bool = False) -> float:
    """Each batch adds 1, and the optimizer steps after every fourth."""
    weight = nn.Parameter(torch.zeros(()))
    optimizer = optim.SGD([weight], lr=1)
    state = state_of(weight=weight, optimizer=optimizer)
    if checkpoint := session.get_checkpoint():
        checkpoint.restore(state)
    for batch in shard.batches(global_size=1):
        if leaves:
            optimizer.zero_grad()
        (-weight).backward()
        if leaves or batch.step() % 4 == 3:
            optimizer.step()
            optimizer.zero_grad(set_to_none=False)
        if leaves:
            weight.backward()  # As for a saliency map.
        if batch.step() == stop_at:
            os.kill(os.getpid(), signal.SIGUSR1)
        session.barrier()
        is_due = batch.step() == save_at or session.should_checkpoint()
        session.report({}, state if is_due else None)
    return weight.item()


def stored(trial: str) -> baton.Checkpoint:
    return fit(lambda _: session.get_checkpoint(), trial=trial, datasets=EIGHT)


def test_a_stop_waits_for_the_step():
    fit(lambda shard: accumulate(shard, stop_at=1), "preempted", trial="t", datasets=EIGHT)
    checkpoint = stored("t")
    assert checkpoint.iteration() == 4
    assert not [name for name in names(checkpoint) if "gradients" in name]
    assert fit(accumulate, trial="t", datasets=EIGHT) == 8


def test_an_explicit_save_stores_them():
    settings = {"trial": "t", "datasets": EIGHT}
    fit(lambda shard: accumulate(shard, stop_at=1, save_at=2), "preempted", **settings)
    assert stored("t").iteration() == 3
    assert fit(accumulate, **settings) == 8


def test_a_loop_that_always_has_some_still_stops():
    settings = {"trial": "t", "datasets": EIGHT}
    fit(lambda shard: accumulate(shard, stop_at=1, leaves=True), "preempted", **settings)
    assert stored("t").iteration() <= 4


@pytest.mark.parametrize("is_sparse", [False, True])
def test_only_those_since_the_last_step_are_stored(is_sparse):
    def make() -> dict[str, Any]:
        model = nn.Embedding(3, 2, sparse=is_sparse)
        return {"model": model, "optimizer": optim.SGD(model.parameters())}

    saved, own = make(), make()
    saved["model"](torch.tensor([1])).sum().backward()
    saved["optimizer"].step()
    assert not [name for name in names(save(**saved)) if "gradients" in name]
    saved["model"](torch.tensor([2, 2])).sum().backward()
    save(**saved).restore(state_of(**own))
    gradients = [run["model"].weight.grad for run in (own, saved)]
    assert gradients[0].is_sparse == is_sparse
    assert_same(*(one.to_dense() for one in gradients))
