"""Values that ranks should hold alike and do not, and calls that ranks make far apart."""

import shutil

import h5py
import numpy as np
import pytest

from support.python import Python
from support.trial import checkpoints, read_state, series

HEAD = """
        import os, signal, sys
        import numpy as np
        import baton
        from baton import session
"""
REPLICAS = (
    HEAD
    + """
        def train():
            rank, gap = session.get_world_rank(), float(sys.argv[1])
            big, place = np.zeros(10 << 20, "f4"), {}
            state = baton.State().replicated("model/big", big).replicated("place", place)
            if checkpoint := session.get_checkpoint():
                checkpoint.restore(state)
                print("restored", rank, big[0], big[-1], place, flush=True)
                return
            if sys.argv[2] == "late":
                session.report({}, state)
            big[:] = 1 + gap * rank
            place["at"] = int(gap) * rank
            session.report({}, state)

        sys.exit(baton.fit(baton.RunConfig(), train).exit_code())
"""
)


@pytest.mark.parametrize("when", ["first", "late"])
def test_each_rank_gets_its_own_replica_back(tmp_path, when):
    python = Python(tmp_path)
    outcome = python.run(REPLICAS, 1, when, ranks=2)
    assert outcome.code == 0
    assert outcome.stderr.count('"model/big", "place"') == 1
    latest = list(checkpoints(python.trial_dir).values())[-1]
    assert np.unique(read_state(latest)["model/big"]).tolist() == [1]

    resumed = python.run(REPLICAS, 1, when, ranks=2).stdout
    assert "restored 0 1.0 1.0 {'at': 0}" in resumed
    assert "restored 1 2.0 2.0 {'at': 1}" in resumed
    refused = python.run(REPLICAS, 1, when)
    assert refused.code == 2
    assert "Run on 2 ranks" in refused.stderr


def test_replicas_that_differ_by_rounding_resume_on_other_ranks(tmp_path):
    python = Python(tmp_path)
    assert python.run(REPLICAS, 2e-7, "first", ranks=2).code == 0
    assert "restored 0 1.0 1.0" in python.run(REPLICAS, 2e-7, "first").stdout


def test_h5py_reads_nan_for_a_missing_ranks_file(tmp_path):
    python = Python(tmp_path)
    assert python.run(REPLICAS, 0, "first", ranks=2).code == 0
    shutil.copy(checkpoints(python.trial_dir)[1] / "state.h5", tmp_path)
    with h5py.File(tmp_path / "state.h5", "r") as file:
        assert np.isnan(file["state/model/big"][()]).all()


def test_a_plain_score_ranks_by_its_mean_and_a_nan_survives_max_and_min(tmp_path):
    python = Python(tmp_path)
    script = """
        def train():
            rank = session.get_world_rank()
            for losses in [(0.1, 0.9), (0.3, 0.3), (0.8, 0.8)]:
                session.report({"loss": losses[rank]}, baton.State())
            for op in ("min", "max"):
                for size, dtype in [(2, "f2"), (2, "f4"), (9000, "f4"), (9000, "f8")]:
                    values = np.ones(size, dtype)
                    values[rank::2] = np.nan
                    assert np.isnan(session.all_reduce(values, op)).all()

        rules = baton.CheckpointConfig(keep=1, metric="loss")
        sys.exit(baton.fit(baton.RunConfig(checkpoints=rules), train).exit_code())
    """
    assert python.run(HEAD + script, ranks=2).code == 0
    assert list(checkpoints(python.trial_dir)) == [2, 3]


def test_all_reduce_outside_fit_is_an_error_on_several_ranks(tmp_path):
    outcome = Python(tmp_path).run(HEAD + "\n        session.all_reduce(np.ones(1))", ranks=2)
    assert outcome.code != 0
    assert "outside baton::fit in a job of 2 ranks" in outcome.stderr


def test_data_that_ranks_have_shuffled_differently_is_refused(tmp_path):
    script = """
        values = np.random.default_rng(int(os.environ["OMPI_COMM_WORLD_RANK"])).permutation(100)
        config = baton.RunConfig(datasets={"train": baton.Dataset.from_array(values)})
        result = baton.fit(config, lambda: session.get_dataset_shard().batches(global_size=2))
        sys.exit(result.exit_code())
    """
    outcome = Python(tmp_path).run(HEAD + script, ranks=2)
    assert outcome.code == 2
    assert "ranks 0 and 1 have different samples" in outcome.stderr


@pytest.mark.parametrize(
    "steps", ["session.get_dataset_shard().batches(global_size=2)", "range(1000)"]
)
def test_a_stop_is_noticed_within_a_few_steps_between_rare_reports(tmp_path, steps):
    python = Python(tmp_path)
    script = f"""
        def train():
            for step, _ in enumerate({steps}):
                if (step, session.get_world_rank()) == (20, 1):
                    os.kill(os.getpid(), signal.SIGTERM)
                if session.should_checkpoint():
                    session.report({{"step": step}}, baton.State().replicated("step", [step]))

        config = baton.RunConfig(datasets={{"train": baton.Dataset.range(2000)}})
        sys.exit(baton.fit(config, train).exit_code())
    """
    outcome = python.run(HEAD + script, ranks=2)
    assert outcome.code == 75
    assert "different values" not in outcome.stderr
    assert 20 <= series(python.trial_dir, "step")[0] <= 25
