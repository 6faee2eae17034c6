"""What a report costs with all four trackers on, beside what it costs with none.

usage: tracker_cost.py PROGRAMS_FOLDER EMPTY_FOLDER

It runs in a network namespace with only loopback. The MLflow server, which would be on another
machine, gets the lowest priority. All trackers are live, so that they work during the measurement.
"""

import json
import os
import statistics
import subprocess
import sys
from pathlib import Path

TESTS = Path(__file__).resolve().parents[1] / "tests"
sys.path.insert(0, str(TESTS))

from support.mlflow import mlflow_server  # noqa: E402
from support.python import python_environment  # noqa: E402
from support.trackers import NO_OUTSIDE_CONTACT, loopback_only  # noqa: E402

ROUNDS = 15
SECONDS = 3
TRACKERS = ["tensorboard", "mlflow", "wandb", "comet"]


def report_seconds(programs: Path, storage: Path, trial: str, trackers: list[str]) -> float:
    program = [programs / "bench_timed_reports", storage, trial, str(SECONDS), *trackers]
    command = ["mpirun", "--allow-run-as-root", "-n", "2", "--mca", "pml", "ob1", *program]
    output = subprocess.run(
        [str(word) for word in command], capture_output=True, text=True, timeout=300, check=False
    )
    if output.returncode != 0:
        sys.exit(output.stderr)
    seconds, reports = output.stdout.split()
    cursors = (storage / "bench_timed_reports" / trial / "trackers").glob("*.json")
    taken = [f"{path.stem} {json.loads(path.read_text())['iteration']}" for path in cursors]
    print(f"  {trial:<8}{float(seconds) * 1e6:6.2f} us  {reports} reports  {', '.join(taken)}")
    return float(seconds)


def main() -> None:
    programs, scratch = map(Path, sys.argv[1:])
    software = python_environment("trackers") / "bin"
    os.environ.update(NO_OUTSIDE_CONTACT, HOME=str(scratch), BATON_PYTHON=str(software / "python"))
    store = f"sqlite:///{scratch / 'mlflow.db'}"
    with loopback_only(), mlflow_server(software, scratch, store, is_idle=True) as server:
        os.environ["MLFLOW_TRACKING_URI"] = server.uri
        print(f"\nBack-to-back reports of ten reduced metrics on 2 ranks, {SECONDS} s a run")
        ratios = [
            report_seconds(programs, scratch, f"all-{i}", TRACKERS)
            / report_seconds(programs, scratch, f"none-{i}", [])
            for i in range(ROUNDS)
        ]
    ratio = statistics.median(ratios)
    print(f"  all four over none: {ratio:.3f} ({min(ratios):.3f} - {max(ratios):.3f})")


if __name__ == "__main__":
    main()
