"""Stored runs of each format version, which tests/data/README.md describes, restore rightly."""

import shutil

import pytest

from support.command import baton, status
from support.paths import SOURCE_DIR
from support.python import Python
from support.trial import checkpoints, read_journal, series

DATA = SOURCE_DIR / "tests/data"
PROGRAMS = SOURCE_DIR / "tests/python/old_runs"
TRIAL = "test/main"


@pytest.mark.parametrize("ranks", [2, 3])
def test_rank_files_restore_on_as_many_ranks_and_on_more(tmp_path, ranks):
    shutil.unpack_archive(DATA / "format-1-rank-files.tar.xz", tmp_path)
    assert len(list((tmp_path / TRIAL).glob("checkpoints/*/rank-*.h5"))) == 2
    assert Python(tmp_path).run(PROGRAMS / "arrays.py", tmp_path, ranks=ranks).code == 0
    assert series(tmp_path / TRIAL, "restored") == [False, True]


def test_a_pytorch_run_goes_on_as_an_unbroken_one_does(tmp_path):
    shutil.copytree(DATA / "format-1-pytorch", tmp_path / "old")
    python = Python(tmp_path, "frameworks")
    assert python.run(PROGRAMS / "pytorch.py", 8, "old", "unbroken").code == 0

    old, unbroken = (read_journal(tmp_path / name / TRIAL) for name in ("old", "unbroken"))
    assert [line["attempt"] for line in old] == [1] * 3 + [2] * 5
    for ours, theirs in zip(old, unbroken, strict=True):
        # Another processor may round otherwise than the one that trained the first steps.
        assert ours["metrics"] == pytest.approx(theirs["metrics"], abs=1e-5)


def test_format_2_goes_on_as_an_unbroken_run_does_but_for_its_skip(tmp_path):
    shutil.unpack_archive(DATA / "format-2.tar.xz", tmp_path)
    old, unbroken = tmp_path / "format-2" / TRIAL, tmp_path / "unbroken" / TRIAL
    assert baton("verify", old).code == 0
    assert list(old.glob("checkpoints/*/*-shared.h5"))
    assert status(old)["best_checkpoint"].endswith("checkpoint_000004")
    for storage, steps in ("format-2", 14), ("unbroken", 16):
        outcome = Python(tmp_path).run(PROGRAMS / "format_2.py", storage, steps, ranks=2)
        assert outcome.code == 0

    rows = series(unbroken, "rows")
    assert series(old, "rows") == rows[:4] + rows[6:]
    assert series(old, "totals") == series(unbroken, "totals")[:14]
    assert [line["step"] for line in read_journal(old)] == [*range(1, 15)]
    assert {2, 4, 14} <= set(checkpoints(old))
    assert 6 not in checkpoints(old)
