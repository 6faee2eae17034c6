"""A rank that fails, strays or goes silent ends the job, with one message that names it."""

import re
import signal
import time

import pytest

from support.job import Job, run
from support.paths import program
from support.trainee import Trainee
from support.trial import checkpoints, read_run


def the_error(outcome):
    """The one error that the job printed."""
    assert outcome.code == 1
    (error,) = re.findall(r"\[baton error\] \[rank \d+\] (.*)", outcome.stderr)
    return error


def last_words(trial_dir):
    return (trial_dir / "logs/attempt-1-last-words.txt").read_text()


@pytest.mark.parametrize("rank", [0, 2])
@pytest.mark.parametrize(
    ("fault", "words"),
    [
        ("throw", "(iteration 8): the loss exploded"),
        ("return", "returned from train"),
        ("barrier", "called barrier"),
        ("skip", "called all_reduce (sum of 1 uint64)"),
    ],
)
def test_a_rank_that_strays_is_named_and_the_run_resumes_exactly(tmp_path, rank, fault, words):
    trainee = Trainee(tmp_path)
    outcome = run(trainee.command(at=8, rank=rank, do=fault), ranks=3)

    error = the_error(outcome)
    assert re.search(rf"rank {rank} on \S+ {re.escape(words)}", error)
    assert outcome.stdout.count("result failed latest 5") == 3
    assert read_run(trainee.trial_dir)["error"] == error
    assert list(checkpoints(trainee.trial_dir)) == [5]
    trainee.assert_finishes_as_if_unbroken(ranks=3)


def test_an_exception_on_every_rank_is_printed_once(tmp_path):
    outcome = run(Trainee(tmp_path).command(at=8, rank=-1, do="throw"), ranks=4)
    assert the_error(outcome).endswith("the loss exploded")


@pytest.mark.parametrize("fault", ["sleep", "SIGSTOP"])
@pytest.mark.parametrize(
    ("ranks", "rank", "host"),
    # Rank 5 of 6 is no neighbour of rank 0: it reports through rank 4.
    [(3, 0, r"\S+"), (6, 5, r"\S+"), ("2,1", 2, "node1")],
)
def test_a_silent_rank_ends_the_job_after_the_hang_timeout(tmp_path, fault, ranks, rank, host):
    trainee = Trainee(tmp_path)
    outcome = run(trainee.command(at=8, rank=rank, do=fault, hang_timeout=2), ranks=ranks)

    error = the_error(outcome)
    assert re.match(rf"rank {rank} on {host} did not reach report \(iteration 8\)", error)
    assert error in last_words(trainee.trial_dir)


def test_the_next_attempt_records_why_an_aborted_one_ended(tmp_path):
    trainee = Trainee(tmp_path)
    error = the_error(run(trainee.command(at=8, rank=0, do="sleep", hang_timeout=2), ranks=2))

    trainee.assert_finishes_as_if_unbroken(ranks=2)
    first = read_run(trainee.trial_dir)["attempts"][0]
    assert (first["status"], first["reason"], first["end_iteration"]) == ("failed", error, 7)


def stuck(tmp_path, scene):
    return [program("stuck"), tmp_path, scene], tmp_path / "stuck/main"


@pytest.mark.parametrize(
    ("scene", "rank"),
    [
        ("throw_while_others_compute", 1),
        ("rank_0_throws_while_others_compute", 0),
        ("throw_while_others_are_in_mpi", 1),
        ("throw_while_one_computes", 1),
        ("swallow_a_failure_and_sleep", 1),
    ],
)
def test_an_exception_ends_the_job_whatever_the_other_ranks_do(tmp_path, scene, rank):
    command, trial_dir = stuck(tmp_path, scene)
    outcome = run(command, ranks=3)  # The others would take an hour.

    error = the_error(outcome)
    assert re.fullmatch(rf"rank {rank} on \S+ \(iteration 2\): out of memory", error)
    assert error in last_words(trial_dir)


def test_the_step_timeout_catches_a_job_stuck_in_its_own_mpi_call(tmp_path):
    command, trial_dir = stuck(tmp_path, "deadlock_in_mpi")
    error = the_error(run(command, ranks=3))

    assert "no collective call within the step_timeout of 1 s after report" in error
    assert error in last_words(trial_dir)


def test_a_rank_that_is_frozen_inside_a_large_all_reduce_is_named(tmp_path):
    command, _ = stuck(tmp_path, "freeze_inside_all_reduce")
    error = the_error(run(command, ranks=3))
    assert re.match(r"rank 1 on \S+ did not finish all_reduce \(iteration 2\)", error)


@pytest.mark.parametrize("slow_rank", [0, 5])
def test_a_slow_disk_and_a_long_restore_are_no_hang(tmp_path, slow_rank):
    command, trial_dir = stuck(tmp_path, f"slow_storage_on_rank_{slow_rank}")
    outcome = run(command, ranks=6, timeout=120)

    assert outcome.code == 0
    assert list(checkpoints(trial_dir)) == [2]


def test_a_job_that_is_suspended_as_a_whole_is_no_hang(tmp_path):
    trainee = Trainee(tmp_path)
    with Job(trainee.command(at=8, rank=1, do="SIGSTOP", hang_timeout=2), ranks=2) as job:
        job.wait_until(lambda: job.is_stopped(1))
        job.signal_rank(0, signal.SIGSTOP)
        time.sleep(3)  # The condition is that more than the hang_timeout passes.
        job.signal_rank(0, signal.SIGCONT)
        job.signal_rank(1, signal.SIGCONT)
        assert job.wait().code == 0


def test_a_rank_that_calls_exit_ends_the_job(tmp_path):
    command, trial_dir = stuck(tmp_path, "exit")
    error = the_error(run(command, ranks=2))
    assert re.fullmatch(r"rank 1 on \S+ called exit\(0\) inside fit \(iteration 2\)", error)
    assert error in last_words(trial_dir)


def test_a_rank_that_fails_between_two_fits_ends_the_job(tmp_path):
    assert run(stuck(tmp_path, "leave_between_fits")[0], ranks=2).code == 3


def test_a_forked_child_may_call_exit(tmp_path):
    assert run(stuck(tmp_path, "fork")[0], ranks=2).code == 0


@pytest.mark.parametrize("scene", ["terminate_while_one_computes", "terminate_in_a_callback"])
def test_sigterm_ends_a_stuck_job_after_the_stop_timeout(tmp_path, scene):
    command, trial_dir = stuck(tmp_path, scene)
    assert run(command, ranks=2).code == 75
    assert last_words(trial_dir).startswith("preempted: stopped without a checkpoint")
