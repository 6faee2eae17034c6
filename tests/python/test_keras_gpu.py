"""The checks of test_keras.py on a real GPU, with the Keras of the Python that runs the tests."""

import importlib.util
import signal
import sys

import pytest

from python.test_keras import ALONE, ON_TWO_RANKS, TRIALS
from support.gpu import need_gpu
from support.python import Python

# Keras would choose the GPU anyway, but could fall back to the CPU unnoticed.
ON_GPU = {"KERAS_TORCH_DEVICE": "cuda"}


@pytest.fixture
def python(tmp_path):
    need_gpu()
    if importlib.util.find_spec("keras") is None:
        pytest.skip(f"{sys.executable} has no Keras")
    return Python(tmp_path)


def failed(outcome, checks, ranks=1):
    return [check for check in checks if outcome.stdout.count(f"passed {check}\n") != ranks]


def test_alone_and_after_a_kill(python):
    killed = python.run(TRIALS, *ALONE, "be_killed", env=ON_GPU)
    assert not failed(killed, ALONE), killed.output
    assert killed.code == -signal.SIGKILL, killed.output
    resumed = python.run(TRIALS, "resume_the_killed", env=ON_GPU)
    assert not failed(resumed, ["resume_the_killed"]), resumed.output


def test_on_two_ranks_that_share_the_gpu(python):
    outcome = python.run(TRIALS, *ON_TWO_RANKS, ranks=2, env=ON_GPU)
    assert not failed(outcome, ON_TWO_RANKS, ranks=2), outcome.output
