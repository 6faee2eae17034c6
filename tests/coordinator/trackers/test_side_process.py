"""The process that runs a vendor's SDK, when that is missing, hangs or fails."""

import fcntl
import os
import signal
from pathlib import Path

import pytest

from support.job import run
from support.sdk_trackers import all_bytes, has_ended, side_process, stand_in_sdk
from support.tracked import Tracked
from support.trial import journal_length

pytestmark = pytest.mark.usefixtures("tracker_software")

VENDORS = [("wandb", "wandb"), ("comet", "comet_ml")]
HANG = "import pathlib, time; pathlib.Path(__file__).with_name('hung').touch(); time.sleep(999)"


@pytest.fixture
def bare_python(tmp_path):
    assert run(["/usr/bin/python3", "-m", "venv", "--without-pip", tmp_path / "bare"]).code == 0
    return tmp_path / "bare/bin/python"


@pytest.mark.parametrize(("tracker", "module"), VENDORS)
def test_a_missing_sdk_says_what_to_install_before_training(tmp_path, bare_python, tracker, module):
    advice = f"{bare_python} -m pip install {module}"
    trial = Tracked(tmp_path, tracker, {"BATON_PYTHON": bare_python})
    with trial.start(pause_at=1, gate=tmp_path / "gate") as job:
        job.wait_until(lambda: journal_length(trial.trial_dir))
        assert advice in job.output
        (tmp_path / "gate").touch()
        assert job.wait().code == 0

    # A package in the working folder is not taken for it.
    (tmp_path / module).mkdir()
    (tmp_path / module / "__init__.py").touch()
    outcome = run(trial.sync_command(tracker), env=trial.env, cwd=tmp_path)
    assert outcome.code == 2
    assert advice in outcome.stderr


@pytest.mark.parametrize(("tracker", "module"), VENDORS)
def test_an_sdk_that_is_too_old_is_refused(tmp_path, tracker, module):
    site = tmp_path / "site"
    for name in (module, f"{module}-0.9.7.dist-info"):
        (site / name).mkdir(parents=True)
    (site / module / "__init__.py").touch()
    trial = Tracked(tmp_path, "none", {"PYTHONPATH": site})
    assert trial.run(steps=1).code == 0
    outcome = trial.sync(tracker)
    assert outcome.code == 2
    assert f"has {module} 0.9.7, and Baton needs" in outcome.stderr


def test_the_side_process_of_a_host_that_died_holds_up_no_other(tmp_path):
    trial = Tracked(tmp_path, "none")
    assert trial.run(steps=1).code == 0
    path = trial.trial_dir / "trackers/comet/sdk.lock"
    path.parent.mkdir(parents=True)
    path.write_text("another/boot/pid:[1]/0 1 1 1.5")
    with path.open("a") as file:
        fcntl.lockf(file, fcntl.LOCK_EX)
        assert "sent 1 report" in trial.sync("comet").stdout


def test_a_python_that_cannot_start_is_named(tmp_path):
    trial = Tracked(tmp_path, "none")
    assert trial.run(steps=1).code == 0
    outcome = trial.sync("wandb", "--python", tmp_path / "absent")
    assert outcome.code == 2
    assert f'cannot start "{tmp_path}/absent": No such file' in outcome.stderr

    (tmp_path / "broken").write_text("#!/bin/sh\necho no libpython >&2\nexit 127\n")
    (tmp_path / "broken").chmod(0o755)
    outcome = trial.sync("wandb", "--python", tmp_path / "broken")
    assert outcome.code != 0
    assert 'exited with code 127: "no libpython"' in outcome.stderr


def test_a_hung_sdk_keeps_out_of_the_ranks_way_and_does_not_hold_the_exit(tmp_path):
    env = stand_in_sdk(tmp_path / "sdk", "wandb", HANG) | {"BATON_TRACKER_TIMEOUT": "1s"}
    trial = Tracked(tmp_path, "wandb", env)
    with trial.start(ranks=2, pause_at=150, gate=tmp_path / "gate") as job:
        job.wait_until((tmp_path / "sdk/hung").exists)
        side = side_process(job)
        assert os.getpgid(side) == side
        assert os.getpriority(os.PRIO_PROCESS, side) == 19
        assert os.sched_getaffinity(side) >= os.sched_getaffinity(0)
        variables = Path(f"/proc/{side}/environ").read_bytes().split(b"\0")
        assert [name for name in variables if name.startswith((b"OMPI_", b"PMIX_"))] == []
        opened = sorted(str(file.readlink()) for file in Path(f"/proc/{side}/fd").iterdir())
        assert [Path(name).name.partition(":")[0] for name in opened] == [
            *["null"] * 3,
            "sdk.lock",
            "socket",
        ]
        for number in (signal.SIGUSR1, signal.SIGTERM, signal.SIGINT):
            os.kill(side, number)
        (tmp_path / "gate").touch()
        outcome = job.wait()
        assert has_ended(side)
    assert (outcome.code, journal_length(trial.trial_dir)) == (0, 200)
    assert "baton sync" in outcome.stderr
    assert "killed by signal" not in outcome.stderr


@pytest.mark.parametrize(("tracker", "module"), VENDORS)
def test_a_key_that_the_sdk_quotes_reaches_no_log(tmp_path, tracker, module):
    keys = ["key-from-a-variable", "key-from-a-file"]
    (tmp_path / ".netrc").write_text(f"machine localhost login user password {keys[1]}\n")
    (tmp_path / ".comet.config").write_text(f"[comet]\napi_key = {keys[1]}\n")
    source = f"import sys; print({keys}); print({keys}, file=sys.stderr); raise OSError({keys})"
    env = stand_in_sdk(tmp_path / "sdk", module, source)
    env |= {f"{tracker.upper()}_API_KEY": keys[0], "HOME": tmp_path}
    trial = Tracked(tmp_path / "runs", tracker, env)
    with trial.start(pause_at=150, gate=tmp_path / "gate") as job:
        job.wait_until(lambda: "OSError: ['***', '***']" in job.output)
        job.signal(signal.SIGKILL)
        output = job.wait().output
    assert not any(b"key-from" in data for data in [output.encode(), *all_bytes(trial.trial_dir)])
