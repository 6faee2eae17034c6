"""From an exception on one rank to the end of a job under plain mpirun, while rank 0 is busy.

usage: failure.py PROGRAMS_FOLDER EMPTY_FOLDER
"""

import statistics
import subprocess
import sys
import time
from pathlib import Path

ROUNDS = 5


def measure(programs: Path, scratch: Path) -> float:
    mpirun = ["mpirun", "--allow-run-as-root", "--oversubscribe", "-n", "2"]
    command = [*mpirun, str(programs / "bench_timed_job"), "fail"]
    job = subprocess.run(command, cwd=scratch, capture_output=True, timeout=60, check=False)
    ended = time.monotonic()
    if job.returncode != 1:
        sys.exit(f"the job exited with {job.returncode}: {job.stderr.decode()}")
    return ended - float(job.stdout)


def main() -> None:
    programs, scratch = (Path(word).resolve() for word in sys.argv[1:])
    times = [measure(programs, scratch) for _ in range(ROUNDS)]
    print(
        f"\nFrom an exception to the job's end, {ROUNDS} rounds: median "
        f"{statistics.median(times):.2f} s ({min(times):.2f} - {max(times):.2f})"
    )


if __name__ == "__main__":
    main()
