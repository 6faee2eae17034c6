"""Saves and restores replay buffers on one rank, by turns with Baton and with pickle."""

import collections
import gc
import os
import pickle
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import torch

import baton
import baton.torch
from baton import session
from bench.frameworks.jobs import print_row
from support.buffers import ITEMS, Transition, transitions

COUNT = 20_000
ROUNDS = 7
PICKLE = Path("buffer.pickle")


class Replay:
    def __init__(self, items: Any) -> None:
        self.items = items

    def state_dict(self) -> dict[str, Any]:
        return {"items": self.items}

    def load_state_dict(self, values: dict[str, Any]) -> None:
        self.items = values["items"]


def plain_state(items: Any) -> baton.State:
    return baton.State().replicated("buffer", items)


def object_state(items: Any) -> baton.State:
    return baton.torch.add(baton.State(), "buffer", Replay(items))


def seconds(work: Callable[[], object]) -> float:
    gc.collect()
    start = time.perf_counter()
    kept = work()  # So that freeing it is not timed.
    taken = time.perf_counter() - start
    del kept
    return taken


def compare(label: str, items: list[Any], state_of: Callable[[Any], baton.State]) -> None:
    buffer = collections.deque(items, COUNT)
    state, saves = state_of(buffer), []

    def dump() -> None:
        with PICKLE.open("wb") as file:
            pickle.dump(buffer, file, pickle.HIGHEST_PROTOCOL)
            file.flush()
            os.fsync(file.fileno())

    def save() -> None:
        session.report({}, state)
        session.wait_for_checkpoint()

    def train() -> None:
        for _ in range(ROUNDS):
            buffer.rotate()  # No save may find it unchanged.
            saves.append((seconds(save), seconds(dump)))

    def restore() -> baton.State:
        assert checkpoint is not None
        checkpoint.restore(own := state_of(collections.deque(maxlen=COUNT)))
        return own

    config = baton.RunConfig(trial="-".join(label.replace(",", "").split()), trackers=[])
    checkpoint = baton.fit(config, train).latest_checkpoint
    assert checkpoint is not None
    restores = [
        (seconds(restore), seconds(lambda: pickle.loads(PICKLE.read_bytes())))
        for _ in range(ROUNDS)
    ]
    size = sum(file.stat().st_size for file in checkpoint.path().iterdir())
    print(f"\n{label}: {size / 1e6:.2f} MB, {size / PICKLE.stat().st_size:.2f} x pickle's")
    for name, pairs in {"save": saves, "restore": restores}.items():
        print_row(name, [1e3 * ours for ours, _ in pairs], "ms")
        print_row(f"{name} over pickle's", [ours / theirs for ours, theirs in pairs], "x")


def main() -> None:
    print(f"\nA deque of {COUNT} transitions; median (range) of {ROUNDS} rounds")
    for label, make in ITEMS.items():
        compare(label, transitions(COUNT, make), plain_state)
    unshared = transitions(COUNT, lambda obs, *rest: (obs.copy(), *rest))
    compare("tuples that share no array", unshared, plain_state)
    numbers = transitions(COUNT, array=lambda row: row.tolist())
    compare("tuples with lists for arrays", numbers, plain_state)
    doubles = transitions(COUNT, array=lambda row: (row.astype(float) / 3).tolist())
    compare("tuples with lists that need float64", doubles, plain_state)
    compare("state_dict, arrays", transitions(COUNT), object_state)
    compare("state_dict, tensors", transitions(COUNT, Transition, torch.tensor), object_state)


if __name__ == "__main__":
    main()
