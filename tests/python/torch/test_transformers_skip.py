"""baton rewind --skip, in a run of baton.transformers.Trainer with 7 steps in an epoch."""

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
    done = rewind(attempt("main"), 4, "5-7")
    assert "The Trainer will skip 3 batches before step 5." in done.stdout
    skipped = attempt("main")
    expected = [later[4], later[8], later[9][:1], *later[10:13], later[13] + later[14][:3]]
    assert steps_of(skipped, 4) == [*expected, later[14], later[15], later[16][:1]]
    assert skipped.trainer.state.global_step == 14

    assert baton("rewind", skipped.result.trial_dir, "checkpoint_000002").code == 0
    assert attempt("main", stop_at=10).result.status == "preempted"
    assert digest(attempt("main").trainer.model) == digest(skipped.trainer.model)


def test_a_branch_keeps_the_skips_that_its_parent_has_passed():
    assert rewind(attempt("main"), 4, 2).code == 0
    stopped = attempt("main", stop_at=8).result.latest_checkpoint
    assert attempt("branch", config={"resume_from": stopped}).samples == attempt("main").samples


def test_an_iterable_dataset_cannot_skip():
    done = rewind(attempt("main", data=Sized(Texts(25))), 4, 2)
    assert "dataset that is indexed" in error_line(done)
