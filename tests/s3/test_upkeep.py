"""Following, pinning and pruning a trial in a bucket."""

import json

from support.command import baton, rows
from support.following import FOLLOWER, SAVER, Stepped
from support.python import Python


def kept(trial):
    names = (row[0] for row in rows(baton("checkpoints", trial)))
    return [name for name in names if "checkpoint_" in name]


def test_a_follower_holds_and_scores(storage, tmp_path):
    python = Python(tmp_path)
    with (
        Stepped(python, SAVER, storage=storage, metric="val/loss") as job,
        Stepped(python, FOLLOWER, storage=storage) as follower,
    ):
        job.advance(1)
        follower.advance(1)
        follower.wait_for("scored 1")
        job.advance(5)
        assert job.finish().code == 0
        ended = follower.finish()
    assert json.loads(ended.stdout.splitlines()[-1]) == {"seen": [*range(1, 7)], "skipped": []}
    assert kept(storage / "saver/main") == [f"checkpoint_00000{number}" for number in (3, 4, 6)]


def test_prune_spares_a_pin_and_clears_what_was_rewound(trainee):
    assert trainee.run(steps=20).code == 0
    assert baton("pin", trainee.trial / "checkpoints/checkpoint_000005").code == 0
    assert baton("rewind", trainee.trial, 15).code == 0
    assert baton("prune", trainee.trial, "--set", "checkpoints.keep=1", "--rewound").code == 0
    assert kept(trainee.trial) == ["checkpoint_000005", "checkpoint_000015"]
    assert baton("verify", trainee.trial).code == 0
