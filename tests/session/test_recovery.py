"""Recovery points and the rescue, on one host."""

import os
import shutil
import signal
import stat
from pathlib import Path

import pytest

from support.command import baton, status
from support.job import run
from support.mounts import mounting
from support.recovery import KILL, ONCE, PROTECTED, Protected, ranks_of
from support.supervised import baton_run
from support.trainee import ENDLESS
from support.trial import checkpoints, journal_length, read_run


@pytest.fixture
def trainee(tmp_path):
    return Protected(tmp_path)


@pytest.mark.parametrize(
    ("ranks", "victim", "how"),
    [(2, 1, "SIGKILL"), (2, 0, "SIGKILL"), (3, 1, "SIGKILL"), (2, 1, "exit"), (2, 1, "throw")],
)
def test_a_lost_rank_costs_no_step(trainee, ranks, victim, how):
    assert trainee.run(ranks=ranks, **KILL | {"rank": victim, "do": how}).code == 0
    assert trainee.starts() == [0, 7]
    assert list(checkpoints(trainee.trial_dir)) == [12]
    assert not list(trainee.points.iterdir())
    trainee.assert_unbroken(ranks)


def test_the_rescue_needs_no_supervisor(trainee):
    command = trainee.command(**PROTECTED | KILL)
    assert run(command, ranks=2, env=trainee.env).code != 0
    assert "rank 1 on " in read_last_words(trainee)
    outcome = run(command, ranks=2, env=trainee.env)
    assert "from the recovery point at iteration 7" in outcome.stderr
    trainee.assert_unbroken()


def read_last_words(trainee):
    return (trainee.trial_dir / "logs/attempt-1-last-words.txt").read_text()


def test_a_hung_rank_costs_no_step(trainee):
    assert trainee.run(hang_timeout=1, **KILL | {"do": "SIGSTOP"}).code == 0
    assert trainee.starts() == [0, 7]
    trainee.assert_unbroken()


@pytest.mark.parametrize(
    "options",
    [{"early": None}, {"protect": "plain"}, {"elements": 5_000_000, "moments": 5_000_000}],
    ids=["inside the update", "with no fence", "with large shards"],
)
@pytest.mark.parametrize(("interval", "start"), [("1h", 0), ("1ms", 7)])
def test_what_cannot_be_rescued_is_left_to_periodic_points(trainee, options, interval, start):
    trainee.env["BATON_RECOVERY_INTERVAL"] = interval
    given = {key: value for key, value in (KILL | options).items() if value is not None}
    assert trainee.run(**given).code == 0
    assert trainee.starts() == [0, start]
    trainee.assert_unbroken(**{key: given[key] for key in given.keys() - KILL.keys()})


def test_replicas_that_differ_come_back_as_each_rank_had_them(trainee):
    assert trainee.run(differ=1, **KILL).code == 0
    assert trainee.starts() == [0, 7]
    trainee.assert_unbroken(differ=1)


@pytest.mark.parametrize("ranks", [1, 3])
def test_a_point_serves_another_number_of_ranks(trainee, ranks):
    trainee.crash(per_rank=0)
    assert trainee.run(ranks=ranks, per_rank=0).code == 0
    assert trainee.starts() == [0, 7]
    trainee.assert_unbroken(ranks, per_rank=0)


def test_refusals_on_other_ranks_do_not_spoil_a_point(trainee):
    trainee.crash()
    assert [trainee.run(ranks=3).code for _ in range(2)] == [2, 2]
    assert trainee.run().code == 0
    assert trainee.starts()[-1] == 7


def test_a_rescue_does_not_swallow_a_checkpoint_in_flight(trainee):
    options = {"elements": 8_000_000, "save_every": 6, "step_ms": 0}
    assert trainee.run(**options, **KILL | {"at": 7}).code == 0
    assert list(checkpoints(trainee.trial_dir)) == [6, 12]
    trainee.assert_unbroken(**options)


@pytest.mark.parametrize("protect", ["fence", "plain"])
def test_a_stop_saves_a_program_that_never_asks(trainee, protect):
    assert trainee.run(protect=protect, never_save=1, at=5, do="SIGUSR1").code == 75
    assert list(checkpoints(trainee.trial_dir)) == [5]
    assert not list(trainee.points.iterdir())


def test_so_does_a_time_limit(trainee):
    assert trainee.run(never_save=1, steps=ENDLESS, time_limit=1).code == 75
    assert list(checkpoints(trainee.trial_dir)) == [journal_length(trainee.trial_dir)]


@pytest.mark.parametrize(
    ("protect", "elements"), [("no_wait", 100_000), ("no_wait", 1000), ("late_wait", 100_000)]
)
def test_a_loop_that_does_not_wait_before_its_update_is_refused(trainee, protect, elements):
    outcome = trainee.run(protect=protect, elements=elements)
    assert outcome.code == 2
    assert '"model/weights" has changed' in outcome.stderr
    assert "fence.wait()" in outcome.stderr


def flip_the_last_byte(file):
    data = bytearray(file.read_bytes())
    data[-1] ^= 1
    file.write_bytes(data)


@pytest.mark.parametrize(
    ("pattern", "damage"),
    [
        ("shared-1.*", flip_the_last_byte),
        ("shared-0.*", lambda file: os.truncate(file, 5000)),
        ("own-1.*", flip_the_last_byte),
        ("*-*.?", lambda file: file.write_bytes(b"x" * 9000)),
    ],
)
def test_a_damaged_point_is_passed_over(trainee, pattern, damage):
    trainee.crash(save_every=4, step_ms=100)
    for file in trainee.points.glob(f"*/{pattern}"):
        damage(file)
    assert "passing over" in trainee.run(save_every=4).stderr
    assert trainee.starts() == [0, 4]
    trainee.assert_unbroken(save_every=4)


def test_a_point_does_not_undo_a_rewind(trainee):
    trainee.crash(save_every=4, step_ms=100)
    assert baton("rewind", trainee.trial_dir, 4).code == 0
    assert "stale recovery points" in trainee.run(save_every=4).stderr
    assert trainee.starts() == [0, 4]


def test_a_point_serves_neither_a_copy_nor_a_new_trial_of_the_same_name(trainee, tmp_path):
    trainee.crash()
    copy = Protected(tmp_path, "copy")
    shutil.copytree(trainee.trial_dir, copy.trial_dir)
    assert copy.run().code == 0
    assert copy.starts() == [0, 0]

    shutil.rmtree(trainee.trial_dir)
    assert "an earlier trial of this name" in trainee.run().stderr
    assert trainee.starts() == [0]
    assert not list(trainee.points.iterdir())


def test_a_point_leaves_no_hole_in_the_journal(trainee):
    trainee.crash()
    journal = trainee.trial_dir / "metrics.jsonl"
    journal.write_text("".join(journal.read_text().splitlines(keepends=True)[:3]))
    assert "the journal ends at iteration 3" in trainee.run().stderr
    trainee.assert_unbroken()


def test_params_are_checked_against_a_point(trainee):
    trainee.crash()
    outcome = trainee.run(lr=0.5)
    assert outcome.code == 2
    assert "since the recovery point at iteration 7" in outcome.stderr
    assert trainee.run(lr=0.5, may_change=1).code == 0
    assert trainee.starts() == [0, 7]


def test_a_point_gives_way_to_another_resume_from(trainee, tmp_path):
    source = Protected(tmp_path, "source")
    assert source.run(steps=4, save_every=2).code == 0
    first, second = checkpoints(source.trial_dir).values()
    trainee.crash(resume_from=first)
    assert trainee.run(resume_from=second).code == 0
    assert trainee.starts() == [2, 4]


def test_the_time_until_the_next_checkpoint_goes_on_across_a_failure(trainee):
    assert trainee.run(step_ms=200, interval=2, **KILL).code == 0
    assert trainee.starts() == [0, 7]
    assert min(checkpoints(trainee.trial_dir)) < 12


def test_after_two_failures_from_one_point_the_run_goes_back_to_its_checkpoint(trainee):
    outcome = trainee.run(save_every=4, step_ms=100, fail_from=7, **KILL)
    assert outcome.code == 0
    assert "two attempts have failed from it" in outcome.stderr
    assert trainee.starts() == [0, 7, 7, 4]
    trainee.assert_unbroken(save_every=4)


def test_a_step_that_always_kills_is_given_up(trainee):
    outcome = trainee.run(at=8, rank=1, do="SIGKILL", early=1)
    assert outcome.code == 1
    assert "Giving up" in outcome.stderr


def test_points_are_progress_for_a_restart_but_not_for_a_requeue(trainee):
    options = {"steps": ENDLESS, "never_save": 1, "protect": "plain"}
    trainee.env["BATON_RECOVERY_INTERVAL"] = "1ms"
    with trainee.job("--unsaved-exit-code", 9, **options) as job:
        for kill in range(1, 7):
            job.wait_until(lambda n=kill: has_got_further(trainee, n))
            if kill < 6:
                os.kill(ranks_of(trainee.storage)[kill % 2][0], signal.SIGKILL)
        job.signal(signal.SIGQUIT)
        outcome = job.wait()
    assert "Restart 5." in outcome.stderr
    assert outcome.code == 9


def has_got_further(trainee, attempts):
    starts = trainee.starts() if (trainee.trial_dir / "run.json").exists() else []
    return len(starts) == attempts and journal_length(trainee.trial_dir) > starts[-1] + 4


def test_a_folder_that_is_too_small_leaves_the_run_to_its_checkpoints(trainee):
    trainee.points.mkdir()
    small = mounting('mount -t tmpfs -o size=1m none "$0"', trainee.points)
    outcome = run([*small, *baton_run(trainee.command(**PROTECTED))], env=trainee.env)
    assert outcome.code == 0
    assert outcome.stderr.count("going on with checkpoints alone") == 1


def test_so_does_one_that_is_no_folder(trainee):
    trainee.points.touch()
    outcome = trainee.run(**KILL)
    assert outcome.code == 0
    assert "going on with checkpoints alone" in outcome.stderr
    assert trainee.starts() == [0, 0]


def test_points_are_private_in_memory_and_within_their_budget(trainee):
    trainee.env = {"BATON_RECOVERY_INTERVAL": "1ms"}
    trainee.crash(elements=1_000_000)
    identity = read_run(trainee.trial_dir)["id"]
    origins = Path("/dev/shm").glob(f"baton-points-{os.geteuid()}-*/trial")
    (folder,) = (file.parent for file in origins if identity in read_if_there(file))
    files = [file.stat() for file in folder.iterdir()]
    assert stat.S_IMODE(folder.stat().st_mode) == 0o700
    assert {stat.S_IMODE(file.st_mode) for file in files} == {0o600}
    assert 16e6 < sum(file.st_blocks * 512 for file in files) < 16.3e6
    assert trainee.run(elements=1_000_000).code == 0
    assert not folder.exists()


def read_if_there(file):
    try:
        return file.read_text()
    except OSError:  # It is another test's.
        return ""


def test_an_interval_of_none_switches_points_off(trainee):
    assert trainee.run("--set", "recovery.interval=none", **KILL).code == 0
    assert trainee.starts() == [0, 0]
    assert not trainee.points.exists()


def test_status_and_the_page_show_what_a_failure_cost(trainee):
    trainee.crash()
    assert trainee.run(*ONCE, protect="plain", at=10, rank=0, do="SIGKILL").code == 1
    assert trainee.run().code == 0
    attempts = status(trainee.trial_dir)["attempts"]
    assert [one.get("lost_iterations") for one in attempts] == [0, 2, None]
    assert [one.get("from_recovery_point") for one in attempts] == [None, True, True]
    assert 0 < attempts[0]["lost_seconds"] < attempts[2]["started"] - attempts[0]["started"]
    assert baton("report", trainee.trial_dir).code == 0
    page = (trainee.trial_dir / "report.html").read_text()
    for text in (baton("status", trainee.trial_dir).stdout, page):
        assert "rank 1 on " in text
        assert ", 2 steps" in text
