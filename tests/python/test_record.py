"""What a trial records of its program, and what it must not."""

import os

from support.command import baton
from support.python import Python
from support.trial import read_run

SCRIPT = """
    import os, sys
    import baton
    from baton import session

    def train():
        session.get_checkpoint()
        if "--fail" in sys.argv:
            raise OSError(f"cannot reach postgres://ann:p4ssw0rd@db/x with {params['hub/token']}")
        if "--eval-only" not in sys.argv:
            for _ in session.get_dataset_shard().batches(global_size=1):
                session.report({}, baton.State())

    params = {"hub/token": os.environ.get("HUB", ""), "pad_token": "padding"}
    params |= {"db_pass": "hunter2", "api_keys": ["k1"], "command": "get --password hunter2"}
    config = baton.RunConfig(datasets={"train": baton.Dataset.range(2)}, params=params)
    sys.exit(baton.fit(config, train).exit_code())
"""


def test_a_finished_trial_with_other_arguments_is_refused_if_it_has_nothing_to_train_on(tmp_path):
    python = Python(tmp_path)
    assert python.run(SCRIPT, 1).code == 0
    for _ in range(2):
        refused = python.run(SCRIPT, 100)
        assert refused.code == 2
        assert 'from "1" to "100"' in refused.stderr
    assert python.run(SCRIPT, 1, "--eval-only").code == 0
    assert python.run(SCRIPT, 1).code == 0


def test_no_secret_is_written_or_compared(tmp_path):
    python = Python(tmp_path)
    assert python.run(SCRIPT, "--api-key", "fl4gvalue", env={"HUB": "firstsecret"}).code == 0
    assert python.run(SCRIPT, "--eval-only", env={"HUB": "othersecret"}).code == 0
    env = {"HUB": "othersecret", "BATON_TRIAL": "failing"}
    failed = python.run(SCRIPT, "--fail", env=env)
    assert "postgres://ann:***@db/x with ***" in failed.stderr
    assert baton("report", tmp_path / "runs/script").code == 0
    files = [path for path in (tmp_path / "runs").rglob("*") if path.is_file()]
    written = b"".join(path.read_bytes() for path in files) + failed.output.encode()
    for secret in (b"firstsecret", b"othersecret", b"p4ssw0rd", b"fl4gvalue"):
        assert secret not in written
    assert read_run(python.trial_dir)["params"] == {
        "hub/token": "***",
        "pad_token": "padding",
        "db_pass": "***",
        "api_keys/0": "***",
        "command": "get --password ***",
    }


def test_a_job_script_names_a_secret_variable_without_its_value():
    words = [
        "--scheduler",
        "slurm",
        "-n",
        1,
        "--time",
        "1h",
        "--env",
        "HF_TOKEN=abc",
        "--env",
        "A=1",
    ]
    script = baton("submit", *words, "--dry-run", "--", "true").stdout
    assert "--env=HF_TOKEN " in script
    assert "A=1" in script


def test_baton_run_shares_out_the_cores_and_no_rank_listens(tmp_path):
    python = Python(tmp_path)
    (tmp_path / "script.py").write_text("""
import os, subprocess, sys, baton
def train():
    assert f"pid={os.getpid()}," not in subprocess.check_output(["ss", "-ltnp"], text=True)
sys.exit(baton.fit(baton.RunConfig(), train).exit_code())
""")
    env = python.env | {"OMP_NUM_THREADS": ""}
    outcome = baton(
        "run",
        "-n",
        2,
        "--max-restarts",
        0,
        "--",
        python.executable,
        "script.py",
        env=env,
        cwd=tmp_path,
    )
    assert outcome.code == 0
    share = max(len(os.sched_getaffinity(0)) // 2, 1)
    assert read_run(python.trial_dir)["attempts"][0]["threads"] == str(share)
