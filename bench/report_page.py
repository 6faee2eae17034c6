"""`baton report` on a million steps, beside a tenth as many and beside a plain read of the journal.

usage: report_page.py PROGRAMS_FOLDER EMPTY_FOLDER
"""

import json
import os
import random
import statistics
import subprocess
import sys
import time
from dataclasses import dataclass
from pathlib import Path

ROUNDS = 7
STEPS = (100_000, 1_000_000)
KEYS = ("train/accuracy", "train/grad_norm", "train/learning_rate", "train/loss")
STARTED = 1767323045.25


@dataclass
class Round:
    report_seconds: float
    read_seconds: float
    peak_mib: float


def write_trial(folder: Path, steps: int) -> None:
    folder.mkdir()
    attempt = {"number": 1, "status": "finished", "reason": "", "hosts": ["a"], "job": ""}
    attempt |= {"started": STARTED, "ended": STARTED + steps, "world_size": 1}
    attempt |= {"start_iteration": 0, "end_iteration": steps}
    record = {"format_version": 1, "id": "0", "experiment": "bench", "trial": folder.name}
    record |= {"settings": {}, "params": {}, "attempts": [attempt]}
    (folder / "run.json").write_text(json.dumps(record))
    values = random.Random(0)
    with (folder / "metrics.jsonl").open("w") as journal:
        for i in range(1, steps + 1):
            metrics = {key: values.random() for key in KEYS}
            head = {"iteration": i, "step": i, "time": STARTED + i, "attempt": 1}
            journal.write(json.dumps(head | {"metrics": metrics}) + "\n")
        journal.flush()
        os.fsync(journal.fileno())


def measure(programs: Path, trial: Path) -> Round:
    began = time.monotonic()
    subprocess.run(["wc", "-l", trial / "metrics.jsonl"], stdout=subprocess.DEVNULL, check=True)
    read = time.monotonic()
    job = subprocess.Popen([programs / "baton", "report", trial], stdout=subprocess.DEVNULL)
    _, job.returncode, usage = os.wait4(job.pid, 0)
    if job.returncode != 0:
        sys.exit("baton report failed")
    return Round(time.monotonic() - read, read - began, usage.ru_maxrss / 1024)


def main() -> None:
    programs, scratch = map(Path, sys.argv[1:])
    trials = [scratch / str(steps) for steps in STEPS]
    for trial, steps in zip(trials, STEPS, strict=True):
        write_trial(trial, steps)
    rounds = [[measure(programs, trial) for trial in trials] for _ in range(ROUNDS)]

    print(f"\n{len(KEYS)} metrics a step, in the page cache, {ROUNDS} rounds; median (range)")
    for i, trial in enumerate(trials):
        seconds = [one[i].report_seconds for one in rounds]
        print(
            f"  {STEPS[i]:>9,} steps: {statistics.median(seconds):.3f} s"
            f" ({min(seconds):.3f} - {max(seconds):.3f}),"
            f" {max(one[i].peak_mib for one in rounds):.0f} MiB of memory,"
            f" journal {(trial / 'metrics.jsonl').stat().st_size / 2**20:.0f} MiB,"
            f" page {(trial / 'report.html').stat().st_size / 2**10:.0f} KiB"
        )
    growth = statistics.median(big.report_seconds / small.report_seconds for small, big in rounds)
    over_read = statistics.median(big.report_seconds / big.read_seconds for _, big in rounds)
    print(f"  a million steps take {growth:.1f} times 100,000, and {over_read:.1f} times wc -l")


if __name__ == "__main__":
    main()
