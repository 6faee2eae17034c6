"""baton.follow and add_metrics, beside a job that saves one checkpoint each time it is told to."""

import json
import signal

import pytest

from support.command import baton, contents, status
from support.following import FOLLOWER, SAVER, Stepped
from support.python import Python
from support.trial import checkpoints, read_run


@pytest.fixture
def python(tmp_path):
    return Python(tmp_path)


def test_each_checkpoint_comes_once_and_the_scores_decide_which_stay(python):
    with Stepped(python, SAVER, metric="val/loss") as job, Stepped(python, FOLLOWER) as follower:
        job.advance(1)
        follower.wait_for("has 1")
        job.advance(7)
        follower.advance(5)
        follower.wait_for("has 6")
        job.advance(1)
        job.wait_until(lambda: list(checkpoints(job.trial)) == [3, 4, 6, 7, 8, 9])
        assert job.finish().code == 0
        ended = follower.finish()
    assert json.loads(ended.stdout.splitlines()[-1]) == {"seen": [*range(1, 10)], "skipped": []}
    assert list(checkpoints(job.trial)) == [3, 4, 9]
    assert status(job.trial)["best_checkpoint"].endswith("checkpoint_000003")
    assert "checkpoint_000003" in baton("checkpoints", job.trial).stdout.splitlines()[-1]
    assert baton("verify", job.trial).code == 0
    (events,) = (job.trial / "tensorboard/scores").iterdir()
    assert events.read_bytes().count(b"val/loss") == 9


def test_the_backlog_is_bounded_and_what_falls_out_of_it_is_named(python):
    with Stepped(python, SAVER) as job, Stepped(python, FOLLOWER, backlog=3) as follower:
        job.advance(1)
        follower.wait_for("has 1")
        job.advance(8)
        job.wait_until(lambda: list(checkpoints(job.trial)) == [1, 7, 8, 9])
        assert job.finish().stderr.count("is behind by more than its backlog") == 1
        ended = follower.finish()
    assert json.loads(ended.stdout.splitlines()[-1])["skipped"] == [2, 3, 4, 5, 6]
    assert "skipped checkpoint_000002, checkpoint_000003" in ended.stderr


def test_a_dead_follower_holds_nothing_and_the_next_goes_on_where_it_was(python):
    with Stepped(python, SAVER) as job:
        with Stepped(python, FOLLOWER) as follower:
            job.advance(1)
            follower.wait_for("has 1")
            job.advance(3)
            follower.advance(1)
            follower.wait_for("has 2")
            follower.signal(signal.SIGKILL)
            follower.wait()
        job.advance(1)
        job.wait_until(lambda: list(checkpoints(job.trial)) == [4, 5])
        with Stepped(python, FOLLOWER) as follower:
            follower.wait_for("has 4")
            job.finish()
            ended = follower.finish()
    assert json.loads(ended.stdout.splitlines()[-1]) == {"seen": [4, 5], "skipped": [2, 3]}


def test_a_follower_outlasts_a_restart_and_takes_what_a_rewind_makes_anew(python):
    with Stepped(python, FOLLOWER) as follower:
        with Stepped(python, SAVER) as job:
            job.advance(2)
            follower.advance(2)
            follower.wait_for("scored 2")
            job.signal(signal.SIGKILL)
            job.wait()
        assert baton("rewind", job.trial, 1).code == 0
        with Stepped(python, SAVER) as job:
            job.advance(2)
            job.finish()
        ended = follower.finish()
    assert json.loads(ended.stdout.splitlines()[-1])["seen"] == [1, 2, 2, 3]
    assert len(read_run(job.trial)["attempts"]) == 2


def test_it_ends_after_its_timeout_if_no_job_comes_back(python):
    with Stepped(python, SAVER) as job:
        job.advance(1)
        job.signal(signal.SIGKILL)
        job.wait()
    with Stepped(python, FOLLOWER, timeout=1) as follower:
        ended = follower.finish()
    assert json.loads(ended.stdout.splitlines()[-1])["seen"] == [1]
    assert "no job came to" in ended.stderr


def test_it_waits_for_a_job_that_stopped_long_ago(python):
    with Stepped(python, SAVER) as job:
        job.advance(2)
        job.finish()
    assert baton("rewind", job.trial, 1).code == 0
    record = read_run(job.trial)
    record["attempts"][-1]["ended"] -= 3600
    (job.trial / "run.json").write_text(json.dumps(record))
    with Stepped(python, FOLLOWER) as follower:
        follower.advance(1)
        follower.wait_for("scored 1")
        with Stepped(python, SAVER) as job:
            job.advance(1)
            job.finish()
        assert json.loads(follower.finish().stdout.splitlines()[-1])["seen"] == [1, 2]


def test_scores_hide_secrets_and_a_reader_prunes_none_that_lack_one(python):
    with Stepped(python, SAVER, metric="val/loss") as job:
        job.advance(6)
        job.finish()
    script = """
        import baton, pytest

        for checkpoint in baton.follow("runs/saver/main", backlog=1):
            with pytest.raises(baton.Refusal, match="is not a number"):
                checkpoint.add_metrics({"val/loss": "0.5"})
            if (iteration := checkpoint.iteration()) <= 3:
                checkpoint.add_metrics({"val/loss": iteration, "api_key": "made-up-secret"})
    """
    assert python.run(script).code == 0
    assert list(checkpoints(job.trial)) == [1, 2, 4, 5, 6]
    assert not any(b"made-up-secret" in text for text in contents(job.trial).values())
    assert "2 of these had no val/loss" in baton("prune", job.trial, "--dry-run").stdout

    best = contents(job.trial / "best_model")
    assert baton("prune", job.trial, "--set", "checkpoints.order=max").code == 0
    assert contents(job.trial / "best_model") == best


def test_wrong_calls_are_refused_by_their_cause(python):
    with Stepped(python, SAVER) as job:
        job.advance(1)
        job.finish()
    script = """
        import shutil, baton

        def refusal(call, *arguments, **options):
            try:
                call(*arguments, **options)
            except baton.Refusal as error:
                print(error)

        trial = "runs/saver/main"
        refusal(baton.follow, "runs/saver")
        refusal(baton.follow, "runs/absent", timeout=0)
        refusal(baton.follow, trial, name="../x")
        refusal(baton.follow, trial, backlog=0)
        first = baton.follow(trial)
        refusal(baton.follow, trial)
        checkpoint = next(baton.follow(trial, name="other"))
        refusal(checkpoint.add_metrics, {"x": baton.mean(1.0)})
        checkpoint.add_metrics({"a": 1})
        baton.Checkpoint.open(checkpoint.path()).add_metrics({"b": {"c": 2.5}})
        assert baton.Checkpoint.open(checkpoint.path()).metrics() == {"a": 1, "b/c": 2.5}
        shutil.move(checkpoint.path(), "moved")
        refusal(checkpoint.add_metrics, {"x": 1})
        refusal(baton.Checkpoint.open("moved").add_metrics, {"x": 1})
    """
    outcome = python.run(script)
    causes = ["is no trial", "no job has begun", "cannot name a follower", "backlog is 0"]
    causes += ['under the name "script" by process', "plain number", "pruned", "not one of a trial"]
    assert outcome.code == 0
    for cause, line in zip(causes, outcome.stdout.splitlines(), strict=True):
        assert cause in line


def test_prune_spares_what_a_live_follower_holds(python):
    with Stepped(python, SAVER) as job, Stepped(python, FOLLOWER) as follower:
        job.advance(1)
        follower.wait_for("has 1")
        job.advance(3)
        job.finish()
        assert "Removed" not in baton("prune", job.trial).stdout
        follower.signal(signal.SIGKILL)
        follower.wait()
    assert baton("prune", job.trial).stdout.count("Removed") == 2
