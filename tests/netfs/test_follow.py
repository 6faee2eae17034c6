"""A follower on another client than its job's. It runs in tools/netfs-sandbox."""

import json
import os
from pathlib import Path

from support.following import FOLLOWER, SAVER, Stepped
from support.python import Python
from support.trial import checkpoints

NETFS = Path(os.environ["NETFS"])


def test_holds_and_scores_cross_between_clients_that_cache(tmp_path):
    python, storage = Python(tmp_path), NETFS / "shared/followed"
    trial = NETFS / "fresh/followed/saver/main"
    with Stepped(python, SAVER, [NETFS / "as", 0], storage=storage, metric="val/loss") as job:
        job.advance(3)  # Its client has now cached that there is no follower, and no score.
        with Stepped(python, FOLLOWER, [NETFS / "as", 1], storage=storage) as follower:
            follower.advance(4)
            follower.wait_for("scored 3")
            job.advance(4)
            follower.wait_for("has 5")
            job.advance(1)
            job.wait_until(lambda: list(checkpoints(trial)) == [3, 4, 5, 6, 7, 8])
            assert job.finish().code == 0
            ended = follower.finish()
    assert json.loads(ended.stdout.splitlines()[-1]) == {"seen": [*range(1, 9)], "skipped": []}
    assert list(checkpoints(trial)) == [3, 4, 8]
