"""Buffers that differ by rank and grow, through the death of a rank."""

import pytest

from support.job import Job
from support.python import Python
from support.supervised import baton_run

PROGRAM = """
import collections, os, signal, sys
import numpy as np
import baton
from baton import session

def train():
    Item = collections.namedtuple("Item", "obs step")
    rank, buffer = session.get_world_rank(), collections.deque(maxlen=500)
    state = baton.State().per_rank("buffer", buffer)
    if checkpoint := session.get_checkpoint():
        checkpoint.restore(state)
        print("resumed", rank, len(buffer), flush=True)
    is_protected, fence = sys.argv[1] == "protected", baton.CopyFence()
    if is_protected:
        session.protect(state, fence=fence)
    each = 60 if rank else 1
    for batch in session.get_dataset_shard().batches(global_size=2, steps=6):
        if (rank, batch.step()) == (1, 4) and not checkpoint:
            os.kill(os.getpid(), signal.SIGKILL)
        fence.wait()
        buffer.extend(Item(np.full(2, rank), batch.step()) for _ in range(each))
        session.report({}, None if is_protected else state)
        session.wait_for_checkpoint()
    assert [item.step for item in buffer] == sorted([*range(6)] * each)
    assert all(item.obs.tolist() == [rank, rank] for item in buffer)

recovery = baton.RecoveryConfig(interval=1e-6, folder="points")
datasets = {"train": baton.Dataset.range(12)}
config = baton.RunConfig(datasets=datasets, trackers=[], recovery=recovery)
sys.exit(baton.fit(config, train).exit_code())
"""


@pytest.mark.parametrize("how", ["saved", "protected"])
def test_each_rank_gets_its_own_buffer_back(tmp_path, how):
    python = Python(tmp_path)
    (program := tmp_path / "growing.py").write_text(PROGRAM)
    command = baton_run([python.executable, program, how])
    with Job(command, env=python.env, cwd=tmp_path, timeout=120) as job:
        outcome = job.wait()
    assert outcome.code == 0, outcome.stderr
    assert "resumed 0 4" in outcome.stdout
    assert "resumed 1 240" in outcome.stdout
