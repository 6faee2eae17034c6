"""One job at a time writes a trial, and the next takes over from a dead one unaided."""

import signal

import pytest

from support.command import contents
from support.job import Job, run
from support.trainee import ENDLESS, Trainee
from support.trial import checkpoints, read_journal, read_run

# The owner's trackers go on writing their own files, whatever becomes of the trial.
NO_TRACKERS = {"BATON_TRACKERS": "none"}


@pytest.mark.parametrize(("ranks", "host"), [(2, ""), ("1,1", "node0")], ids=["here", "elsewhere"])
def test_a_second_job_names_the_owner_and_changes_nothing(tmp_path, ranks, host):
    trainee = Trainee(tmp_path)
    with Job(trainee.command(at=8, rank=-1, do="sleep"), ranks=ranks, env=NO_TRACKERS) as owner:
        trainee.wait_for_step_7(owner)
        before = contents(trainee.trial_dir)
        second = run(trainee.command(), ranks=2)

        assert second.code == 2
        assert second.stderr.count(f"is in use by process {owner.rank_pid(0)} on {host}") == 1
        assert contents(trainee.trial_dir) == before
        assert owner.is_running()


@pytest.mark.parametrize("ranks", [2, "1,1"], ids=["here", "elsewhere"])
def test_a_restart_takes_over_from_a_killed_owner(tmp_path, ranks):
    trainee = Trainee(tmp_path)
    with Job(trainee.command(at=8, rank=-1, do="sleep"), ranks=ranks) as owner:
        trainee.wait_for_step_7(owner)
        owner.signal_rank(0, signal.SIGKILL)
        trainee.assert_finishes_as_if_unbroken(ranks=2)

    attempts = read_run(trainee.trial_dir)["attempts"]
    assert [attempt["status"] for attempt in attempts] == ["failed", "finished"]
    assert not list(trainee.trial_dir.glob(".owner-*"))


def test_a_restart_takes_over_while_the_ranks_of_a_killed_mpirun_linger(tmp_path):
    trainee = Trainee(tmp_path)
    with Job(trainee.command(steps=ENDLESS, step_ms=200, save_every=1), ranks=2) as owner:
        owner.wait_until(lambda: checkpoints(trainee.trial_dir))
        owner.signal(signal.SIGKILL)
        trainee.assert_finishes_as_if_unbroken(ranks=2, steps=200)


def test_a_frozen_owner_that_wakes_after_a_takeover_only_logs_that(tmp_path):
    trainee = Trainee(tmp_path)
    with Job(
        trainee.command(at=10, rank=0, do="SIGSTOP", step_ms=20), ranks="1,1", env=NO_TRACKERS
    ) as frozen:
        frozen.wait_until(lambda: frozen.is_stopped(0))
        trainee.assert_finishes_as_if_unbroken(ranks=2)
        before = contents(trainee.trial_dir)
        frozen.signal_rank(0, signal.SIGCONT)
        outcome = frozen.wait()

    assert outcome.code == 1
    changed = dict(contents(trainee.trial_dir).items() ^ before.items())
    assert {path.name for path in changed} == {"rank-00000.log", "attempt-1-last-words.txt"}
    assert outcome.stderr.count("no longer holds the trial") == 1


def test_jobs_that_start_together_take_turns(tmp_path):
    trainee = Trainee(tmp_path)
    command = trainee.command(step_ms=10)
    with Job(command) as first, Job(command) as second, Job(command) as third:
        assert [job.wait().code for job in (first, second, third)] == [0, 0, 0]

    # The later ones found it finished.
    assert [line["iteration"] for line in read_journal(trainee.trial_dir)] == list(range(1, 21))
    assert len(read_run(trainee.trial_dir)["attempts"]) == 1
