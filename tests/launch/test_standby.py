"""`baton run --standby`."""

import os
import signal
import time

import pytest

from support.recovery import Protected, ranks_of
from support.supervised import processes_naming, remarks
from support.trainee import ENDLESS
from support.trial import checkpoints, journal_length, read_run


@pytest.fixture
def trainee(tmp_path):
    return Protected(tmp_path)


def wait_for_standby(job, trainee, known=()):
    def waiting():
        ranks = ranks_of(trainee.storage, standby=True).items()
        new = {rank: pid for rank, pids in ranks for pid in pids if pid not in known}
        return len(new) == 2 and new

    return job.wait_until(waiting)


def test_the_standby_takes_over_and_gets_one_of_its_own(trainee):
    with trainee.job("--standby", steps=ENDLESS, save_every=0) as job:
        first = wait_for_standby(job, trainee)
        assert len(trainee.starts()) == 1
        os.kill(ranks_of(trainee.storage, standby=False)[0][0], signal.SIGKILL)
        second = wait_for_standby(job, trainee, first.values())
        assert len(trainee.starts()) == 2
        os.kill(first[1], signal.SIGKILL)
        job.wait_until(lambda: len(trainee.starts()) == 3)
        wait_for_standby(job, trainee, [*first.values(), *second.values()])
        assert set(second.values()) < set(processes_naming(trainee.storage))
        job.signal(signal.SIGTERM)
        outcome = job.wait()
    assert outcome.code == 75
    assert outcome.stdout.count("result preempted") == 2
    assert not processes_naming(trainee.storage)
    steps = journal_length(trainee.trial_dir)
    trainee.assert_unbroken(steps=steps, save_every=steps)


def test_a_job_that_ends_leaves_no_standby_and_none_of_its_output(trainee):
    with trainee.job("--standby", steps=150, save_every=150) as job:
        wait_for_standby(job, trainee)
        outcome = job.wait()
    assert (outcome.code, outcome.stderr) == (0, "")
    assert outcome.stdout.splitlines() == ["result finished latest 150"] * 2
    assert not processes_naming(trainee.storage)


def test_its_time_limit_starts_when_it_is_released(trainee):
    with trainee.job("--standby", steps=ENDLESS, save_every=0, time_limit=5) as job:
        wait_for_standby(job, trainee)
        started = read_run(trainee.trial_dir)["attempts"][0]["started"]
        job.wait_until(lambda: time.time() - started > 3)
        os.kill(ranks_of(trainee.storage, standby=False)[1][0], signal.SIGKILL)
        assert job.wait().code == 75
    last = read_run(trainee.trial_dir)["attempts"][-1]
    assert last["number"] == 2
    assert last["ended"] - last["started"] > 3.7
    assert checkpoints(trainee.trial_dir)


def test_the_job_outlives_its_standby(trainee):
    with trainee.job("--standby", steps=ENDLESS, save_every=0) as job:
        os.kill(wait_for_standby(job, trainee)[1], signal.SIGKILL)
        job.wait_until(lambda: "the standby has ended" in job.output)
        assert len(trainee.starts()) == 1
        os.kill(ranks_of(trainee.storage, standby=False)[1][0], signal.SIGKILL)
        job.wait_until(lambda: len(trainee.starts()) == 2)
        job.signal(signal.SIGTERM)
        outcome = job.wait()
    assert outcome.code == 75
    assert remarks(outcome)[1] == "baton: the job was killed by SIGKILL. Restart 1."
