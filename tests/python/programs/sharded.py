"""usage: sharded.py save|reshard|unshard. Each stage after the first resumes the same trial."""

import sys
from pathlib import Path
from typing import Any

import safetensors.torch
import torch
from torch import nn
from torch.distributed.device_mesh import init_device_mesh
from torch.distributed.fsdp import fully_shard
from torch.distributed.tensor import DTensor, Partial, Replicate, Shard, distribute_tensor

import baton
import baton.torch
from baton import session
from support.torch_state import assert_refused, assert_same, state_of

EXPECTED = Path("expected.safetensors")


class Job:
    """With 5, 2 and 1 rows, its parameters have uneven and empty shards."""

    def __init__(self, wrap: Any) -> None:
        torch.manual_seed(0)
        layers = [nn.Linear(5, 5), nn.Linear(5, 5), nn.Linear(5, 2), nn.Linear(2, 1)]
        layers[1].weight = layers[0].weight
        self.model = wrap(nn.Sequential(*layers))
        self.optimizer = torch.optim.AdamW(self.model.parameters(), lr=0.1)

    def train(self, steps: int) -> None:
        for _ in range(steps):
            self.optimizer.zero_grad()
            inputs = torch.linspace(0, 1 + session.get_world_rank(), 10).view(2, 5)
            self.model(inputs).square().mean().backward()
            self.optimizer.step()

    def state(self) -> baton.State:
        return state_of(model=self.model, optimizer=self.optimizer)

    def whole(self) -> dict[str, torch.Tensor]:
        values = {}
        for index, parameter in enumerate(self.model.parameters()):
            for key, value in ({"value": parameter} | self.optimizer.state[parameter]).items():
                full = value.full_tensor() if isinstance(value, DTensor) else value
                values[f"{index}.{key}"] = full.detach().clone()
        return values


def fsdp(*shape: int) -> Job:
    mesh = init_device_mesh("cpu", shape, mesh_dim_names=("replicate", "shard")[-len(shape) :])
    return Job(lambda model: fully_shard(model, mesh=mesh))


def save_now(state: baton.State) -> baton.Checkpoint:
    session.report({}, state)
    session.wait_for_checkpoint()
    return baton.Checkpoint.open(max((session.get_trial_dir() / "checkpoints").glob("check*")))


def check_placements() -> None:
    mesh = init_device_mesh("cpu", (2, 2), mesh_dim_names=("a", "b"))
    choices = [(one, other) for one in (Shard(0), Replicate()) for other in (Shard(0), Replicate())]
    for whole in (torch.arange(15.0).view(5, 3), torch.ones(1, 2).bfloat16()):
        for saved in choices:
            checkpoint = save_now(state_of(x=distribute_tensor(whole, mesh, saved)))
            assert [entry.shape for entry in checkpoint.entries()] == [whole.shape]
            for placements in choices:
                own = distribute_tensor(torch.zeros_like(whole), mesh, placements)
                checkpoint.restore(state_of(x=own))
                assert_same(own.full_tensor(), whole)

    local = torch.ones(2, 2)
    for words, tensor in {
        "Shard(dim=1)": DTensor.from_local(local, mesh, [Replicate(), Shard(1)]),
        "Partial": DTensor.from_local(local, mesh, [Shard(0), Partial()]),
        "over 2 of the 4 ranks": DTensor.from_local(local, mesh["b"], [Shard(0)]),
    }.items():
        assert_refused(lambda t=tensor: session.report({}, state_of(x=t)), '"x"', words)
        assert_refused(lambda t=tensor: checkpoint.restore(state_of(x=t)), '"x"', words)


def check_per_rank() -> None:
    saved, own = Job(lambda model: model), Job(lambda model: model)
    saved.train(session.get_world_rank())  # Rank 0's optimizer has no state.
    states = [baton.State(), baton.State()]
    for state, job in zip(states, (saved, own), strict=True):
        baton.torch.add(state, "model", job.model, per_rank=True)
        baton.torch.add(state, "optimizer", job.optimizer, per_rank=True)
    save_now(states[0]).restore(states[1])
    assert_same(own.whole(), saved.whole())


def save() -> None:
    check_placements()
    check_per_rank()
    for make in (
        lambda: Job(nn.parallel.DistributedDataParallel),
        lambda: fsdp(2, 2),
        lambda: fsdp(4),
    ):
        unbroken, resumed = make(), make()
        unbroken.train(2)
        torch.manual_seed(session.get_world_rank())
        checkpoint = save_now(baton.torch.add_random(unbroken.state()))
        shapes = {entry.name: entry.shape for entry in checkpoint.entries()}
        assert shapes["model/0.weight"] == shapes["optimizer/state/0/exp_avg"] == (5, 5)
        assert "model/1.weight" not in shapes
        expected = unbroken.whole()
        checkpoint.restore(resumed.state())
        assert_same(resumed.whole(), expected)
        unbroken.train(2)
        resumed.train(2)
        assert_same(resumed.whole(), unbroken.whole())
    if session.get_world_rank() == 0:
        safetensors.torch.save_file(expected, EXPECTED)


def resume(job: Job) -> None:
    torch.manual_seed(99)
    session.get_checkpoint().restore(baton.torch.add_random(job.state()))
    assert torch.initial_seed() == session.get_world_rank()
    assert_same(job.whole(), safetensors.torch.load_file(EXPECTED))
    job.train(1)
    assert job.whole()["0.step"] == 3


def train() -> None:
    if sys.argv[1] == "unshard":
        resume(Job(lambda model: model))
    else:
        baton.torch.init_distributed("gloo")
        save() if sys.argv[1] == "save" else resume(fsdp(3))
    print("passed", flush=True)


sys.exit(baton.fit(baton.RunConfig(trackers=[]), train).exit_code())
