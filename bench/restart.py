"""From a SIGKILL under `baton run` to the next training step, beside a cold start of the same job.

usage: restart.py PROGRAMS_FOLDER EMPTY_FOLDER
"""

import os
import select
import signal
import statistics
import subprocess
import sys
import time
from dataclasses import dataclass
from pathlib import Path

ROUNDS = 15
STAGES = [
    "the old job is gone",
    "mpirun has started the ranks",
    "fit: MPI, the trial, verifying",
    "state allocated and restored",
    "first step reported",
]


@dataclass
class Start:
    pids: list[int]
    times: list[float]


def read_start(job: subprocess.Popen[str]) -> Start:
    assert job.stdout
    if not select.select([job.stdout], [], [], 60)[0] or not (line := job.stdout.readline()):
        sys.exit("the job did not start")
    words = line.split()
    return Start([int(word) for word in words[:2]], [float(word) for word in words[2:]])


def parent_of(pid: int) -> int:
    return int(Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()[1])


def measure(programs: Path, storage: Path, victim: int) -> tuple[list[float], list[float]]:
    """The moments of a cold start and of a restart: its beginning, and the end of each stage."""
    command: list[str | Path] = [programs / "baton", "run", "-n", "2", "--storage", storage, "--"]
    began = time.monotonic()
    with subprocess.Popen(
        [*command, programs / "bench_timed_job"],
        stdout=subprocess.PIPE,
        stderr=subprocess.DEVNULL,
        text=True,
    ) as job:
        try:
            cold = read_start(job)
            keeper = parent_of(cold.pids[0])
            mpirun = os.pidfd_open(parent_of(keeper))
            killed = time.monotonic()
            os.kill(cold.pids[victim], signal.SIGKILL)
            select.select([mpirun], [], [], 60)
            gone = time.monotonic()
            os.close(mpirun)
            return [began, began, *cold.times], [killed, gone, *read_start(job).times]
        finally:
            job.send_signal(signal.SIGQUIT)


def summary(rounds: list[list[float]], first: int, last: int) -> str:
    spans = [1e3 * (moments[last] - moments[first]) for moments in rounds]
    return f"{statistics.median(spans):7.1f} ({min(spans):.0f} - {max(spans):.0f})"


def main() -> None:
    programs, scratch = map(Path, sys.argv[1:])
    rounds = [measure(programs, scratch / str(i), victim=i % 2) for i in range(ROUNDS)]
    cold, restart = [one[0] for one in rounds], [one[1] for one in rounds]

    print(f"\n16 MiB of state, 2 ranks, {ROUNDS} rounds; median ms (range)")
    print(f"{'':<36}{'cold start':<24}after a SIGKILL")
    for i, stage in enumerate(STAGES):
        print(f"  {stage:<32}{summary(cold, i, i + 1):<24}{summary(restart, i, i + 1)}")
    print(f"  {'in all':<32}{summary(cold, 0, -1):<24}{summary(restart, 0, -1)}")

    ratios = [(r[-1] - r[0]) / (c[-1] - c[0]) for c, r in rounds]
    spread = f"{min(ratios):.2f} - {max(ratios):.2f}"
    print(f"  a restart takes {statistics.median(ratios):.2f} ({spread}) times a cold start")


if __name__ == "__main__":
    main()
