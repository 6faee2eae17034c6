"""baton stop and baton rewind, the two that act on a trial."""

import signal

import pytest

from support.command import baton, contents, error_line, rows, status
from support.job import Job, run
from support.paths import program
from support.trainee import ENDLESS, Trainee
from support.trial import checkpoints, journal_length, read_journal, read_run


@pytest.mark.parametrize("ranks", [2, "1,1"], ids=["here", "elsewhere"])
def test_stop_saves_and_the_next_run_goes_on(tmp_path, ranks):
    trainee = Trainee(tmp_path)
    with Job(trainee.command(steps=ENDLESS, save_every=0, step_ms=20), ranks=ranks) as job:
        job.wait_until(lambda: journal_length(trainee.trial_dir))
        assert status(trainee.trial_dir)["status"] == "running"
        stopped = baton("stop", "--wait", trainee.trial_dir)
        report = status(trainee.trial_dir)
        assert job.wait().code == 75

    (saved,) = checkpoints(trainee.trial_dir)
    assert stopped.code == 0
    assert f"stopped at step {saved}," in stopped.stdout
    assert report["status"] == "preempted"
    assert report["attempts"][0]["reason"] == "stopped by baton stop"
    assert not list(trainee.trial_dir.glob(".*"))
    trainee.assert_finishes_as_if_unbroken(ranks=2, steps=saved // 5 * 5 + 10)


def test_a_request_to_a_job_that_dies_does_not_stop_the_next(tmp_path):
    trainee = Trainee(tmp_path)
    with Job(trainee.command(at=8, do="sleep")) as job:
        trainee.wait_for_step_7(job)
        assert baton("stop", trainee.trial_dir).code == 0
        late = baton("stop", "--timeout", "0.2s", trainee.trial_dir)
        assert late.code == 1
        assert "is still running after 0.20s" in late.stderr

        with Job([program("baton"), "stop", "--wait", trainee.trial_dir]) as waiter:
            waiter.wait_until(lambda: "Asked" in waiter.output)
            job.signal(signal.SIGKILL)
            outcome = waiter.wait()
    assert outcome.code == 1
    assert "died with no word" in outcome.stderr
    assert run(trainee.command(step_ms=60)).code == 0


def test_stop_says_when_nothing_runs(tmp_path):
    trainee = Trainee(tmp_path)
    assert run(trainee.command()).code == 0
    before = contents(tmp_path)
    assert "is not running" in error_line(baton("stop", trainee.trial_dir), code=1)
    assert "soon" in error_line(baton("stop", "--timeout", "soon", trainee.trial_dir))
    assert contents(tmp_path) == before


@pytest.mark.parametrize("name", ["10", "000010", "checkpoint_000010"])
def test_a_rewound_trial_loses_nothing_and_goes_on_as_if_unbroken(tmp_path, name):
    trainee = Trainee(tmp_path)
    trial = trainee.trial_dir
    assert run(trainee.command(), ranks=2).code == 0
    journal = (trial / "metrics.jsonl").read_bytes()
    newest = (checkpoints(trial)[20] / "state.h5").read_bytes()

    assert baton("rewind", trial, name).code == 0
    assert list(checkpoints(trial)) == [5, 10]
    assert (trial / "checkpoints/rewound_checkpoint_000020/state.h5").read_bytes() == newest
    moved = (trial / "logs/metrics-attempt-1-from-11.jsonl").read_bytes()
    assert (trial / "metrics.jsonl").read_bytes() + moved == journal
    assert (status(trial)["status"], status(trial)["iteration"]) == ("preempted", 10)
    assert rows(baton("checkpoints", trial))[-1][-1] == "set aside by baton rewind"

    trainee.assert_finishes_as_if_unbroken(ranks=2)
    assert [line["attempt"] for line in read_journal(trial)] == [1] * 10 + [2] * 10
    assert baton("rewind", trial, name).code == 0
    assert len(list(trial.glob("checkpoints/rewound_*"))) == 4


def test_rewinding_a_killed_trial_keeps_how_far_it_had_come(tmp_path):
    trainee = Trainee(tmp_path)
    run(trainee.command(at=18, do="durable_then_SIGKILL"))
    assert baton("rewind", trainee.trial_dir, 5).code == 0
    trainee.assert_finishes_as_if_unbroken(ranks=1)
    attempts = read_run(trainee.trial_dir)["attempts"]
    assert [(each["start_iteration"], each["end_iteration"]) for each in attempts] == [
        (0, 17),
        (5, 20),
    ]


def test_a_rewind_that_fails_half_way_leaves_a_trial_that_goes_on(tmp_path):
    trainee = Trainee(tmp_path)
    assert run(trainee.command()).code == 0
    obstacle = trainee.trial_dir / "logs/metrics-attempt-1-from-11.jsonl"
    (obstacle / "in the way").mkdir(parents=True)
    assert obstacle.name in error_line(baton("rewind", trainee.trial_dir, 10), code=1)
    assert (max(checkpoints(trainee.trial_dir)), journal_length(trainee.trial_dir)) == (10, 20)
    obstacle.rename(tmp_path / "cleared")
    trainee.assert_finishes_as_if_unbroken(ranks=1)


def test_a_rewind_that_is_refused_or_needless_changes_nothing(tmp_path):
    trainee = Trainee(tmp_path)
    trial = trainee.trial_dir
    assert run(trainee.command()).code == 0
    file = checkpoints(trial)[10] / "state.h5"
    file.write_bytes(file.read_bytes()[:-1] + b"!")
    before = contents(tmp_path)

    for name, why in {
        "10": f"{file} is damaged",
        "12": "The nearest is at 10 or 15.",
        "99": "The nearest is at 20.",
        "5x": "is not a step or an iteration",
        "9" * 30: "is not a step or an iteration",
    }.items():
        assert why in error_line(baton("rewind", trial, name))
    assert "already" in baton("rewind", trial, 20).stdout
    assert contents(tmp_path) == before


@pytest.mark.parametrize("ranks", [None, "1,1"], ids=["here", "elsewhere"])
def test_a_live_trial_is_not_rewound(tmp_path, ranks):
    trainee = Trainee(tmp_path)
    with Job(trainee.command(at=8, rank=-1, do="sleep"), ranks=ranks) as job:
        trainee.wait_for_step_7(job)
        before = contents(tmp_path)
        line = error_line(baton("rewind", trainee.trial_dir, 5))
        assert f"in use by process {job.rank_pid(0)}" in line
        assert contents(tmp_path) == before
