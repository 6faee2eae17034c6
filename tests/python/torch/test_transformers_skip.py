"""Skips and branches of baton.transformers.Trainer with 7 steps in an epoch."""

import pytest

from support.command import baton, error_line
from support.streams import Sized
from support.transformers_trials import Texts, attempt, digest


def steps_of(outcome, first=0):
    """The samples of each step. An epoch's last has one sample, and the others two batches."""
    batches, steps = iter(outcome.samples), []
    for batch in batches:
        steps.append(batch if (first + len(steps)) % 7 == 6 else batch + next(batches))
    return steps


def rewind(outcome, step, skip):
    trial = outcome.result.trial_dir
    table = baton("checkpoints", trial).stdout.splitlines()
    name = next(line.split()[0] for line in table if line.split()[1:2] == [str(step)])
    return baton("rewind", trial, name, "--skip", skip)


def test_steps_keep_their_size_and_take_the_samples_of_later_ones():
    later = steps_of(attempt("long", num_train_epochs=3))
    done = rewind(attempt("main"), 4, "6-8")
    assert "The Trainer will skip 3 batches after step 5." in done.stdout
    skipped = attempt("main")
    expected = [later[4], later[8], later[9][:1], *later[10:13], later[13] * 4]
    assert steps_of(skipped, 4) == [*expected, later[14], later[15], later[16][:1]]
    assert skipped.trainer.state.global_step == 14

    assert baton("rewind", skipped.result.trial_dir, "checkpoint_000002").code == 0
    assert attempt("main", stop_at=10).result.status == "preempted"
    assert digest(attempt("main").trainer.model) == digest(skipped.trainer.model)


def test_no_skipped_sample_fills_the_short_step_before_it():
    whole = steps_of(first := attempt("main"))
    assert rewind(first, 4, "8-8").code == 0
    assert rewind(attempt("main"), 4, "5-5").code == 0
    assert steps_of(attempt("main"), 4)[:3] == [whole[5], whole[6] * 4, whole[8][:1]]


@pytest.mark.parametrize("stop", [5, 8])
def test_a_branch_keeps_its_parents_skips_whether_passed_or_ahead(stop):
    assert rewind(attempt("main"), 4, "7-8").code == 0
    stopped = attempt("main", stop_at=stop).result.latest_checkpoint
    assert attempt("branch", config={"resume_from": stopped}).samples == attempt("main").samples


def test_a_branch_with_no_step_left_is_refused_unless_it_only_evaluates():
    config = {"resume_from": attempt("main").result.latest_checkpoint, "params": {"rate": 1}}
    assert "It goes on from step 14" in attempt("idle", config=config).result.error
    scored = attempt("scored", config=config, call=lambda trainer: trainer.evaluate())
    assert scored.result.status == "finished"


def test_an_iterable_dataset_cannot_skip():
    done = rewind(attempt("main", data=Sized(Texts(25))), 4, 2)
    assert "dataset that is indexed" in error_line(done)
