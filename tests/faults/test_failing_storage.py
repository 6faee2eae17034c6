"""Real system calls that fail, under real mpirun."""

import contextlib
import errno
import fcntl
import os
import shutil
import subprocess
import sys
from pathlib import Path

import h5py
import pytest

from support.command import baton
from support.faults import fault, saving
from support.job import Job, run
from support.trainee import ENDLESS, Trainee
from support.trial import checkpoints, read_run

WRITE_FAULTS = [("write", errno.ENOSPC), ("sync", errno.EIO), ("close", errno.EDQUOT)]


@pytest.mark.parametrize(
    ("call", "error", "rank"),
    [*[(*each, rank) for each in WRITE_FAULTS for rank in (0, 2)], ("rename", errno.EIO, 0)],
)
def test_an_error_on_one_rank_fails_all_with_one_message_and_prunes_nothing(
    trainee, unbroken, call, error, rank
):
    failed = trainee.run(fault(call, saving(10), error, rank), keep=1)

    assert failed.code == 1
    assert failed.stdout.count("result failed latest 5") == 3
    [message] = [line for line in failed.stderr.splitlines() if "could not save" in line]
    assert f"rank {rank} on " in message
    assert f"checkpoint_000010: cannot {call} " in message
    assert os.strerror(error) in message
    assert message.endswith(read_run(trainee.trial_dir)["error"])
    assert trainee.names() == ["checkpoint_000005"]

    assert "from checkpoint_000005" in trainee.run(keep=1).stderr
    assert trainee.end_state() == unbroken(20).end_state()


@pytest.mark.parametrize(
    ("call", "path", "rank"),
    [("write", "", 1), ("sync", "/state.h5", 0), ("rename", "[0-9]", 0)],
    ids=["a rank's file", "state.h5", "the commit"],
)
def test_a_failed_save_may_be_caught_and_a_later_one_works(trainee, unbroken, call, path, rank):
    broken = fault(call, saving(10) + path, errno.ENOSPC, rank)
    outcome = trainee.run(broken, catch_saves=1, step_ms=5)

    assert outcome.code == 0
    assert outcome.stdout.count("caught: ") == 1
    assert outcome.stdout.count("result finished latest 20") == 3
    assert 10 not in checkpoints(trainee.trial_dir)
    assert all(name.startswith("checkpoint_") for name in trainee.names())
    assert trainee.end_state() == unbroken(20).end_state()


@pytest.mark.parametrize("options", [{"steps": 10}, {"steps": 14, "step_ms": 50}])
def test_a_run_whose_last_save_failed_has_failed_even_if_it_catches(trainee, options):
    outcome = trainee.run(fault("sync", saving(10), errno.EIO, 1), catch_saves=1, **options)

    assert outcome.code == 1
    assert outcome.stdout.count("result failed latest 5") == 3
    assert "could not save checkpoint_000010" in read_run(trainee.trial_dir)["error"]


def test_only_rank_0_renames_anything_in_a_save(trainee, unbroken):
    outcome = trainee.run(fault("rename", saving(10), errno.EIO, 1))

    assert outcome.code == 0
    assert "fault: rename" not in outcome.stderr
    assert trainee.names() == unbroken(20).names()


def test_a_stop_whose_save_fails_is_a_failure(trainee):
    broken = fault("write", saving(10), errno.ENOSPC, 2)
    outcome = trainee.run(broken, at=10, rank=1, do="SIGUSR1")

    assert outcome.code == 1
    assert outcome.stdout.count("result failed latest 5") == 3


@pytest.mark.parametrize(
    ("call", "path", "rank"),
    [("write", "", 1), ("sync", "/state.h5", 0), ("rename", "[0-9]", 0)],
    ids=["a rank's file", "state.h5", "the commit"],
)
def test_a_kill_during_a_save_leaves_its_iteration_free(trainee, unbroken, call, path, rank):
    assert trainee.run(fault(call, saving(10) + path, 0, rank)).code == 137
    assert trainee.names() == [".saving_000010_1", "checkpoint_000005"]

    assert trainee.run().code == 0
    assert trainee.names() == unbroken(20).names()
    assert trainee.end_state() == unbroken(20).end_state()


@pytest.mark.parametrize("call", ["direct_fcntl", "direct_write"])
def test_training_goes_on_where_direct_io_is_refused(trainee, unbroken, tmp_path, call):
    with (tmp_path / "probe").open("w") as probe:
        try:
            fcntl.fcntl(probe, fcntl.F_SETFL, os.O_DIRECT)
        except OSError:
            pytest.skip("the temporary folder has no direct I/O to refuse")

    outcome = trainee.run(fault(call, "*", errno.EINVAL))

    assert outcome.code == 0
    assert f"fault: {call}" in outcome.stderr
    assert trainee.end_state() == unbroken(20).end_state()


@pytest.mark.parametrize("error", [errno.ENOLCK, errno.ENOSYS])
def test_training_and_resuming_go_on_where_locks_are_refused(trainee, unbroken, tmp_path, error):
    no_locks = fault("lock", f"{tmp_path}/*", error)
    lock = f"import fcntl; fcntl.flock(open('{tmp_path}/probe', 'w'), fcntl.LOCK_EX)"
    assert os.strerror(error) in run([*no_locks, sys.executable, "-c", lock]).stderr

    assert trainee.run(no_locks, steps=10).code == 0
    assert trainee.run(no_locks).code == 0
    assert trainee.end_state() == unbroken(20).end_state()


def test_a_reader_that_holds_a_checkpoint_open_stops_neither_a_resume_nor_a_pruning(
    trainee, unbroken
):
    shutil.copytree(unbroken(10).storage, trainee.storage)
    path = trainee.checkpoint(10) / "state.h5"
    with h5py.File(unbroken(10).checkpoint(10) / "state.h5") as file:
        weights = file["state/model/weights"][:]

    with h5py.File(path, "r", locking=True) as reader:
        assert trainee.run(keep=1).code == 0
        assert trainee.names() == ["checkpoint_000020"]
        assert (reader["state/model/weights"][:] == weights).all()
    assert trainee.end_state() == unbroken(20).end_state()


@pytest.fixture
def small_disk(tmp_path):
    """A tmpfs, in a mount namespace that ends with the test."""
    storage = tmp_path / "disk"
    storage.mkdir()
    as_root = os.geteuid() == 0
    script = 'mount -t tmpfs -o size=12m tmpfs "$0" && echo mounted && read -r _'
    unshare = ["unshare", "--mount", *([] if as_root else ["--map-root-user"])]
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "stderr": subprocess.STDOUT}
    with subprocess.Popen([*unshare, "sh", "-c", script, storage], text=True, **pipes) as holder:
        if (answer := holder.stdout.readline().strip()) != "mounted":
            pytest.skip(f"cannot mount a tmpfs in a private namespace: {answer}")
        # Through this path, any process of the same user reaches the other namespace's mounts.
        yield Path(f"/proc/{holder.pid}/root") / storage.relative_to("/")


def test_a_really_full_disk_fails_the_run_until_a_lower_keep_makes_room(
    trainee, unbroken, small_disk
):
    trainee = type(trainee)(small_disk)
    assert trainee.run(at=11, do="throw").code == 1
    (small_disk / "ballast").write_bytes(bytes(shutil.disk_usage(small_disk).free - 2**20))

    for _ in range(2):
        full = trainee.run()
        assert full.code == 1
        assert full.stdout.count("result failed latest 10") == 3
        assert full.stderr.count("could not save checkpoint_000015") == 1
        assert "No space left on device" in full.stderr
        assert trainee.names() == ["checkpoint_000005", "checkpoint_000010"]

    with pytest.raises(OSError, match="No space"), (small_disk / "rest").open("wb", 0) as rest:
        rest.writelines([bytes(4096)] * 1024)
    brimful = trainee.run()
    assert brimful.code == 1
    assert brimful.stderr.count("No space left on device") == 1

    (small_disk / "rest").unlink()
    assert "from checkpoint_000010" in trainee.run(keep=1).stderr
    assert trainee.end_state() == unbroken(20).end_state()


def test_status_names_a_disk_that_had_no_room_for_the_reason(small_disk):
    trainee = Trainee(small_disk)
    with Job(trainee.command(steps=ENDLESS, step_ms=10)) as job:
        job.wait_until(lambda: checkpoints(trainee.trial_dir))
        with (small_disk / "ballast").open("wb", 0) as ballast:
            while job.is_running():  # It also takes what the failed save gives back.
                with contextlib.suppress(OSError):
                    ballast.write(bytes(4096))
        assert job.wait().code == 1
    shown = baton("status", trainee.trial_dir).stdout
    assert "the disk is full" in shown or "No space left" in shown


def test_reported_files_outlast_a_failed_commit(trainee, tmp_path):
    broken = fault("rename", "*/.saving_000001_1", errno.EIO, 0)
    outcome = trainee.run(broken, steps=1, files=tmp_path / "out")

    assert outcome.code == 1
    refuge = trainee.trial_dir / "unsaved_files"
    assert f"The files that were reported are in {refuge}." in outcome.stderr
    assert (refuge / "common").read_text() == "alike"
    assert trainee.names() == []
