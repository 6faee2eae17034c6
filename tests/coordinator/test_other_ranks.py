"""State that was saved on one number of ranks loads on another."""

import re
import shutil
from pathlib import Path

import h5py
import numpy as np
import pytest

from support.job import run
from support.mounts import hiding
from support.paths import program
from support.trainee import Trainee
from support.trial import checkpoints, read_state

# Primes. The first fits into state.h5, and with the second each rank writes a file.
SMALL, LARGE = 1009, 300_007


@pytest.mark.parametrize("is_shared", [True, False], ids=["shared storage", "only rank 0's"])
@pytest.mark.parametrize("elements", [SMALL, LARGE])
def test_an_array_saved_on_4_ranks_loads_on_1_3_and_7(tmp_path, elements, is_shared):
    storage = tmp_path / "runs"
    storage.mkdir()
    wrapper = [] if is_shared else hiding(storage, ranks="[1-9]")
    options = {"elements": elements, "per_rank": 0}
    first = Trainee(storage, "4")
    assert run([*wrapper, *first.command(steps=5, **options)], ranks=4).code == 0
    files = [path.name for path in checkpoints(first.trial_dir)[5].glob("rank-*")]
    assert len(files) == (4 if elements == LARGE else 0)

    unbroken = Trainee(tmp_path, "unbroken")
    assert run(unbroken.command(steps=10, **options)).code == 0
    expected = read_state(checkpoints(unbroken.trial_dir)[10])
    assert expected["moments"].shape == (elements,)

    for ranks in [1, 3, 7]:
        resumed = Trainee(storage, str(ranks))
        shutil.copytree(first.trial_dir, resumed.trial_dir)
        assert run([*wrapper, *resumed.command(steps=10, **options)], ranks=ranks).code == 0
        # Every element of the later state depends on the one that was loaded.
        np.testing.assert_equal(read_state(checkpoints(resumed.trial_dir)[10]), expected)


def test_per_rank_state_is_refused_on_another_number_of_ranks(tmp_path):
    trainee = Trainee(tmp_path)
    assert run(trainee.command(steps=5), ranks=3).code == 0
    outcome = run(trainee.command(steps=10), ranks=2)

    assert outcome.code == 2
    assert outcome.stderr.count('"drawn" is per-rank state of 3 ranks, and this job has 2') == 1
    assert list(checkpoints(trainee.trial_dir)) == [5]


def test_new_ranks_keep_their_random_engines_with_one_warning(tmp_path):
    trainee = Trainee(tmp_path)
    assert run(trainee.command(steps=5, per_rank="engine"), ranks=2).code == 0
    outcome = run(trainee.command(steps=10, per_rank="engine"), ranks=5)

    assert outcome.code == 0
    (warning,) = re.findall(r"\[baton warning\].*", outcome.stderr)
    assert 'ranks from 2 on keep their own "noise"' in warning


def test_an_array_past_2_to_the_31_elements_is_saved_and_loaded(tmp_path):
    available_kib = int(re.search(r"MemAvailable:\s+(\d+)", Path("/proc/meminfo").read_text())[1])
    if available_kib < 6 << 20 or shutil.disk_usage(tmp_path).free < 3 << 30:
        pytest.skip("it needs 6 GiB of memory and 3 GiB of disk")
    command = [program("huge_array"), tmp_path / "runs"]
    try:
        assert run(command, ranks=2, timeout=400).code == 0
        resumed = run(command, ranks=3, timeout=400)
        assert (resumed.code, "resuming" in resumed.stderr) == (0, True)

        total = 2**31 + 11
        with h5py.File(checkpoints(tmp_path / "runs/huge_array/main")[1] / "state.h5") as file:
            array = file["state/huge"]
            assert array.shape == (total,)
            assert list(array[-16:]) == [1 + index % 251 for index in range(total - 16, total)]
    finally:
        shutil.rmtree(tmp_path / "runs", ignore_errors=True)
