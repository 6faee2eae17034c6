"""Whole PyTorch jobs on a real GPU, with the PyTorch of the Python that runs the tests."""

import signal
from pathlib import Path

import numpy as np
import pytest

from support.python import Python
from support.trial import checkpoints, read_run, read_state, series

pytestmark = pytest.mark.gpu

PROGRAM = Path(__file__).with_name("programs") / "gpu_training.py"
LAST_STEP = 24


def train(folder, *arguments, **options):
    folder.mkdir(exist_ok=True)
    return Python(folder).run(PROGRAM, *arguments, **options)


def trial_in(folder):
    return folder / "runs/gpu_training/main"


def last_bits(trial):
    state = read_state(checkpoints(trial)[LAST_STEP])
    return {name: np.asarray(value).tobytes() for name, value in state.items()}


def starts(trial):
    return [attempt["start_iteration"] for attempt in read_run(trial)["attempts"]]


@pytest.mark.parametrize(
    ("kind", "ranks"),
    [("plain", None), ("fused", 1), ("capturable", 1), ("fsdp", 1), ("gloo", 2)],
)
def test_a_run_that_is_killed_and_stopped_ends_with_the_same_bits(tmp_path, kind, ranks):
    assert train(tmp_path / "unbroken", kind, ranks=ranks).code == 0
    killed = train(tmp_path / "broken", kind, 7, signal.SIGKILL.name, ranks=ranks)
    assert killed.code in (-signal.SIGKILL, 128 + signal.SIGKILL)
    train(tmp_path / "broken", kind, 13, signal.SIGTERM.name, ranks=ranks)
    assert train(tmp_path / "broken", kind, ranks=ranks).code == 0

    unbroken, broken = trial_in(tmp_path / "unbroken"), trial_in(tmp_path / "broken")
    first, second, third = starts(broken)
    assert first == 0
    assert second == 4
    assert 13 <= third < LAST_STEP
    assert len(set(series(unbroken, "scale"))) > 1
    assert series(broken, "scale") == series(unbroken, "scale")
    assert series(broken, "loss") == series(unbroken, "loss")
    assert last_bits(broken) == last_bits(unbroken)


def test_a_run_moves_to_a_machine_without_a_gpu_and_back(tmp_path):
    hidden = {"CUDA_VISIBLE_DEVICES": ""}
    train(tmp_path, "plain", 7, signal.SIGKILL.name)
    train(tmp_path, "plain", 14, signal.SIGKILL.name, env=hidden, ranks=2)
    assert train(tmp_path, "fused").code == 0

    trial = trial_in(tmp_path)
    assert starts(trial) == [0, 4, 12]
    assert series(trial, "device") == ["cuda"] * 4 + ["cpu"] * 8 + ["cuda"] * 12
    assert np.mean(series(trial, "loss")[-4:]) < np.mean(series(trial, "loss")[:4]) / 2


def test_nccl_on_ranks_that_share_a_gpu_is_refused_with_advice(tmp_path):
    outcome = train(tmp_path, "plain", ranks=2, env={"CUDA_VISIBLE_DEVICES": 0})
    assert outcome.code == 2
    assert "ranks 0 and 1 have the same GPU" in outcome.stderr
    assert '"gloo"' in outcome.stderr
