"""The Trainer keeps recovery points without being asked."""

import json

import numpy as np
import pytest

from support.job import run
from support.paths import program
from support.supervised import baton_run
from support.trial import checkpoints, read_journal, read_state


def finish(folder, trial, **options):
    """Its reports and its last state, and how many steps rank 1 has begun."""
    words = [f"{k}={v}" for k, v in ({"storage": folder, "trial": trial} | options).items()]
    env = {"BATON_RECOVERY_FOLDER": folder, "BATON_RECOVERY_INTERVAL": "1h"}
    outcome = run(baton_run([program("killed_trainer"), *words]), env=env)
    assert outcome.code == 0
    trial_dir = folder / "test" / trial
    kept = checkpoints(trial_dir)
    reports = [line["metrics"] for line in read_journal(trial_dir)]
    steps = len((trial_dir / "steps").read_text())
    return (reports, list(kept), read_state(kept[max(kept)])), steps


@pytest.mark.parametrize(
    ("options", "steps_again"),
    [
        ({"at": 7, "where": "step"}, 1),
        ({"at": 17, "where": "step"}, 1),
        ({"at": 20, "where": "evaluation"}, 0),
        ({"at": 17, "where": "update"}, 7),
        ({"at": 17, "where": "step", "do": "throw"}, 7),
        ({"at": 7, "where": "step", "hook": "watches"}, 7),
        ({"at": 17, "where": "step", "hook": "watches"}, 1),
        ({"at": 17, "where": "step", "hook": "copies"}, 7),
    ],
    ids=json.dumps,
)
def test_it_ends_as_if_unbroken_and_repeats_only_what_it_must(tmp_path, options, steps_again):
    ours, steps = finish(tmp_path, "killed", **options)
    hook = {key: options[key] for key in options.keys() & {"hook"}}
    np.testing.assert_equal(ours, finish(tmp_path, "unbroken", **hook)[0])
    assert steps == 20 + steps_again
