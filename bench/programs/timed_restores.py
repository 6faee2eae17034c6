"""Announces the seconds of a warm, verified restore, and of safetensors' unverified load.

usage: timed_restores.py large|gpt2 ROUNDS

Each rank loads everything into tensors that exist. A `resume` goes from the call of `fit`, less
what that takes with nothing to resume from.
"""

import sys
import time
from collections.abc import Callable

import safetensors.torch

import baton
from baton import session
from bench.comparison import states
from bench.comparison.jobs.events import announce

tensors = states.tensors(sys.argv[1], quick=False)
state = baton.State()
for key, tensor in tensors.items():
    state.replicated(key, tensor)
del key, tensor


def save() -> None:
    session.report({}, state)
    if session.get_world_rank() == 0:
        safetensors.torch.save_file(tensors, "peer")


def load_peer() -> None:
    with safetensors.safe_open("peer", "pt") as file:
        for name in file.offset_keys():
            tensors[name].copy_(file.get_tensor(name))


def announce_since(name: str, began: float) -> None:
    session.barrier()
    if session.get_world_rank() == 0:
        announce(name, time.perf_counter() - began)


def time_fit(name: str, trial: str) -> None:
    def train() -> None:
        if checkpoint := session.get_checkpoint():
            checkpoint.restore(state)
        announce_since(name, began)
        others: dict[str, Callable[[], object]] = {
            "peer": load_peer,
            "open": lambda: baton.Checkpoint.open(saved).restore(state),
        }
        for other, load in others.items() if checkpoint else ():
            session.barrier()
            moment = time.perf_counter()
            load()
            announce_since(other, moment)

    began = time.perf_counter()
    assert baton.fit(baton.RunConfig(trial=trial, trackers=[]), train).exit_code() == 0


result = baton.fit(baton.RunConfig(trial="full", trackers=[]), save)
assert result.latest_checkpoint
saved = result.latest_checkpoint.path()
baton.fit(baton.RunConfig(trial="empty", trackers=[]), lambda: None).exit_code()
for _ in range(int(sys.argv[2])):
    time_fit("start", "empty")
    time_fit("resume", "full")
