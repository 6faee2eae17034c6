"""Recovery on simulated hosts, each with a /dev/shm of its own."""

import contextlib
import os
import signal
from pathlib import Path

import pytest

from support.recovery import KILL, PROTECTED, Protected, ranks_of
from support.supervised import on_hosts, remarks
from support.trainee import ENDLESS
from support.trial import journal_length, read_run


def job_on(hosts, trainee, *flags, **options):
    ranks = sum(int(host.partition(":")[2]) for host in hosts.split(","))
    folder = trainee.storage.parent
    (folder / "lost").mkdir()
    command = trainee.command(**PROTECTED | options)
    env = {"MULTIHOST_LOST": folder / "lost"}
    return on_hosts(folder, command, "--hosts", hosts, *flags, ranks=ranks, env=env, hosts=4)


def lose_host(trainee, host, rank):
    """Its processes die at once, and no new one can be started there."""
    (trainee.storage.parent / "lost" / host).touch()
    network = Path(f"/proc/{ranks_of(trainee.storage)[rank][0]}/ns/net").readlink()
    doomed = []
    for link in Path("/proc").glob("[0-9]*/ns/net"):
        with contextlib.suppress(OSError):
            doomed += [int(link.parts[2])] if link.readlink() == network else []
    for number in (signal.SIGSTOP, signal.SIGKILL):
        for pid in doomed:
            with contextlib.suppress(ProcessLookupError):
                os.kill(pid, number)


@pytest.mark.parametrize(("hosts", "victim"), [("node0:1,node1:1", 0), ("node1:2,node2:1", 2)])
def test_a_rank_that_was_alone_on_its_host_is_rescued_from_another(tmp_path, hosts, victim):
    trainee = Protected(tmp_path)
    options = KILL | {"rank": victim, "step_ms": 200}
    with job_on(hosts, trainee, "--set", "recovery.interval=1h", **options) as job:
        assert job.wait().code == 0
    assert trainee.starts() == [0, 7]
    trainee.assert_unbroken(max(victim + 1, 2))


@pytest.mark.parametrize(("host", "rank", "left"), [("node1", 0, 2), ("node2", 2, 3)])
def test_the_job_goes_on_without_a_lost_host(tmp_path, host, rank, left):
    trainee = Protected(tmp_path)
    # Each rank's shards take more than one message to its partner.
    sizes = {"elements": 2_400_000, "moments": 2_400_000, "per_rank": 0}
    flags = ["--min-ranks", 2, "--set", "recovery.interval=1ms"]
    hosts = "node1:2,node2:1,node3:1"
    with job_on(hosts, trainee, *flags, steps=ENDLESS, save_every=0, **sizes) as job:
        job.wait_until(lambda: journal_length(trainee.trial_dir) >= 5)
        lose_host(trainee, host, rank)
        job.wait_until(lambda: len(trainee.starts()) == 2)
        job.signal(signal.SIGTERM)
        outcome = job.wait()
    assert outcome.code == 75
    assert f'cannot reach "{host}", which leaves {left} ranks' in outcome.stderr
    first, second = read_run(trainee.trial_dir)["attempts"]
    assert second["world_size"] == left
    assert second["start_iteration"] >= first["end_iteration"] - 1 >= 4
    steps = journal_length(trainee.trial_dir)
    trainee.assert_unbroken(left, steps=steps, save_every=steps, **sizes)


def test_it_does_not_go_on_with_too_few(tmp_path):
    trainee = Protected(tmp_path)
    flags = ["--min-ranks", 2, "--max-restarts", 1]
    with job_on("node0:1,node1:1", trainee, *flags, steps=ENDLESS) as job:
        job.wait_until(lambda: journal_length(trainee.trial_dir) >= 2)
        lose_host(trainee, "node1", 1)
        outcome = job.wait()
    assert outcome.code == 1
    assert "but --min-ranks is 2" in remarks(outcome)[0]
    assert len(trainee.starts()) == 1
