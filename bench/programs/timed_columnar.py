"""The tasks of columnar.py. Each prints its result as JSON.

usage: timed_columnar.py TASK ARGUMENTS_AS_JSON
"""

import gzip
import itertools
import json
import resource
import sys
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

import baton
from baton import session

BATCH = 256
_trials = itertools.count()


def write(name: str, kind: str, rows: int, files: int, layout: str = "parquet") -> None:
    """Text has 1.2 kB a row of words by Zipf's law, tokens are 512 a row, and numbers 16."""
    random, rows = np.random.default_rng(0), rows // files
    count = min(rows, 20_000)
    if kind == "text":
        words = np.array([random.bytes(2 + n % 3).hex() for n in range(30_000)])
        texts = [" ".join(row) for row in words[random.zipf(1.2, (count, 180)) % len(words)]]
        table = pa.table({"text": texts, "label": random.integers(10, size=count)})
    elif kind == "tokens":
        table = pa.table({"ids": list((random.zipf(1.2, (count, 512)) % 50_000).astype(np.int32))})
    else:
        table = pa.table({f"x{n}": random.random(rows) for n in range(16)})
    table = pa.concat_tables([table] * -(-rows // len(table))).slice(0, rows)
    Path(name).mkdir()
    for number in range(files):
        if layout == "parquet":
            group = 20_000 if kind == "numbers" else 2_000
            pq.write_table(table, f"{name}/{number}", row_group_size=group)
            continue
        with Path(f"{name}/{number}").open("w") as file:
            for batch in table.to_batches():
                file.writelines(json.dumps(row) + "\n" for row in batch.to_pylist())


def run(pattern: str, train: Callable[[], None], trial: str = "", seed: int = 0) -> None:
    datasets = {"train": baton.Dataset.open(pattern)}
    trial = trial or str(next(_trials))
    result = baton.fit(
        baton.RunConfig(trial=trial, datasets=datasets, seed=seed, trackers=[]), train
    )
    if result.status != "finished":
        sys.exit(result.error)


def batches(global_size: int = BATCH, **options: Any) -> baton.BatchStream:
    shard = session.get_dataset_shard()
    assert shard is not None
    return shard.batches(global_size=global_size, **options)


def timed(work: Callable[[], object]) -> float:
    began = time.perf_counter()
    work()
    return time.perf_counter() - began


def read_epoch(pattern: str, budget: int | None) -> None:
    def train() -> None:
        for batch in batches(shuffle_memory=budget):
            for name in batch.columns():
                batch.column(name)

    run(pattern, train)


def read_in_order(files: list[str], converts: bool) -> None:
    for file in files:
        for batch in pq.ParquetFile(file).iter_batches(BATCH):
            for column in batch.columns if converts else ():
                column.to_numpy(zero_copy_only=False)


def read_stream(files: list[str]) -> None:
    import datasets

    stream = datasets.load_dataset("parquet", data_files=files, split="train", streaming=True)
    for _ in stream.shuffle(seed=0).with_format("numpy").iter(BATCH):
        pass


def speed(name: str, rounds: int, budget: int) -> list[dict[str, float]]:
    """Baton's time is that of the whole `fit`. A first round warms all of them up."""
    files = sorted(map(str, Path(name).iterdir()))
    ways: dict[str, Callable[[], None]] = {
        "in strata": partial(read_epoch, f"{name}/*", budget),
        "in full": partial(read_epoch, f"{name}/*", None),
        "pyarrow": partial(read_in_order, files, True),
        "pyarrow with no Python values": partial(read_in_order, files, False),
        "datasets": partial(read_stream, files),
    }
    return [{way: timed(work) for way, work in ways.items()} for _ in range(rounds + 1)][1:]


def resume(name: str, steps: list[int], rounds: int, budget: int) -> list[list[float]]:
    def walk(step: int) -> None:
        for _ in batches(steps=step, shuffle_memory=budget):
            pass
        session.report({}, baton.State().replicated("step", np.array([step])))

    def first_batch(step: int) -> float:
        began, ended = time.perf_counter(), []

        def train() -> None:
            batch = next(batches(steps=baton.endless))
            batch.column("text")
            ended.append(time.perf_counter())
            assert batch.step() == step

        run(f"{name}/*", train, f"at-{step}")
        return ended[0] - began

    for step in steps:
        run(f"{name}/*", partial(walk, step), f"at-{step}")
    return [[first_batch(step) for step in steps] for _ in range(rounds)]


def epoch(pattern: str, budget: int | None) -> dict[str, float]:
    baton.fit(baton.RunConfig(trial="start", trackers=[]), lambda: None)  # MPI starts only once.
    seconds = timed(partial(read_epoch, pattern, budget))
    return {"seconds": seconds, "peak": resource.getrusage(resource.RUSAGE_SELF).ru_maxrss << 10}


def train(folder: str, seeds: int) -> dict[str, list[float]]:
    """A perceptron with 128 hidden units, by plain SGD whose rate falls to 0."""

    def load(split: str, kind: str, header: int) -> Any:
        packed = next(Path(folder).glob(f"{split}-{kind}-*")).read_bytes()
        return np.frombuffer(gzip.decompress(packed), "u1", offset=header)

    labels, images = load("train", "labels", 8), load("train", "images", 16).reshape(-1, 784)
    order = np.argsort(labels, kind="stable")
    pixels = pa.FixedSizeListArray.from_arrays(images[order].ravel(), 784)
    pq.write_table(pa.table({"x": pixels, "y": labels[order]}), "sorted", row_group_size=250)
    test_x, test_y = load("t10k", "images", 16).reshape(-1, 784) / 255, load("t10k", "labels", 8)

    def fit_model(seed: int, options: dict[str, Any], accuracies: list[float]) -> None:
        random = np.random.default_rng(seed)
        first = random.normal(0, 0.05, (784, 128)).astype(np.float32)
        second = random.normal(0, 0.1, (128, 10)).astype(np.float32)
        stream = batches(global_size=64, epochs=2, **options)
        for batch in stream:
            x = batch.column("x") / np.float32(255)
            hidden = np.maximum(x @ first, 0)
            scores = hidden @ second
            error = np.exp(scores - scores.max(1, keepdims=True))
            error /= error.sum(1, keepdims=True)
            error[np.arange(len(x)), batch.column("y")] -= 1
            error *= 0.2 * (1 - batch.step() / (2 * stream.steps_per_epoch())) / len(x)
            first -= x.T @ ((error @ second.T) * (hidden > 0))
            second -= hidden.T @ error
        guesses = (np.maximum(test_x @ first, 0) @ second).argmax(1)
        accuracies.append(float((guesses == test_y).mean()))

    orders: dict[str, dict[str, Any]] = {
        "in full": {},
        "in 32 strata": {"shuffle_memory": 16 << 20},
        "in 8 strata, the fewest": {"shuffle_memory": 1},
        "in file order": {"shuffle": False},
    }
    found: dict[str, list[float]] = {name: [] for name in orders}
    for (name, options), seed in itertools.product(orders.items(), range(seeds)):
        run("sorted", partial(fit_model, seed, options, found[name]), seed=seed)
    return found


if __name__ == "__main__":
    tasks: list[Callable[..., Any]] = [write, speed, resume, epoch, train]
    task = next(one for one in tasks if one.__name__ == sys.argv[1])
    print(json.dumps(task(**json.loads(sys.argv[2]))))
