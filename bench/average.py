"""`baton average`'s time and peak memory, at ten times the checkpoints and ten times the state.

usage: average.py PROGRAMS_FOLDER EMPTY_FOLDER [MIB]
"""

import os
import shutil
import statistics
import subprocess
import sys
import time
from pathlib import Path

ROUNDS = 3
CHECKPOINTS = 3

# In a process of its own, since a child's peak memory starts at its parent's.
WRITE = """
import sys
import numpy as np
import baton

folder, count, mib = sys.argv[1], *map(int, sys.argv[2:])
random = np.random.default_rng(0)
for number in range(count):
    state = baton.State()
    arrays = [random.random(size, np.float32) for size in [2**20, 2**10] * (mib // 4)]
    for layer, array in enumerate(arrays):
        state.replicated(f"model/{layer}", array)
    baton.Checkpoint.write(f"{folder}/{number}", state)
"""


def measure(programs: Path, folder: Path, count: int, mib: int) -> float:
    """Prints one line, and returns the median time."""
    environment = os.environ | {"PYTHONPATH": str(programs.parent / "python")}
    write = [sys.executable, "-c", WRITE, str(folder), str(count), str(mib)]
    subprocess.run(write, env=environment, check=True)
    inputs = sorted(folder.iterdir())
    seconds, peak = [], 0.0
    for _ in range(ROUNDS):
        began = time.monotonic()
        command = [str(programs / "baton"), "average", *map(str, inputs), f"--to={folder}/mean"]
        job = subprocess.Popen(command, stdout=subprocess.DEVNULL)
        _, job.returncode, usage = os.wait4(job.pid, 0)
        if job.returncode != 0:
            sys.exit("baton average failed")
        seconds.append(time.monotonic() - began)
        peak = max(peak, usage.ru_maxrss / 1024)
        shutil.rmtree(folder / "mean")
    shutil.rmtree(folder)
    median = statistics.median(seconds)
    print(
        f"  {count:>3} checkpoints of {mib:>5} MiB: {median:.3f} s"
        f" ({min(seconds):.3f} - {max(seconds):.3f}), {peak:.0f} MiB of memory"
    )
    return median


def main() -> None:
    programs, scratch = map(Path, sys.argv[1:3])
    mib = int(sys.argv[3]) if len(sys.argv) > 3 else 64
    print(f"\nfloat32, {ROUNDS} rounds; median (range)")
    cases = (CHECKPOINTS, mib), (10 * CHECKPOINTS, mib), (CHECKPOINTS, 10 * mib)
    base, more, larger = (measure(programs, scratch / "inputs", *case) for case in cases)
    print(f"  ten times the checkpoints take {more / base:.1f} times as long")
    print(f"  ten times the state takes {larger / base:.1f} times as long")


if __name__ == "__main__":
    main()
