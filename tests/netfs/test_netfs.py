"""The guarantees on a network file system whose clients cache. It runs in tools/netfs-sandbox."""

import contextlib
import itertools
import os
import shutil
import signal
import subprocess
from pathlib import Path

import pytest

from support.command import baton, contents
from support.faults import FREEZE, fault, saving
from support.job import Job, run
from support.soak import assert_kills_change_nothing
from support.trainee import ENDLESS, Trainee
from support.trial import checkpoints, journal_length, read_journal, read_run

NETFS = Path(os.environ["NETFS"])
CLIENTS = 3
LARGE = {"elements": 140_000}  # Each rank writes a file.
NO_TRACKERS = {"BATON_TRACKERS": "none"}
_folders = itertools.count()


class Roaming(Trainee):
    """Each rank has a client of its own, and each job starts one client further on."""

    def __init__(self, folder, trial="main"):
        super().__init__(NETFS / "fresh" / folder, trial)
        self.folder = folder
        self.shifts = itertools.count()

    def command(self, client=None, **options):
        first = next(self.shifts) if client is None else client
        enter = f'exec "$NETFS/as" $(((OMPI_COMM_WORLD_RANK + {first}) % {CLIENTS})) "$@"'
        options = {"storage": NETFS / "shared" / self.folder} | options
        return ["sh", "-c", enter, "-", *super().command(**options)]

    def seen_by(self, client):
        return NETFS / str(client) / self.trial_dir.relative_to(NETFS / "fresh")


@pytest.fixture
def trainee():
    return Roaming(f"storage-{next(_folders)}/runs")


def look_everywhere(trainee):
    """Fills each client's cache with what is there now, and with what is not."""
    names = ["run.json", "metrics.jsonl", ".lease", "checkpoints", "logs"]
    names += [f"checkpoints/checkpoint_{i:06}/state.h5" for i in range(5, 31, 5)]
    for client, name in itertools.product(range(CLIENTS), names):
        (trainee.seen_by(client) / name).exists()


def test_a_run_goes_on_from_client_to_client_and_on_other_numbers_of_ranks(trainee):
    options = LARGE | {"per_rank": 0, "keep": 2}
    for ranks, steps in [(2, 5), (3, 10), (1, 15), (2, 20), (3, 30)]:
        look_everywhere(trainee)
        outcome = run(trainee.command(steps=steps, **options), ranks=ranks)
        assert (outcome.code, "warning" in outcome.stderr) == (0, False)
    attempts = read_run(trainee.trial_dir)["attempts"]
    assert [one["start_iteration"] for one in attempts] == [0, 5, 10, 15, 20]
    assert (checkpoints(trainee.trial_dir)[30] / "rank-00002.h5").exists()
    trainee.assert_is_as_if_unbroken(ranks=2, steps=30, **options)
    assert baton("verify", trainee.seen_by(0)).code == 0


def test_a_rewind_and_a_removal_on_one_client_hold_on_the_others(trainee):
    assert run(trainee.command(**LARGE), ranks=2).code == 0
    look_everywhere(trainee)
    assert baton("rewind", trainee.seen_by(2), 10).code == 0
    assert "from checkpoint_000010" in run(trainee.command(0, steps=15, **LARGE), ranks=2).stderr
    assert "from checkpoint_000015" in run(trainee.command(1, **LARGE), ranks=2).stderr
    trainee.assert_is_as_if_unbroken(ranks=2, **LARGE)

    look_everywhere(trainee)
    shutil.rmtree(trainee.storage)
    assert run(trainee.command(steps=5, **LARGE), ranks=3).code == 0
    assert journal_length(trainee.trial_dir) == 5


def test_the_ranks_own_files_are_gathered(trainee, tmp_path):
    for steps in (2, 4):
        assert run(trainee.command(steps=steps, files=tmp_path), ranks=3).code == 0
    assert (checkpoints(trainee.trial_dir)[4] / "files/ranks/2").read_text() == "2222"
    assert baton("verify", trainee.trial_dir).code == 0


def test_array_jobs_that_start_together_all_make_the_storage_folder(trainee):
    look_everywhere(trainee)
    elements = [Roaming(trainee.folder, str(index)) for index in range(6)]
    with contextlib.ExitStack() as stack:
        jobs = [stack.enter_context(Job(one.command(i))) for i, one in enumerate(elements)]
        assert [job.wait().code for job in jobs] == [0] * 6


def test_jobs_that_start_together_take_turns(trainee):
    look_everywhere(trainee)
    with contextlib.ExitStack() as stack:
        jobs = [stack.enter_context(Job(trainee.command(step_ms=10))) for _ in range(CLIENTS)]
        assert [job.wait().code for job in jobs] == [0] * CLIENTS
    assert [line["iteration"] for line in read_journal(trainee.trial_dir)] == list(range(1, 21))
    assert len(read_run(trainee.trial_dir)["attempts"]) == 1


def test_a_second_job_is_refused_and_baton_stop_reaches_the_first(trainee):
    assert run(trainee.command(1, steps=5), ranks=2).code == 0
    look_everywhere(trainee)
    with Job(trainee.command(0, steps=ENDLESS, step_ms=50, save_every=0), ranks=2) as owner:
        owner.wait_until(lambda: journal_length(trainee.trial_dir) > 5)
        second = run(trainee.command(1))
        assert second.code == 2
        assert f"is in use by process {owner.rank_pid(0)}" in second.stderr

        stopped = baton("stop", "--wait", trainee.seen_by(2))
        assert owner.wait().code == 75
    latest = checkpoints(trainee.trial_dir)[journal_length(trainee.trial_dir)]
    assert f"its latest is {latest.name}" in stopped.stdout


def test_an_owner_that_freezes_just_before_its_commit_cannot_commit_after_a_takeover(trainee):
    freezing = fault("rename", saving(10), FREEZE)
    with Job([*freezing, *trainee.command(0)], env=NO_TRACKERS) as frozen:
        frozen.wait_until(lambda: frozen.is_stopped(0))
        # The successor has the trial and has changed nothing else, since it is refused.
        assert "params have changed" in run(trainee.command(1, lr=0.5)).stderr
        frozen.wait_until(lambda: frozen.signal(signal.SIGCONT) or not frozen.is_running())
        assert frozen.wait().code == 1
    assert list(checkpoints(trainee.trial_dir)) == [5]
    trainee.assert_finishes_as_if_unbroken(ranks=1)


def test_an_owner_that_wakes_after_its_successor_has_finished_only_logs(trainee):
    with Job(trainee.command(0, at=10, do="durable_then_SIGSTOP"), env=NO_TRACKERS) as frozen:
        frozen.wait_until(lambda: frozen.is_stopped(0))
        assert run(trainee.command(1)).code == 0
        before = contents(trainee.trial_dir)
        frozen.signal(signal.SIGCONT)
        outcome = frozen.wait()
    assert (outcome.code, outcome.stderr.count("no longer holds the trial")) == (1, 1)
    changed = dict(contents(trainee.trial_dir).items() ^ before.items())
    assert {path.parent.name for path in changed} == {"logs"}


def test_reports_reach_a_journal_that_another_client_has_edited(trainee):
    with Job(trainee.command(0, at=8, do="durable_then_SIGSTOP")) as job:
        job.wait_until(lambda: job.is_stopped(0))
        journal = trainee.seen_by(1) / "metrics.jsonl"
        subprocess.run(["sed", "-i", "s/samples/seen/", journal], check=True)
        job.signal(signal.SIGCONT)
        assert job.wait().code == 0
    assert [line["iteration"] for line in read_journal(trainee.trial_dir)] == list(range(1, 21))


def test_a_job_outlasts_a_stalled_server(trainee):
    server = int((NETFS / "server.pid").read_text())
    with Job(trainee.command(steps=100, step_ms=20, **LARGE), ranks=2) as job:
        job.wait_until(lambda: checkpoints(trainee.trial_dir))
        os.kill(server, signal.SIGSTOP)
        try:
            with pytest.raises(subprocess.TimeoutExpired):
                subprocess.run(
                    ["tail", f"--pid={job.pid}", "-f", "/dev/null"], timeout=4, check=False
                )
        finally:
            os.kill(server, signal.SIGCONT)
        assert job.wait().code == 0


def test_random_kills_change_nothing(trainee):
    assert_kills_change_nothing(trainee)
