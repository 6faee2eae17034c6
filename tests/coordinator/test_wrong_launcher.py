"""Launchers that start several processes which MPI does not join into one job."""

import re
import shlex

import pytest

from support.job import run
from support.paths import program
from support.python import Python
from support.trainee import Trainee
from support.trial import read_run

SCRIPT = """
    import baton
    raise SystemExit(baton.fit(baton.RunConfig(), lambda: None).exit_code())
"""


def advice(outcome):
    words = shlex.split(re.search(r"Otherwise run: (.*)", outcome.stderr)[1])
    return [program(words[0]), *words[1:]]


def sizes(trial_dir):
    return [attempt["world_size"] for attempt in read_run(trial_dir)["attempts"]]


def test_another_mpis_launcher_is_refused_with_a_command_that_works(tmp_path):
    trainee = Trainee(tmp_path / "a folder")
    outcome = run(["mpiexec.mpich", "-n", 2, *trainee.command()])
    assert outcome.code == 2
    assert not trainee.storage.exists()
    assert run(advice(outcome)).code == 0
    assert sizes(trainee.trial_dir) == [2]


def test_baton_run_does_not_restart_it(tmp_path):
    launch = [program("baton"), "run", "-n", 2, "--launcher", "mpiexec.mpich", "--"]
    outcome = run([*launch, *Trainee(tmp_path).command()])
    assert outcome.code == 2
    assert "Restart" not in outcome.stderr


def test_torchrun_is_refused_with_a_command_that_works(tmp_path):
    python = Python(tmp_path, "frameworks")
    script = tmp_path / "script.py"
    script.write_text(SCRIPT.replace("\n    ", "\n"))
    torchrun = [python.executable.with_name("torchrun"), "--master-addr=127.0.0.1"]
    options = {"env": python.env, "cwd": tmp_path, "timeout": 240}
    # Its store listens on every address, so it gets a network of its own.
    private = [
        "unshare",
        "--map-root-user",
        "--net",
        "sh",
        "-c",
        'ip link set lo up; exec "$@"',
        "-",
    ]
    outcome = run([*private, *torchrun, "--nproc-per-node=2", script], **options)
    assert "exitcode: 2" in outcome.stderr
    assert not (tmp_path / "runs").exists()
    assert run(advice(outcome), **options).code == 0
    assert sizes(python.trial_dir) == [2]


@pytest.mark.parametrize(
    ("variables", "ranks", "code"),
    [
        ({"WORLD_SIZE": 2, "RANK": 0, "LOCAL_RANK": 0}, None, 2),
        ({"WORLD_SIZE": 2, "TORCHELASTIC_RUN_ID": "a", "LOCAL_WORLD_SIZE": 1}, None, 2),
        ({"WORLD_SIZE": 2, "TORCHELASTIC_RUN_ID": "a", "LOCAL_WORLD_SIZE": 1}, 2, 0),
        ({"WORLD_SIZE": 1, "TORCHELASTIC_RUN_ID": "a", "LOCAL_WORLD_SIZE": 1}, None, 0),
        ({"WORLD_SIZE": 8, "RANK": 0, "SLURM_NTASKS": 8}, None, 0),
        ({"WORLD_SIZE": 8, "RANK": 0, "LOCAL_RANK": 0}, 1, 0),
        ({"WORLD_SIZE": 8, "RANK": 0, "LOCAL_RANK": 0}, 2, 0),
    ],
)
def test_only_the_launcher_that_started_the_process_is_believed(tmp_path, variables, ranks, code):
    assert run(Trainee(tmp_path).command(), env=variables, ranks=ranks).code == code


def test_a_ranks_child_may_be_a_job_of_its_own(tmp_path):
    script = """
        import os, subprocess, sys
        import baton

        kept = {k: v for k, v in os.environ.items() if not k.startswith(("OMPI_", "PMIX_"))}
        trial = "trial=" + os.environ["OMPI_COMM_WORLD_RANK"]
        subprocess.run([*sys.argv[1:], trial], env=kept, check=True)
    """
    wrapper = {"WORLD_SIZE": 2, "RANK": 0, "LOCAL_RANK": 0}
    outcome = Python(tmp_path).run(script, *Trainee(tmp_path).command(), ranks=2, env=wrapper)
    assert outcome.code == 0
