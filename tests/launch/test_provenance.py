"""What an attempt records of how it was made, and baton resume."""

import json
import shutil
import subprocess
import sys
import textwrap

import numpy as np
import pytest

from support.command import baton, contents, error_line
from support.job import run
from support.paths import SOURCE_DIR, program
from support.python import Python
from support.trial import read_run, series

SCRIPT = """
    import json, os, sys
    import numpy as np
    import baton
    from baton import session

    def train():
        count = np.zeros(1)
        state = baton.State().replicated("count", count)
        if checkpoint := session.get_checkpoint():
            checkpoint.restore(state)
        count += 1
        words = ["10%\\r100%", *sys.argv[1:], os.environ.get("MY_KEY", ""), f"{params}\\n"]
        os.write(1, " ".join(words).encode())  # In one piece, among other ranks.
        session.report({"count": count[0], "ranks": session.get_world_size()}, state)

    params = json.loads(os.environ.get("PARAMS", "{}"))
    data = baton.Dataset.open("x*.npy").slice(1)
    sys.exit(baton.fit(baton.RunConfig(datasets={"train": data}, params=params), train).exit_code())
"""


@pytest.fixture
def python(tmp_path):
    np.save(tmp_path / "x.npy", np.arange(3))
    (tmp_path / "script.py").write_text(textwrap.dedent(SCRIPT))
    return Python(tmp_path)


def launch(python, *words, flags=(), env=None):
    command = ["run", "-n", 2, *flags, "--", sys.executable, "script.py", *words]
    outcome = baton(*command, cwd=python.folder, env=python.env | (env or {}))
    assert outcome.code == 0
    return [str(word) for word in ("baton", *command)]


def git(python, *words):
    command = ["git", "-c", "user.name=test", "-c", "user.email=test@localhost", *words]
    return subprocess.check_output(command, cwd=python.folder, text=True, timeout=60).strip()


def test_each_attempt_says_how_it_was_made(python):
    git(python, "init", "--quiet")
    git(python, "add", "script.py")
    git(python, "commit", "--quiet", "--message", "First")
    command = launch(python, "two words")
    with (python.folder / "script.py").open("a") as script:
        script.write("# A change\n")
    assert python.run(python.folder / "script.py", "two words").code == 0

    first, second = read_run(python.trial_dir)["attempts"]
    assert (first["command"], first["folder"]) == (command, str(python.folder))
    assert second["command"] == [sys.executable, str(python.folder / "script.py"), "two words"]
    assert first["git_commit"] == second["git_commit"] == git(python, "rev-parse", "HEAD")
    assert (first["git_dirty"], second["git_dirty"]) == (False, True)
    assert first["versions"]["mpi"].startswith("Open MPI v")
    assert f"baton {first['versions']['baton']}\n" == baton("--version").stdout
    assert first["versions"]["python"] == sys.version.split()[0]
    assert first["datasets"] == {"train": [str(python.folder / "x*.npy")]}
    output = (python.trial_dir / first["output"]).read_text()
    assert (output.count("100% two words"), "10%" in output) == (2, False)
    assert ", with changes" in baton("status", python.trial_dir).stdout


def test_resume_runs_the_same_trial_again_from_anywhere_whatever_this_shell_sets(python):
    launch(python, "it's $HOME", env={"BATON_TRIAL": "other"})
    trial = python.trial_dir.with_name("other")
    shown = baton("resume", trial, "--dry-run").stdout
    assert shown.startswith(f"cd {python.folder} && BATON_TRIAL=other baton run -n 2 -- ")

    outcome = baton("resume", trial, cwd="/", env=python.env | {"BATON_EXPERIMENT": "stray"})
    assert (outcome.code, outcome.stdout.startswith(shown)) == (0, True)
    assert "100% it's $HOME" in outcome.stdout
    assert series(trial, "count") == [1, 2]


def test_a_job_of_plain_mpirun_goes_on_under_baton_run(python):
    assert python.run(python.folder / "script.py", ranks=2).code == 0
    assert baton("resume", python.trial_dir, env=python.env).code == 0
    assert series(python.trial_dir, "ranks") == [2, 2]


def test_a_submitted_task_records_the_submit_of_its_own_index(python):
    words = ["submit", "--scheduler=slurm", "-n", 1, "--time=1h", "--array", "1-8", "--dry-run"]
    script = baton(*words, "--", sys.executable, "script.py", cwd=python.folder).stdout
    export = next(line for line in script.splitlines() if line.startswith("export BATON_"))
    job = f'{export}; SLURM_ARRAY_TASK_ID=3 exec "$0" run -n 1 -- "$1" script.py'
    command = ["bash", "-c", job, program("baton"), sys.executable]
    assert run(command, cwd=python.folder, env=python.env).code == 0
    shown = baton("resume", "--dry-run", python.trial_dir.with_name("3")).stdout
    assert "baton submit --scheduler=slurm -n 1 --time=1h --array 3 " in shown


def test_no_secret_is_recorded_and_a_command_that_needs_one_is_only_shown(python):
    launch(python, "--api-key", "first-secret", flags=["--env", "MY_KEY=second-secret"])
    assert "100% --api-key *** ***" in (python.trial_dir / "logs/attempt-1-output.txt").read_text()
    outcome = baton("resume", python.trial_dir, env=python.env)
    assert (outcome.code, "--env 'MY_KEY=***' -- " in outcome.stdout) == (2, True)
    assert "had a secret" in outcome.stderr

    params = {"PARAMS": '{"password": "third-secret"}', "OTHER": "third-secret"}
    launch(python, env=params | {"BATON_TRIAL": "params"})
    words = ["--password=a&fourth-secret", '{"api_key": "fifth-secret"}']
    launch(python, *words, env={"BATON_TRIAL": "words"})
    for text in contents(python.folder / "runs").values():
        assert b"-secret" not in text


def test_a_param_that_is_not_a_number_is_no_secret(python):
    launch(python, env={"PARAMS": '{"floor": NaN}'})
    assert "'floor': nan" in (python.trial_dir / "logs/attempt-1-output.txt").read_text()


def test_it_asks_before_it_runs_another_accounts_command(python):
    launch(python)
    record = read_run(python.trial_dir)
    record["attempts"][-1]["user"] = "another"
    (python.trial_dir / "run.json").write_text(json.dumps(record))
    outcome = baton("resume", python.trial_dir, env=python.env)
    assert (outcome.code, 'The account "another" ran it' in outcome.stderr) == (2, True)
    assert series(python.trial_dir, "count") == [1]
    assert baton("resume", python.trial_dir, "--yes", env=python.env).code == 0

    (python.trial_dir / "run.json").chmod(0o666)
    assert "Another account may have" in baton("resume", python.trial_dir).stderr


def test_a_copy_and_a_run_of_the_first_release_are_refused(python):
    launch(python)
    copy = shutil.copytree(python.trial_dir, python.trial_dir.with_name("copy"))
    outcome = baton("resume", copy, env=python.env)
    assert (outcome.code, "this is a copy" in outcome.stderr) == (2, True)
    old = shutil.copytree(SOURCE_DIR / "tests/data/format-1/test/main", python.folder / "old")
    assert "recorded no command" in error_line(baton("resume", old))
