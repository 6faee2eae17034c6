"""What each command takes at ten times the trials, checkpoints or journal lines. The target is 12.

usage: commands.py PROGRAMS_FOLDER EMPTY_FOLDER
"""

import os
import shutil
import statistics
import subprocess
import sys
import time
from pathlib import Path

ROUNDS = 3
MAKE = """
import sys, numpy, baton
trial, checkpoints, lines = sys.argv[1], int(sys.argv[2]), int(sys.argv[3])
def train():
    state = baton.State().replicated("model/weights", numpy.zeros(100))
    for line in range(1, lines + 1):
        is_saved = line % (lines // checkpoints) == 0
        baton.session.report({"loss": 1 / line}, state if is_saved else None)
config = baton.RunConfig(experiment=trial, trackers=[])
sys.exit(baton.fit(config, train).exit_code())
"""
FOLLOW = "import sys, baton; sum(1 for _ in baton.follow(sys.argv[1]))"
SCORE = "import sys, baton; [one.add_metrics(dict(val=1)) for one in baton.follow(sys.argv[1])]"
HISTORY = "import sys, baton; baton.history(sys.argv[1])"
KEEP_ONE = ["--set", "checkpoints.keep=1"]


def make(name: str, trials: int = 1, checkpoints: int = 2, lines: int = 0) -> Path:
    counts = [str(checkpoints), str(lines or checkpoints)]
    subprocess.run([sys.executable, "-c", MAKE, name, *counts], check=True, timeout=900)
    experiment = Path("runs", name)
    for number in range(1, trials):
        shutil.copytree(experiment / "main", experiment / str(number))
    return experiment if trials > 1 else experiment / "main"


def seconds(words: list[str], path: Path) -> float:
    """On a fresh copy, since some commands change it. "{}" stands for that."""
    shutil.rmtree("copy", ignore_errors=True)
    shutil.copytree(path, "copy")
    os.sync()
    latest = max(Path("copy").glob("checkpoints/*"), default="")
    command = [word.format("copy", latest=latest) for word in words]
    began = time.perf_counter()
    # With a pipe to wait on, the end is seen at once, and not by polling.
    subprocess.run(command, check=True, stdout=subprocess.PIPE, timeout=900)
    return time.perf_counter() - began


def main() -> None:
    programs, scratch = (Path(word).resolve() for word in sys.argv[1:])
    os.chdir(scratch)
    os.environ.update(PYTHONPATH=str(programs.parent / "python"), OMPI_MCA_pml="ob1")
    baton = str(programs / "baton")
    for_any = {
        "status": [baton, "status", "{}"],
        "verify": [baton, "verify", "{}"],
        "report": [baton, "report", "{}", "-o", "-"],
        "prune": [baton, "prune", "{}", *KEEP_ONE],
        "history": [sys.executable, "-c", HISTORY, "{}"],
    }
    for_trials = for_any | {
        "checkpoints": [baton, "checkpoints", "{}"],
        "pin": [baton, "pin", "{latest}"],
        "resume": [baton, "resume", "--dry-run", "{}"],
        "follow": [sys.executable, "-c", FOLLOW, "{}"],
        "add_metrics": [sys.executable, "-c", SCORE, "{}"],
    }
    for what, count in (("trials", 100), ("checkpoints", 100), ("lines", 30_000)):
        small, large = (make(f"{what}-{size}", **{what: size}) for size in (count, 10 * count))
        print(f"\n{10 * count:,} {what} against {count:,}")
        for name, words in (for_any if what == "trials" else for_trials).items():
            ratios = sorted(seconds(words, large) / seconds(words, small) for _ in range(ROUNDS))
            median = statistics.median(ratios)
            print(f"  {name:12}{median:5.1f} ({ratios[0]:.1f} to {ratios[-1]:.1f})", flush=True)


if __name__ == "__main__":
    main()
