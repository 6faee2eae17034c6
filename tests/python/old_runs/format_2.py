"""Uses all that format version 2 has added. usage: format_2.py STORAGE STEPS

tests/data/format-2.tar.xz was made with it, so what it trains and saves must not change.
"""

import collections
import sys
from typing import NamedTuple

import numpy as np

import baton
from baton import session


class Transition(NamedTuple):
    seen: np.ndarray
    step: int


def train() -> None:
    rank, ranks = session.get_world_rank(), session.get_world_size()
    frozen, box = np.zeros(1 << 22, np.int32), np.zeros((3, 4 // ranks))
    differing, buffer = np.zeros(2), collections.deque(maxlen=150)
    state = baton.State().replicated("model/frozen", frozen).replicated("buffer", buffer)
    state.sharded("model/box", box, origin=(0, rank * 4 // ranks), total=(3, 4))
    state.replicated("differing", differing)
    if checkpoint := session.get_checkpoint():
        checkpoint.restore(state)
    else:
        frozen[:] = np.arange(len(frozen)) % 251
        box += np.arange(3)[:, None] + 10 * rank

    shard = session.get_dataset_shard()
    for batch in shard.batches(global_size=8, steps=int(sys.argv[2]), shuffle_memory=1):
        box += 1
        differing += rank + 1
        buffer.extend(Transition(np.float32([n, -n]), batch.step()) for n in range(30))
        totals = [
            frozen.sum(),
            (box**2).sum(),
            differing.sum(),
            buffer[0].step + buffer[-1].seen[0],
        ]
        metrics = {
            "rows": str(session.all_gather(batch.indices()).tolist()),
            "totals": str(session.all_gather(np.array(totals)).tolist()),
        }
        session.report(metrics, state if batch.step() % 2 else None)


parts = {"blocks": baton.Dataset.open("rows.h5"), "few": baton.Dataset.open("few.h5")}
config = baton.RunConfig(
    storage=sys.argv[1],
    experiment="test",
    datasets={"train": baton.Dataset.mix(parts, [3, 1])},
    checkpoints=baton.CheckpointConfig(keep=3, metric="val/loss"),
    seed=5,
)
sys.exit(baton.fit(config, train).exit_code())
