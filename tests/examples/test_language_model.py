"""The language-model example, under real mpirun."""

import math
from collections import Counter

import numpy as np
import pytest

from support.job import run
from support.paths import SOURCE_DIR, program
from support.trial import checkpoints, read_run, read_state, series

TEXT = SOURCE_DIR / "docs/guides/data.md"
STEPS = 60


def train(folder, steps, ranks):
    assert run([program("baton-language-model"), TEXT, steps], ranks=ranks, cwd=folder).code == 0
    return folder / "runs/baton-language-model/main"


@pytest.fixture(scope="module")
def unbroken(tmp_path_factory):
    return train(tmp_path_factory.mktemp("unbroken"), STEPS, ranks=1)


def test_the_loss_falls_below_what_counting_bytes_gives(unbroken):
    counts = Counter(TEXT.read_bytes())
    entropy = -sum(n / counts.total() * math.log(n / counts.total()) for n in counts.values())
    losses = series(unbroken, "train/loss")
    assert losses[0] == pytest.approx(math.log(256))
    assert np.mean(losses[-5:]) < entropy - 0.3


def test_it_resumes_on_other_numbers_of_ranks_with_its_sharded_optimizer(unbroken, tmp_path):
    for steps, ranks in [(17, 2), (40, 5), (STEPS, 3)]:
        trial = train(tmp_path, steps, ranks)
    assert len(read_run(trial)["attempts"]) == 3

    # The ranks' gradients are summed in another order, so the last bits differ.
    assert series(trial, "train/loss") == pytest.approx(series(unbroken, "train/loss"), rel=1e-5)
    state, expected = (read_state(checkpoints(each)[STEPS]) for each in (trial, unbroken))
    assert state.keys() == {"model/weights", "adam/mean", "adam/square"}
    for name, values in expected.items():
        np.testing.assert_allclose(state[name], values, atol=1e-4 * np.abs(values).max())


@pytest.mark.parametrize("arguments", [[], [TEXT, "ten"], [TEXT, "0"], ["missing.txt", "10"]])
def test_bad_arguments_are_refused(arguments, tmp_path):
    outcome = run([program("baton-language-model"), *arguments], cwd=tmp_path)
    assert outcome.code == 2
    assert ("missing.txt" if "missing.txt" in arguments else "usage") in outcome.stderr
