"""A run that was written in format version 1 stays readable. tests/data/README.md describes it."""

import shutil

import numpy as np

from support.job import run
from support.paths import SOURCE_DIR, program
from support.trial import checkpoints, read_journal, read_run, read_state, series

STORAGE = SOURCE_DIR / "tests/data/format-1"
TRIAL = "test/main"


def train(storage):
    outcome = run([program("trainee"), f"storage={storage}", "elements=100", "steps=20"], ranks=2)
    assert outcome.code == 0
    return outcome


def test_an_old_run_resumes_to_the_end_state_of_an_unbroken_one(tmp_path):
    shutil.copytree(STORAGE, tmp_path / "old")
    assert "from checkpoint_000010" in train(tmp_path / "old").stderr
    train(tmp_path / "unbroken")
    old, unbroken = tmp_path / "old" / TRIAL, tmp_path / "unbroken" / TRIAL

    end_state = read_state(checkpoints(old)[20])
    assert {"model/weights", "moments", "noise/rank-00001"} < end_state.keys()
    np.testing.assert_equal(end_state, read_state(checkpoints(unbroken)[20]))
    assert series(old, "score") == series(unbroken, "score")
    assert [line["attempt"] for line in read_journal(old)] == [1] * 10 + [2] * 10
    assert read_run(old)["id"] == read_run(STORAGE / TRIAL)["id"]
    assert [attempt["status"] for attempt in read_run(old)["attempts"]] == ["failed", "finished"]
