"""The rescue from Python, wherever the surviving rank waits."""

import numpy as np
import pytest

from support.job import Job
from support.paths import SOURCE_DIR
from support.python import Python
from support.supervised import baton_run
from support.trial import checkpoints, read_journal, read_state

PROGRAM = SOURCE_DIR / "tests/python/programs/protected.py"


@pytest.mark.parametrize("kind", ["numpy", "mpi", "gloo", "keras"])
def test_a_killed_rank_costs_no_step(tmp_path, kind):
    python = Python(tmp_path, "frameworks" if kind in ("gloo", "keras") else "")

    def finish(trial, fatal_step):
        command = baton_run([python.executable, PROGRAM, kind, trial, fatal_step])
        with Job(command, env=python.env, cwd=tmp_path, timeout=240) as job:
            assert job.wait().code == 0
        folder = tmp_path / "runs/protected" / trial
        reports = [line["metrics"] for line in read_journal(folder)]
        kept = checkpoints(folder)
        state = read_state(kept[max(kept)])
        state.pop("model/config", None)  # Keras puts addresses into it.
        return len((folder / "steps").read_text()), (reports, state)

    steps, ending = finish("killed", 5)
    unbroken_steps, unbroken = finish("unbroken", 0)
    np.testing.assert_equal(ending, unbroken)
    assert steps == unbroken_steps + 1


def test_a_stop_saves_the_state_and_the_protection_ends_with_its_fence(tmp_path):
    script = """
        import os, signal, numpy as np, baton
        from baton import session

        def train(keeps_fence):
            weights, fence = np.zeros(9), baton.CopyFence()
            session.protect(baton.State().replicated("w", weights), fence=fence)
            if not keeps_fence:
                del fence
            os.kill(os.getpid(), signal.SIGUSR1)
            session.report({})

        for keeps_fence in (True, False):
            config = baton.RunConfig(trial=str(keeps_fence), trackers=[])
            result = baton.fit(config, lambda: train(keeps_fence))
            print(result.status, result.latest_checkpoint is not None)
    """
    assert Python(tmp_path).run(script).stdout.split() == ["preempted", "True", "finished", "False"]


def test_no_other_job_sweeps_the_point_that_a_run_has_yet_to_restore(tmp_path):
    script = """
        import os, subprocess, sys, numpy as np, baton
        from pathlib import Path
        from baton import session

        def train():
            count, fence = np.zeros(1), baton.CopyFence()
            state = baton.State().replicated("count", count)
            if point := session.get_checkpoint():
                for path in Path("points").rglob("*"):
                    os.utime(path, (0, 0))
                alone = {k: v for k, v in os.environ.items() if not k.startswith(("OMPI", "PMIX"))}
                subprocess.run([sys.executable, __file__, "other"], env=alone, check=True)
                point.restore(state)
                return print(count[0])
            session.protect(state, fence=fence)
            count += 7
            session.report({})
            os.abort()

        config = baton.RunConfig(trial=sys.argv[1], trackers=[])
        sys.exit(baton.fit(config, train if sys.argv[1] == "main" else lambda: None).exit_code())
    """
    python, env = Python(tmp_path), {"BATON_RECOVERY_FOLDER": tmp_path / "points"}
    assert python.run(script, "main", env=env).code != 0
    assert python.run(script, "main", env=env).stdout == "7.0\n"


SPARSE_UPDATES = """
import os, sys, time, numpy as np, baton
from baton import session

def train(last_wait, fatal_step):
    table, fence = np.zeros((20_000, 8)), baton.CopyFence()
    state = baton.State().replicated("table", table)
    if checkpoint := session.get_checkpoint():
        checkpoint.restore(state)
    session.protect(state, fence=fence)
    for batch in session.get_dataset_shard().batches(global_size=2, steps=12):
        if batch.step() <= last_wait:
            fence.wait()
        table[100 + batch.step()] += 1  # No sample covers this row.
        session.barrier()
        if batch.step() == fatal_step and session.get_world_rank() == 1:
            os.kill(os.getpid(), 9)
        time.sleep(0.02)
        session.report({"sum": table.sum()}, state if batch.step() == 11 else None)

recovery = baton.RecoveryConfig(interval=3600, folder="points")
config = baton.RunConfig(datasets={"train": baton.Dataset.range(24)}, recovery=recovery)
sys.exit(baton.fit(config, lambda: train(*map(int, sys.argv[1:]))).exit_code())
"""


@pytest.mark.parametrize("is_killed", [False, True])
def test_a_loop_that_stops_waiting_is_refused_and_leaves_no_half_step(tmp_path, is_killed):
    python = Python(tmp_path)
    (tmp_path / "sparse.py").write_text(SPARSE_UPDATES)

    def attempt(last_wait, fatal_step=-1):
        program = [python.executable, "sparse.py", last_wait, fatal_step]
        command = baton_run(program, "--max-restarts=0")
        with Job(command, env=python.env, cwd=tmp_path, timeout=120) as job:
            return job.wait()

    if is_killed:
        assert attempt(last_wait=3, fatal_step=4).code == 1
    refused = attempt(last_wait=3)
    assert refused.code == 2
    assert '"table" has changed' in refused.stderr
    assert attempt(last_wait=12).code == 0
    assert read_journal(tmp_path / "runs/sparse/main")[-1]["metrics"]["sum"] == 12 * 8
