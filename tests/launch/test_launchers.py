"""What `baton run` does for launchers other than Open MPI's, and under PBS."""

import contextlib
import os
import shutil
import signal
from pathlib import Path

import pytest

from support.job import Job, run
from support.paths import program
from support.trainee import ENDLESS, Trainee
from support.trial import checkpoints, journal_length

PBS = {"PBS_JOBID": "1.server"}


def baton_run(command, *flags, ranks=2):
    return [program("baton"), "run", "-n", ranks, *flags, "--", *command]


def add_script(path, body):
    path.write_text(f"#!/bin/sh\n{body}\n")
    path.chmod(0o755)
    return path


def members_of_session(session):
    found = []
    for path in Path("/proc").glob("[0-9]*"):
        with contextlib.suppress(ProcessLookupError):
            if os.getsid(int(path.name)) == session:
                found.append(int(path.name))
    return found


@pytest.fixture
def unknown(tmp_path):
    """Like Cray's PALS, it answers with a version and no name."""
    body = """[ "$1" != --version ] || exec echo mpiexec version 1.2.12
        echo "$1 $2 $3"; shift 2; PALS_LOCAL_SIZE=1 exec "$@" """
    return add_script(tmp_path / "mpiexec", body)


def test_an_unknown_launcher_gets_only_the_standard_flag(unknown):
    # The job scripts name their scheduler's host file, which such a launcher finds by itself.
    flags = ["--launcher", unknown, "--hostfile=nodes"]
    outcome = run(baton_run(["echo", "ran"], *flags), env=PBS | {"PBS_NODEFILE": "nodes"})
    assert outcome.stdout == "-n 2 /bin/sh\nran\n"


@pytest.mark.parametrize("flag", ["--hosts=a,b", "--hostfile=nodes"])
def test_hosts_that_an_unknown_launcher_would_not_hear_of_are_refused(unknown, flag):
    outcome = run(baton_run(["true"], "--launcher", unknown, flag))
    assert outcome.code == 2
    assert "--launcher-flag" in outcome.stderr


def test_a_signal_gets_past_a_script_like_intels_mpirun(tmp_path):
    for name in ("mpiexec.hydra", "hydra_pmi_proxy"):
        (tmp_path / name).symlink_to(shutil.which(name))
    mpirun = add_script(tmp_path / "mpirun", 'mpiexec.hydra "$@" <&0\nexit $?')
    rank = """if True:
        import signal, sys, time
        signal.signal(signal.SIGUSR1, lambda *_: sys.exit(print("heard")))
        print("ready", flush=True)
        time.sleep(50)"""
    with Job(baton_run(["/usr/bin/python3", "-c", rank], "--launcher", mpirun, ranks=1)) as job:
        job.wait_until(lambda: "ready" in job.output)
        job.signal(signal.SIGUSR1)
        assert "heard" in job.wait().stdout


@pytest.mark.parametrize(
    "wrapper", [[], ["sh", "-c", '"$@"; exit $?', "-"]], ids=["bare", "script"]
)
def test_under_pbs_the_ranks_are_in_the_jobs_session_and_save_at_its_sigterm(tmp_path, wrapper):
    trainee = Trainee(tmp_path)
    command = trainee.command(steps=ENDLESS, save_every=0, step_ms=500)
    with Job(baton_run([*wrapper, *command]), env=PBS) as job:
        job.wait_until(lambda: journal_length(trainee.trial_dir))
        members = members_of_session(job.pid)
        assert [Path(f"/proc/{pid}/comm").read_text() for pid in members].count("trainee\n") == 2
        for pid in members:
            os.kill(pid, signal.SIGTERM)
        assert job.wait().code == 75
    assert list(checkpoints(trainee.trial_dir)) == [journal_length(trainee.trial_dir)]


@pytest.mark.parametrize("number", [signal.SIGQUIT, signal.SIGKILL])
def test_under_pbs_the_launcher_still_ends_with_baton_run(number):
    with Job(baton_run(["sh", "-c", "echo ready; exec sleep 100"]), env=PBS) as job:
        job.wait_until(lambda: job.output.count("ready") == 2)
        job.signal(number)
        job.wait()
        with Job(["sleep", "20"]) as clock:
            clock.wait_until(lambda: not members_of_session(job.pid))


def test_the_keeper_leaves_a_rank_its_signals_and_its_exit_code():
    probe = ["grep", "-E", "^Sig(Blk|Ign)", "/proc/self/status"]
    assert run(baton_run(probe, ranks=1), env=PBS) == run(baton_run(probe, ranks=1))
    assert run(baton_run(["sh", "-c", "exit 2"]), env=PBS).code == 2
