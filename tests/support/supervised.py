"""Runs programs under `baton run`."""

import shlex
from collections.abc import Sequence
from pathlib import Path

from support.job import Job, Outcome
from support.paths import program

SANDBOX = "/dev/shm/multihost"


def baton_run(command: Sequence[object], *flags: object, ranks: int = 2) -> list[object]:
    return [program("baton"), "run", "-n", ranks, *flags, "--", *command]


def remarks(outcome: Outcome) -> list[str]:
    return [line for line in outcome.stderr.splitlines() if line.startswith("baton: ")]


def processes_naming(folder: Path) -> list[int]:
    found = []
    for path in Path("/proc").glob("[0-9]*/cmdline"):
        try:
            if str(folder).encode() in path.read_bytes():
                found.append(int(path.parent.name))
        except OSError:
            continue
    return found


def on_hosts(
    folder: Path,
    command: Sequence[object],
    *flags: object,
    ranks: int = 2,
    hosts: int = 2,
    env: dict[str, object] | None = None,
) -> Job:
    """A Job whose `baton run` is on the first of the simulated hosts node0, node1 and so on."""
    agent = [f"--launcher-flag={word}" for word in ["--mca", "plm_rsh_agent", f"{SANDBOX}/agent"]]
    words = shlex.join(map(str, baton_run(command, *flags, *agent, ranks=ranks)))
    # The sandbox runs this in place of mpirun.
    stand_in = folder / "mpirun"
    stand_in.write_text(f"#!/bin/sh\nexec {words}\n")
    stand_in.chmod(0o755)
    variables = {"MPIRUN": stand_in, "OMPI_MCA_mpi_yield_when_idle": 1} | (env or {})
    return Job(["true"], ranks=",".join("1" * hosts), env=variables, cwd=folder, timeout=120)
