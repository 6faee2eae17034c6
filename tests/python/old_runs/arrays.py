"""The program that wrote tests/data/format-1-rank-files.tar.xz. What it saves must not change.

Given that trial, it restores it and checks every value. Given an empty storage, it writes one.

    arrays.py STORAGE
"""

import sys

import numpy as np

import baton
from baton import session

WRITERS = 2


def pattern(dtype: str, *shape: int, start: int = 0) -> np.ndarray:
    """Regular, so that it compresses; its period is a prime, so that a shift shows."""
    return np.resize(np.arange(start, start + 251).astype(dtype), shape)


def train() -> None:
    rank, ranks = session.get_world_rank(), session.get_world_size()
    table = pattern("float32", 1025, 256)
    first, end = (len(table) * r // ranks for r in (rank, rank + 1))
    right = {"weights": pattern("int64", 4097, 1024), "rows": table[first:end]}
    if ranks == WRITERS:
        right["own"] = pattern("uint16", 1 << 19, start=rank)

    checkpoint = session.get_checkpoint()
    held = {name: np.zeros_like(array) for name, array in right.items()} if checkpoint else right
    state = baton.State().replicated("model/weights", held["weights"])
    state.sharded("table", held["rows"], offset=first * table.shape[1], total=table.shape)
    if "own" in held:
        state.per_rank("own", held["own"])
    if checkpoint:
        checkpoint.restore(state)
        checkpoint.discard("own")  # On another number of ranks it is not restored.
        for name, array in right.items():
            assert np.array_equal(held[name], array), name
    session.report({"restored": checkpoint is not None}, state)


config = baton.RunConfig(storage=sys.argv[1], experiment="test", trackers=[])
sys.exit(baton.fit(config, train).exit_code())
