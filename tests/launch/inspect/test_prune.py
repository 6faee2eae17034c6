"""baton prune and baton pin, and the room that status shows."""

import shutil

import pytest

from support.command import baton, contents, error_line, rows, status
from support.job import Job, run
from support.trainee import ENDLESS, Trainee
from support.trial import checkpoints, flip

KEEP_ONE = ("--set", "checkpoints.keep=1")


@pytest.fixture(scope="module")
def finished(tmp_path_factory):
    storage = tmp_path_factory.mktemp("finished")
    for trial, options in [("main", {}), ("ranked", {"metric": "falling"})]:
        assert run(Trainee(storage, trial).command(steps=20, **options)).code == 0
    return storage


@pytest.fixture
def trainee(finished, tmp_path):
    shutil.copytree(finished, tmp_path, dirs_exist_ok=True)
    return Trainee(tmp_path)


def kept(trainee, trial="main"):
    return list(checkpoints(trainee.trial_dir.with_name(trial)))


def test_an_experiment_keeps_each_trials_best_and_latest_after_a_dry_run_says_so(trainee):
    experiment = trainee.trial_dir.parent
    before, size = contents(experiment), status(trainee.trial_dir)["bytes"]
    assert size == sum(file.stat().st_size for file in contents(trainee.trial_dir))
    dry = baton("prune", experiment, *KEEP_ONE, "--dry-run")
    assert contents(experiment) == before

    real = baton("prune", experiment, *KEEP_ONE)
    assert (kept(trainee), kept(trainee, "ranked")) == ([20], [5, 20])
    said = dry.stdout.replace("Would remove", "Removed").replace("That would free", "Freed")
    assert (real.stdout, real.stdout.count("Removed")) == (said, 5)
    assert status(trainee.trial_dir)["bytes"] < size / 2
    assert rows(baton("status", experiment))[0][-1] == "size"
    trainee.assert_finishes_as_if_unbroken(ranks=None, steps=25)


def test_with_no_rule_or_an_unknown_metric_all_stay_and_it_says_why(trainee):
    assert "Give a rule" in baton("prune", trainee.trial_dir).stdout
    misspelt = baton("prune", trainee.trial_dir, *KEEP_ONE, "--set", "checkpoints.metric=lss")
    assert "none has the metric lss" in misspelt.stdout
    assert kept(trainee) == [5, 10, 15, 20]


def test_another_metric_does_not_take_the_trials_order(trainee):
    for iteration, loss in {5: 2, 10: 1, 15: 4, 20: 3}.items():
        added = checkpoints(trainee.trial_dir)[iteration] / "added_metrics.json"
        added.write_text(f'{{"loss": {loss}}}')
    assert baton("prune", trainee.trial_dir, *KEEP_ONE, "--set=checkpoints.metric=loss").code == 0
    assert kept(trainee) == [10, 20]


def test_a_pin_holds_against_prune_and_against_a_job_until_it_is_removed(trainee):
    pinned = checkpoints(trainee.trial_dir)[10]
    assert baton("pin", trainee.trial_dir, 10).code == 0
    assert baton("prune", trainee.trial_dir, *KEEP_ONE).code == 0
    assert run(trainee.command(steps=30, keep=1)).code == 0
    assert kept(trainee) == [10, 30]
    assert rows(baton("checkpoints", trainee.trial_dir))[1][-1] == "pinned"
    assert baton("verify", trainee.trial_dir).code == 0
    assert baton("pin", pinned, "--remove").code == 0
    assert baton("prune", trainee.trial_dir).code == 0
    assert [path.name for path in pinned.parent.iterdir()] == ["checkpoint_000030"]


def test_what_was_set_aside_goes_only_when_asked_and_not_if_pinned(trainee):
    folder = trainee.trial_dir / "checkpoints"
    baton("pin", folder / "checkpoint_000020")
    baton("rewind", trainee.trial_dir, 10)
    (folder / "checkpoint_000005").rename(folder / "damaged_checkpoint_000005")
    for flags, gone in [
        ([], set()),
        (["--damaged"], {"damaged_checkpoint_000005"}),
        (["--rewound"], {"rewound_checkpoint_000015"}),
    ]:
        before = {path.name for path in folder.iterdir()}
        assert baton("prune", trainee.trial_dir, *flags).code == 0
        assert before - {path.name for path in folder.iterdir()} == gone


@pytest.mark.parametrize(("iteration", "at"), [(20, -1), (20, 100), (5, -1)])
def test_a_damaged_latest_or_best_stops_the_whole_experiments_pruning(trainee, iteration, at):
    experiment = trainee.trial_dir.parent
    flip(checkpoints(experiment / "ranked")[iteration] / "state.h5", at)
    before = contents(experiment)
    assert f"checkpoint_{iteration:06}" in error_line(baton("prune", experiment, *KEEP_ONE))
    assert contents(experiment) == before


def test_a_live_trial_is_not_pruned_but_can_be_pinned(trainee):
    with Job(trainee.command(steps=ENDLESS, step_ms=20)) as job:
        job.wait_until(lambda: 25 in kept(trainee))
        assert "is in use by" in error_line(baton("prune", trainee.trial_dir.parent, *KEEP_ONE))
        assert baton("pin", checkpoints(trainee.trial_dir)[25]).code == 0
    assert kept(trainee, "ranked") == [5, 10, 15, 20]


def test_wrong_words_are_refused_by_their_cause(trainee):
    trial, before = trainee.trial_dir, contents(trainee.storage)
    for words, cause in [
        (["prune", trial / "absent"], "no such folder"),
        (["prune", trial / "checkpoints/checkpoint_000005"], "is a checkpoint"),
        (["prune", trial, "--set", "seed=1"], "for a keep rule"),
        (["prune", trial, "--set", "checkpoints.keep=0"], "at least 1"),
        (["pin", trial], "not one of a trial's checkpoints"),
        (["pin", trial, 6], "no checkpoint at step 6. The nearest is at 5 or 10"),
        (["pin", trial / "checkpoints/checkpoint_000006"], "no such folder"),
    ]:
        assert cause in error_line(baton(*words))
    assert contents(trainee.storage) == before
