"""Two jobs and one trial."""

import signal

import pytest

from support.command import baton, error_line, status
from support.s3_proxy import Fault
from support.s3_trainee import commit_of, on_file
from support.trainee import ENDLESS

pytestmark = pytest.mark.waits


def without_heartbeats(objects):
    return {name: one for name, one in objects.items() if not name.startswith(".baton/heartbeat-")}


@pytest.mark.parametrize(
    ("fault", "moment", "start"),
    [
        (Fault.HOLD_REQUEST, commit_of(10), 5),
        (Fault.HOLD_REPLY, commit_of(10), 10),
        (Fault.HOLD_REQUEST, on_file("complete", 10), 10),
    ],
    ids=["before its record", "after its record", "in its last request"],
)
def test_a_frozen_owner_that_was_replaced_changes_nothing(trainee, proxy, fault, moment, start):
    held = proxy.inject(fault, moment)
    with trainee.start(env=proxy.env, steps=40, keep=1) as frozen:
        frozen.wait_until(lambda: held.hits)
        frozen.signal(signal.SIGSTOP)
        trainee.assert_finishes_as_if_unbroken(steps=15, keep=1)
        assert trainee.starts() == [0, start]
        before = without_heartbeats(trainee.trial.objects())

        held.end()
        frozen.signal(signal.SIGCONT)
        outcome = frozen.wait()
    assert outcome.code not in {0, 75}
    assert "another job took it over" in outcome.stderr
    assert without_heartbeats(trainee.trial.objects()) == before


def test_of_two_jobs_that_race_one_trains_and_the_other_is_refused(trainee, proxy):
    takeovers = proxy.inject(Fault.HOLD_REQUEST, lambda request: request.is_record)
    options = {"env": proxy.env, "steps": ENDLESS, "step_ms": 100, "save_every": 50}
    with trainee.start(**options) as first, trainee.start(**options) as second:
        first.wait_until(lambda: len(takeovers.hits) >= 2)
        assert len({request.key for request in takeovers.hits}) == 1
        takeovers.end()
        first.wait_until(lambda: not (first.is_running() and second.is_running()))
        winner, loser = (first, second) if first.is_running() else (second, first)
        refusal = loser.wait()
        assert (refusal.code, f"in use by process {winner.pid}" in refusal.stderr) == (2, True)

        assert status(trainee.trial)["status"] == "running"
        stopped = baton("stop", "--wait", trainee.trial)
        assert winner.wait().code == 75
    saved = trainee.trial.checkpoints()[-1]
    assert (stopped.code, f"stopped at step {saved}," in stopped.stdout) == (0, True)
    assert trainee.starts() == [0]
    trainee.assert_is_as_if_unbroken(steps=saved, save_every=saved)


def test_a_live_trial_is_not_rewound(trainee):
    with trainee.start(at=13, do="durable_then_sleep") as job:
        job.wait_until(lambda: trainee.reported() == 12)
        job.wait_until(lambda: trainee.trial.checkpoints() == [5, 10])
        assert f"in use by process {job.pid}" in error_line(baton("rewind", trainee.trial, 5))
    assert trainee.trial.checkpoints() == [5, 10]
