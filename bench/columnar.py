"""Shuffled reading of data that is decoded in blocks: its speed and growth, and how it trains.

usage: columnar.py PROGRAMS_FOLDER EMPTY_FOLDER [SECTION...]
"""

import functools
import gzip
import json
import os
import shutil
import statistics
import subprocess
import sys
from collections.abc import Iterable
from pathlib import Path
from typing import Any

import h5py
import numpy as np

ROOT = Path(__file__).resolve().parents[1]
IMAGES = Path("/usr/share/datasets/fashion-mnist/train-images-idx3-ubyte.gz")
ROUNDS = 5
BUDGET = 64 << 20  # In place of the default GiB, so that the files can be small.


def call(task: str, **arguments: Any) -> Any:
    """Runs a task of programs/timed_columnar.py in a process of its own."""
    shutil.rmtree("runs", ignore_errors=True)
    python = [f"{ROOT}/tests/tools/python-env", "arrow", "python"]
    command = [*python, f"{ROOT}/bench/programs/timed_columnar.py", task, json.dumps(arguments)]
    job = subprocess.run(command, capture_output=True, text=True, timeout=900, check=False)
    if job.returncode != 0:
        sys.exit(f"{task} exited with {job.returncode}: {job.stderr}")
    return json.loads(job.stdout)


def spread(values: Iterable[float], digits: int = 2) -> str:
    ordered = sorted(values)
    median = statistics.median(ordered)
    return f"{median:.{digits}f} ({ordered[0]:.{digits}f} to {ordered[-1]:.{digits}f})"


def speed() -> None:
    print("\nAn epoch's time, against pyarrow's in file order (target 1.5) and a datasets stream's")
    for kind, rows in (("text", 200_000), ("tokens", 150_000), ("numbers", 1_000_000)):
        call("write", name=kind, kind=kind, rows=rows, files=4)
        rounds = call("speed", name=kind, rounds=ROUNDS, budget=BUDGET)
        for own in ("in strata", "in full"):
            ratios = [
                f"{peer} {spread(one[own] / one[peer] for one in rounds)}"
                for peer in ("pyarrow", "pyarrow with no Python values", "datasets")
            ]
            print(f"  {kind}, {own}: {'; '.join(ratios)}", flush=True)
        shutil.rmtree(kind)


def resume() -> None:
    call("write", name="resumed", kind="text", rows=200_000, files=4)
    rounds = call("resume", name="resumed", steps=[20, 740], rounds=ROUNDS, budget=BUDGET)
    ratios = spread(late / early for early, late in rounds)
    print(f"\nFrom fit to the first batch, at step 740 against step 20: {ratios}")


def compare_growth(title: str, small: str, large: str, budget: int | None) -> None:
    epoch = functools.partial(call, "epoch", budget=budget)
    rounds = [(epoch(pattern=small), epoch(pattern=large)) for _ in range(3)]
    times = spread((b["seconds"] / a["seconds"] for a, b in rounds), 1)
    memory = " and ".join(f"{one['peak'] >> 20}" for one in rounds[-1])
    print(f"  {title}: {times} times the time; peaks of {memory} MiB", flush=True)


def growth() -> None:
    print("\nAt ten times the data (target 12)")
    for title, layout, files in (
        ("Parquet rows", "parquet", (1, 1)),
        ("Parquet files", "parquet", (100, 1000)),
        ("JSON Lines rows", "json", (1, 1)),
    ):
        for name, rows, count in zip(("small", "large"), (150_000, 1_500_000), files, strict=True):
            call("write", name=name, kind="text", rows=rows, files=count, layout=layout)
        compare_growth(title, "small/*", "large/*", BUDGET)
        shutil.rmtree("small")
        shutil.rmtree("large")
    images = np.frombuffer(gzip.decompress(IMAGES.read_bytes()), "u1", offset=16)
    for count in (6_000, 60_000):
        with h5py.File(f"{count}.h5", "w") as file:
            values = images.reshape(-1, 28, 28)[:count] / np.float32(255)
            file.create_dataset("x", data=values, compression="gzip")
    compare_growth("images in h5py's gzip chunks", "6000.h5", "60000.h5", None)


def training() -> None:
    print("\nTest accuracy after two epochs of Fashion-MNIST sorted by class, in 240 row groups")
    for order, accuracies in call("train", folder=str(IMAGES.parent), seeds=ROUNDS).items():
        print(f"  {order}: {spread(accuracies, 3)}")


def main() -> None:
    programs, scratch = (Path(word).resolve() for word in sys.argv[1:3])
    os.chdir(scratch)
    os.environ.update(
        PYTHONPATH=str(programs.parent / "python"),
        HF_HUB_OFFLINE="1",
        HF_HOME=str(scratch / "hub"),
        OMPI_MCA_pml="ob1",
    )
    sections = {section.__name__: section for section in (speed, resume, growth, training)}
    for name in sys.argv[3:] or sections:
        sections[name]()


if __name__ == "__main__":
    main()
