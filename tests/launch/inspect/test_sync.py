"""`baton sync` and the choice of trackers. Each tracker's own tests read back what it holds."""

import contextlib
import fcntl
import json
import shlex
import shutil
import signal
from pathlib import Path

import pytest

from support.command import baton, contents, error_line
from support.job import Job
from support.tracked import Tracked
from support.trial import journal_length


def cursor(trial):
    with contextlib.suppress(FileNotFoundError):
        text = (trial.trial_dir / "trackers/tensorboard.json").read_text()
        return json.loads(text)["iteration"] if text else 0
    return 0


def is_fed(trial):
    return bool((trial.trial_dir / "trackers/tensorboard.lock").read_text().strip())


@pytest.fixture
def trial(tmp_path):
    return Tracked(tmp_path, "none")


def test_a_second_sync_sends_and_changes_nothing(trial):
    assert trial.run().code == 0
    assert not (trial.trial_dir / "tensorboard").exists()
    assert "sent 200 reports, and is at iteration 200" in trial.sync("tensorboard").stdout

    before = contents(trial.trial_dir)
    assert "sent 0 reports, and is at iteration 200" in trial.sync("tensorboard").stdout
    assert contents(trial.trial_dir) == before
    assert "sent 200 reports" in trial.sync("tensorboard", "--afresh").stdout


def test_follow_goes_on_over_a_kill_and_ends_with_the_run(trial):
    assert trial.run(kill_at=150).code == -signal.SIGKILL
    with Job(trial.sync_command("tensorboard", "--follow")) as follower:
        follower.wait_until(lambda: cursor(trial) == 150)
        assert trial.run(attempt=2).code == 0
        outcome = follower.wait()
    assert outcome.code == 0
    assert "sent 250 reports, and is at iteration 200" in outcome.stdout


def test_follow_goes_on_when_a_job_on_another_host_was_only_silent(trial, tmp_path):
    with trial.start(ranks="1,1", pause_at=50, gate=tmp_path / "gate") as job:
        job.wait_until(lambda: journal_length(trial.trial_dir) == 50)
        with Job(trial.sync_command("tensorboard", "--follow")) as follower:
            follower.wait_until(lambda: cursor(trial) == 50)
            job.signal_rank(0, signal.SIGSTOP)
            follower.wait_until(lambda: not is_fed(trial))
            job.signal_rank(0, signal.SIGCONT)
            (tmp_path / "gate").touch()
            assert job.wait().code == 0
            assert "sent 200 reports, and is at iteration 200" in follower.wait().stdout


def test_a_sync_after_a_rewind_warns_of_nothing(trial):
    assert trial.run().code == 0
    assert baton("rewind", trial.trial_dir, 100).code == 0
    outcome = trial.sync("tensorboard")
    assert (outcome.stderr, cursor(trial)) == ("", 100)


@pytest.mark.parametrize(
    ("tracker", "options", "flags"),
    [
        ("wandb", {"offline": 1, "project": "a b"}, "--project 'a b' --offline"),
        ("comet", {"offline_folder": "zips"}, f"--offline-folder {Path.cwd()}/zips"),
        (
            "mlflow",
            {"uri": "http://me:secret@127.0.0.1:5000", "run_name": "wide", "upload": 1},
            "--uri http://127.0.0.1:5000 --run-name wide --upload-best-checkpoint",
        ),
    ],
)
def test_the_suggested_sync_has_the_programs_destination(tmp_path, tracker, options, flags):
    # These turn each tracker off before it contacts anything.
    broken = {"BATON_PYTHON": tmp_path / "absent", "MLFLOW_TRACKING_INSECURE_TLS": "perhaps"}
    trial = Tracked(tmp_path, tracker, broken, **options)
    words = shlex.split(trial.run(steps=1).stderr.partition("this sends the rest: ")[2])
    assert words == ["baton", "sync", str(trial.trial_dir), "--to", tracker, *shlex.split(flags)]


def test_a_tracker_that_the_job_feeds_is_left_to_it(tmp_path):
    trial = Tracked(tmp_path, "tensorboard")
    with trial.start(pause_at=50, gate=tmp_path / "gate") as job:
        job.wait_until(lambda: cursor(trial) == 50)
        outcome = trial.sync("tensorboard")
        assert (outcome.code, "feeding it already" in outcome.stdout) == (0, True)
        (tmp_path / "gate").touch()
        assert job.wait().code == 0
    assert cursor(trial) == 200


@pytest.mark.parametrize("left_behind", ["tensorboard.lock", "tensorboard.lock.turn"])
def test_a_feeder_whose_host_died_silences_no_tracker(trial, left_behind):
    assert trial.run().code == 0
    folder = trial.trial_dir / "trackers"
    folder.mkdir(exist_ok=True)
    (folder / left_behind).write_text("token 1 1 another machine\n1.5")
    with (folder / "tensorboard.lock").open("a") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)  # As its server would go on holding one.
        assert "sent 200 reports" in trial.sync("tensorboard").stdout
    assert not is_fed(trial)


def test_a_feeder_that_was_frozen_gives_way_to_the_one_that_took_over(trial, tmp_path):
    command = trial.sync_command("tensorboard", "--follow")
    with trial.start(pause_at=50, gate=tmp_path / "gate") as job:
        job.wait_until(lambda: journal_length(trial.trial_dir) == 50)
        claim = trial.trial_dir / "trackers/tensorboard.lock"
        with Job(command) as frozen:
            frozen.wait_until(lambda: cursor(trial) == 50)
            frozen.signal(signal.SIGSTOP)
            token = claim.read_text().split()[0]
            with Job(command) as second:
                second.wait_until(lambda: token not in claim.read_text())
                frozen.signal(signal.SIGCONT)
                (tmp_path / "gate").touch()
                assert "sent 150 reports" in second.wait().stdout
            assert "sent 50 reports" in frozen.wait().stdout


def test_a_copy_of_a_trial_that_is_being_fed_can_be_fed(tmp_path):
    trial, copy = Tracked(tmp_path, "tensorboard"), Tracked(tmp_path, "none", trial="copy")
    with trial.start(pause_at=50, gate=tmp_path / "gate") as job:
        job.wait_until(lambda: cursor(trial) == 50)
        shutil.copytree(trial.trial_dir, copy.trial_dir)
        assert "is at iteration 50" in copy.sync("tensorboard").stdout


def test_a_live_run_is_sent_as_far_as_it_has_come(trial, tmp_path):
    with trial.start(pause_at=50, gate=tmp_path / "gate") as job:
        job.wait_until(lambda: journal_length(trial.trial_dir) == 50)
        assert "sent 50 reports" in trial.sync("tensorboard").stdout


def test_torn_and_unreadable_lines_cost_no_other(trial):
    assert trial.run(steps=20).code == 0
    journal = trial.trial_dir / "metrics.jsonl"
    lines = journal.read_bytes().splitlines(keepends=True)
    lines[9] = b"\0" * 300_000 + b"\n"
    journal.write_bytes(b"".join(lines)[:-9])
    outcome = trial.sync("tensorboard")
    assert "sent 18 reports, and is at iteration 19" in outcome.stdout
    assert outcome.stderr.count("goes without the lines") == 1


def test_a_last_line_that_an_editor_left_without_its_newline_is_sent(trial):
    assert trial.run(steps=20).code == 0
    journal = trial.trial_dir / "metrics.jsonl"
    journal.write_bytes(journal.read_bytes().rstrip())
    assert "sent 20 reports" in trial.sync("tensorboard").stdout


def test_a_damaged_cursor_is_named_and_mended(trial):
    assert trial.run().code == 0
    assert trial.sync("tensorboard").code == 0
    (trial.trial_dir / "trackers/tensorboard.json").write_text('{"iteration": "')
    outcome = trial.sync("tensorboard")
    assert (outcome.code, "tensorboard.json is damaged" in outcome.stderr) == (0, True)
    assert cursor(trial) == 200


def test_wrong_command_lines_are_refused(trial, tmp_path):
    assert "--uri is for mlflow" in error_line(trial.sync("wandb", "--uri", "x"))
    assert "neptune" in error_line(trial.sync("neptune"))
    assert str(tmp_path) in error_line(baton("sync", tmp_path, "--to", "tensorboard"))


def test_an_unknown_tracker_in_the_settings_is_refused_with_the_known_ones(tmp_path):
    outcome = Tracked(tmp_path, "tensorbord").run()
    assert outcome.code == 2
    assert '"tensorbord" is not "none" or one of "comet", "mlflow"' in outcome.stderr


def test_a_link_in_place_of_an_image_is_not_sent(trial, tmp_path):
    assert trial.run(steps=10, images=10).code == 0
    (tmp_path / "secret").write_text("a private key")
    for image in trial.trial_dir.glob("media/*/*.png"):
        image.unlink()
        image.symlink_to(tmp_path / "secret")
    outcome = trial.sync("tensorboard")
    assert "sent 10 reports" in outcome.stdout
    assert outcome.stderr.count("goes without images that cannot be read") == 1
