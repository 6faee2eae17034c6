"""Kills a protected job at random, and compares its end with an unbroken run's.

Its points are so frequent that kills also land in those, in updates and in the fence's `wait`. A
second kill lands in the rescue, or in the next attempt's start. SOAK_KILLS and SOAK_SEED apply.
"""

import collections
import contextlib
import os
import random
import signal
import time

from support.recovery import ONCE, Protected, ranks_of
from support.soak import KILLS, SEED
from support.tensorboard import tensorboards
from support.trainee import ENDLESS
from support.trial import journal_length, read_run

RANKS = 3
OPTIONS = {"elements": 1_000_000, "step_ms": 5, "save_every": 20, "keep": 2}


def kill_once(trainee, chance):
    kind = chance.choice(["one rank", "one rank", "in the rescue", "at the start", "all ranks"])
    trainee.env["BATON_RECOVERY_INTERVAL"] = chance.choice(["20ms", "1h"])
    known = set(trainee.trial_dir.glob(".owner-*"))
    length = journal_length(trainee.trial_dir)
    with trainee.job(*ONCE, ranks=RANKS, steps=ENDLESS, **OPTIONS) as job:
        job.wait_until(lambda: set(trainee.trial_dir.glob(".owner-*")) - known)
        victims = [pids[0] for pids in ranks_of(trainee.storage).values()]
        chance.shuffle(victims)
        if kind != "at the start":
            job.wait_until(lambda: journal_length(trainee.trial_dir) > length + 1)
        time.sleep(chance.expovariate(1 / (0.01 if kind == "at the start" else 0.05)))
        for pid in victims[: {"in the rescue": 2, "all ranks": RANKS}.get(kind, 1)]:
            with contextlib.suppress(ProcessLookupError):
                os.kill(pid, signal.SIGKILL)
            time.sleep(chance.uniform(0, 0.015) if kind == "in the rescue" else 0)
        outcome = job.wait()
    assert outcome.code == 1
    assert "damaged" not in outcome.output
    return kind


def test_random_kills_change_nothing(tmp_path, tracker_software):
    trainee, chance = Protected(tmp_path), random.Random(SEED)
    kinds = collections.Counter(kill_once(trainee, chance) for _ in range(KILLS))
    steps = 20 * (journal_length(trainee.trial_dir) // 20 + 1)
    assert trainee.run(ranks=RANKS, steps=steps, **OPTIONS).code == 0
    trainee.assert_unbroken(RANKS, steps=steps, **OPTIONS)
    scores = [(iteration, metrics["score"]) for iteration, metrics in trainee.reports()]
    with tensorboards(tracker_software, trainee.trial_dir) as boards:
        for board in boards.values():
            board.wait_until(lambda b=board: b.runs() and b.scalars(b.runs()[0], "score") == scores)
    from_points = sum("start_point" in one for one in read_run(trainee.trial_dir)["attempts"])
    assert from_points > 0
    print(f"soak: {dict(kinds)}, {from_points=}, {steps=}")
