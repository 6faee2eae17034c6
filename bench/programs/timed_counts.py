"""For each count, prints the seconds that something takes with that many of its parts.

usage: timed_counts.py keys|modules|optimizers|per-rank COUNT...
"""

import random
import sys
import time

import numpy as np

import baton
from baton import session


def report_keys(count: int) -> None:
    layers = random.Random(1).sample(range(count // 10), count // 10)
    metrics = {f"layer{i}": {f"norm{j}": baton.mean(0.5) for j in range(10)} for i in layers}
    session.barrier()
    began = time.perf_counter()
    session.report(metrics)
    show(time.perf_counter() - began)


def declare(kind: str, count: int) -> baton.State:
    state = baton.State()
    if kind == "per-rank":
        for number in range(count):
            state.per_rank(f"part{number}", np.zeros(256, np.float32))
        return state

    import torch

    from baton.torch import add

    for number in range(count if kind == "modules" else count // 2):
        add(state, f"part{number}", module := torch.nn.Linear(16, 16))
        if kind == "optimizers":
            add(state, f"optimizer{number}", torch.optim.SGD(module.parameters(), lr=0.1))
    return state


def restore(kind: str, count: int) -> None:
    """The first `fit` of a trial only saves, and each later one only restores."""
    state = declare(kind, count)

    def save() -> None:
        if session.get_checkpoint() is None:
            session.report({}, state)

    def resume() -> None:
        checkpoint = session.get_checkpoint()
        assert checkpoint is not None
        session.barrier()
        began = time.perf_counter()
        checkpoint.restore(state)
        show(time.perf_counter() - began)

    for train in (save, resume):
        if code := baton.fit(baton.RunConfig(trial=str(count), trackers=[]), train).exit_code():
            sys.exit(code)


def show(seconds: float) -> None:
    if session.get_world_rank() == 0:
        print(seconds)


def main() -> None:
    kind, counts = sys.argv[1], [*map(int, sys.argv[2:])]
    if kind == "keys":
        sys.exit(
            baton.fit(baton.RunConfig(trackers=[]), lambda: [*map(report_keys, counts)]).exit_code()
        )
    for count in counts:
        restore(kind, count)


if __name__ == "__main__":
    main()
