"""<baton/torch.hpp> on a real GPU, with the LibTorch of the Python that runs the tests."""

import importlib.util
import signal
from pathlib import Path

import numpy as np
import pytest

from support.job import run
from support.paths import BUILD_DIR, SOURCE_DIR
from support.trial import checkpoints, read_run, read_state

pytestmark = pytest.mark.gpu


@pytest.fixture(scope="module")
def on_gpu(tmp_path_factory):
    torch = Path(importlib.util.find_spec("torch").origin).parent
    folder = tmp_path_factory.mktemp("libtorch")
    source = SOURCE_DIR / "tests/examples/libtorch_gpu"
    roots = [f"-Dbaton_ROOT={folder / 'baton'}", f"-DTorch_ROOT={torch}"]
    for arguments in (
        ["--install", BUILD_DIR, "--prefix", folder / "baton"],
        ["-S", source, "-B", folder, "-GNinja", *roots],
        ["--build", folder],
    ):
        outcome = run(["cmake", *arguments], timeout=600)
        assert outcome.code == 0, outcome.output
    return folder / "on_gpu"


def last_bits(folder):
    state = read_state(checkpoints(folder / "runs/on_gpu/main")[8])
    return {name: np.asarray(value).tobytes() for name, value in state.items()}


def test_a_killed_run_with_dropout_ends_with_the_same_bits(on_gpu, tmp_path_factory):
    unbroken, killed = map(tmp_path_factory.mktemp, ("unbroken", "killed"))
    assert run([on_gpu, 0], cwd=unbroken).code == 0
    assert run([on_gpu, 3], cwd=killed).code == -signal.SIGKILL
    assert run([on_gpu, 0], cwd=killed).code == 0
    attempts = read_run(killed / "runs/on_gpu/main")["attempts"]
    assert [attempt["start_iteration"] for attempt in attempts] == [0, 3]
    assert last_bits(killed) == last_bits(unbroken)


def test_a_save_and_a_restore_wait_for_work_on_a_side_stream(on_gpu, tmp_path):
    assert run([on_gpu, "streams"], cwd=tmp_path).code == 0
    saved = checkpoints(tmp_path / "runs/on_gpu/main").values()
    assert [read_state(checkpoint)["model/mark"] for checkpoint in saved] == [1, 2, 1]
