"""Signals and time limits end a run at one step, with a durable checkpoint and exit code 75."""

import itertools
import signal
import time
from pathlib import Path

import pytest

from support.job import Job, run
from support.trainee import ENDLESS, Trainee
from support.trial import checkpoints, journal_length, read_journal, read_run


def assert_stopped_at_a_checkpoint(trainee, outcome, ranks):
    """Returns the iteration."""
    assert outcome.code == 75
    last = read_journal(trainee.trial_dir)[-1]["iteration"]
    assert max(checkpoints(trainee.trial_dir)) == last
    assert outcome.stdout.count(f"result preempted latest {last}\n") == ranks
    assert outcome.stderr.count("stopped by") == 1
    assert read_run(trainee.trial_dir)["status"] == "preempted"
    return last


@pytest.mark.parametrize("name", ["SIGUSR1", "SIGTERM", "SIGINT"])
@pytest.mark.parametrize("rank", [0, 2, -1], ids=["rank 0", "rank 2", "all ranks"])
def test_a_signal_stops_the_run_at_the_next_step_and_it_resumes_exactly(tmp_path, name, rank):
    trainee = Trainee(tmp_path)
    outcome = run(trainee.command(at=7, rank=rank, do=name), ranks=3)

    # The report of step 7 spreads the news, and step 8 saves.
    assert assert_stopped_at_a_checkpoint(trainee, outcome, ranks=3) == 8
    trainee.assert_finishes_as_if_unbroken(ranks=3)


@pytest.mark.parametrize("ranks", [3, "2,1"])
def test_repeated_signals_during_saves_make_one_stop(tmp_path, ranks):
    trainee = Trainee(tmp_path)
    command = trainee.command(steps=ENDLESS, save_every=1, keep=2, elements=500_000)
    with Job(command, ranks=ranks) as job:
        job.wait_until(lambda: checkpoints(trainee.trial_dir))
        # mpirun passes SIGUSR1 on to every rank, and Slurm sends SIGTERM twice.
        for number in [signal.SIGTERM, signal.SIGTERM, signal.SIGINT]:
            job.signal_rank(2, number)
        job.signal(signal.SIGUSR1)
        outcome = job.wait()

    assert_stopped_at_a_checkpoint(trainee, outcome, ranks=3)
    assert len(read_run(trainee.trial_dir)["attempts"]) == 1


def test_a_signal_during_start_up_stops_the_run_after_its_first_step(tmp_path):
    trainee = Trainee(tmp_path)
    with Job(trainee.command(steps=ENDLESS, step_ms=5, save_every=0)) as owner:
        owner.wait_until(lambda: journal_length(trainee.trial_dir))
        # The second job is held in its start-up for as long as the first has the trial.
        with Job(trainee.command(steps=ENDLESS)) as waiting:
            waiting.wait_until(lambda: catches(waiting.pid, signal.SIGTERM))
            waiting.signal(signal.SIGTERM)
            owner.signal(signal.SIGKILL)
            outcome = waiting.wait()

    assert assert_stopped_at_a_checkpoint(trainee, outcome, ranks=1) == 1


def catches(pid, number):
    mask = Path(f"/proc/{pid}/status").read_text().partition("SigCgt:")[2].split()[0]
    return int(mask, 16) >> (number - 1) & 1


def test_a_program_that_never_saves_stops_after_the_stop_timeout(tmp_path):
    trainee = Trainee(tmp_path)
    options = {"never_save": 1, "step_ms": 5, "stop_timeout": 0.3}
    outcome = run(trainee.command(steps=ENDLESS, at=3, rank=1, do="SIGTERM", **options), ranks=2)

    assert outcome.code == 75
    assert outcome.stdout.count("result preempted latest 0") == 2
    assert "no checkpoint came within the stop_timeout" in outcome.stderr
    journal = read_journal(trainee.trial_dir)
    assert journal[-1]["time"] - journal[2]["time"] >= 0.25


def test_sigusr1_alone_lets_a_program_that_never_saves_finish(tmp_path):
    command = Trainee(tmp_path).command(never_save=1, stop_timeout=0, at=3, do="SIGUSR1")
    assert run(command, ranks=2).code == 0


def test_a_run_whose_train_returns_before_the_next_checkpoint_is_finished(tmp_path):
    assert run(Trainee(tmp_path).command(steps=7, at=7, do="SIGTERM"), ranks=2).code == 0


def test_a_swallowed_stop_stands(tmp_path):
    trainee = Trainee(tmp_path)
    outcome = run(trainee.command(swallow=1, at=7, rank=1, do="SIGUSR1"), ranks=2)

    assert assert_stopped_at_a_checkpoint(trainee, outcome, ranks=2) == 8
    trainee.assert_finishes_as_if_unbroken(ranks=2)


def test_a_program_that_swallows_the_stop_for_ever_is_ended(tmp_path):
    trainee = Trainee(tmp_path)
    outcome = run(trainee.command(steps=ENDLESS, swallow=1, stop_timeout=0, at=7, do="SIGUSR1"))

    assert outcome.code == 75
    assert outcome.stderr.count("did not leave train after the run had stopped") == 1
    assert max(checkpoints(trainee.trial_dir)) == 8


def test_a_terminated_program_that_makes_no_call_is_ended(tmp_path):
    trainee = Trainee(tmp_path)
    with Job(trainee.command(stop_timeout=0.1, at=7, do="sleep")) as job:
        job.wait_until(lambda: journal_length(trainee.trial_dir) == 6)
        job.signal(signal.SIGTERM)
        outcome = job.wait()

    assert outcome.code == 75
    assert "stopped without a checkpoint" in outcome.stderr


def test_a_time_limit_stops_the_run_with_a_checkpoint(tmp_path):
    trainee = Trainee(tmp_path)
    outcome = run(trainee.command(steps=ENDLESS, save_every=0, step_ms=20, time_limit=2), ranks=2)

    assert_stopped_at_a_checkpoint(trainee, outcome, ranks=2)
    assert "stopped by the time limit" in outcome.stderr


def test_each_attempt_makes_progress_under_a_limit_too_short_for_one_step(tmp_path):
    trainee = Trainee(tmp_path)
    for attempt in [1, 2, 3]:
        outcome = run(trainee.command(time_limit=0.001))
        assert assert_stopped_at_a_checkpoint(trainee, outcome, ranks=1) == attempt


def test_the_limit_is_learned_from_slurms_end_time_where_there_is_no_squeue(tmp_path):
    trainee = Trainee(tmp_path)
    slurm = {"SLURM_JOB_ID": 7, "SLURM_JOB_END_TIME": int(time.time()) + 2, "PATH": tmp_path}
    outcome = run(trainee.command(steps=ENDLESS, save_every=0, step_ms=20), env=slurm)

    assert_stopped_at_a_checkpoint(trainee, outcome, ranks=1)
    assert read_run(trainee.trial_dir)["attempts"][0]["job"] == "7"


def test_checkpoints_follow_the_save_interval(tmp_path):
    trainee = Trainee(tmp_path)
    assert run(trainee.command(steps=40, save_every=0, step_ms=20, interval=0.2), ranks=2).code == 0

    times = {line["iteration"]: line["time"] for line in read_journal(trainee.trial_dir)}
    saved = [times[iteration] for iteration in checkpoints(trainee.trial_dir)]
    assert len(saved) >= 2
    assert all(later - earlier >= 0.2 for earlier, later in itertools.pairwise(saved))
