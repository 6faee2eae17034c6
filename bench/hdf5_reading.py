"""Shuffled reading of an HDF5 file, beside a PyTorch DataLoader over h5py on the same cores.

usage: hdf5_reading.py PROGRAMS_FOLDER EMPTY_FOLDER

It installs PyTorch beside PROGRAMS_FOLDER, and runs itself again with that Python.
"""

import gzip
import os
import shutil
import statistics
import subprocess
import sys
import time
import warnings
from pathlib import Path
from typing import Any, NamedTuple

import h5py
import numpy as np

IMAGES = Path("/usr/share/datasets/fashion-mnist/train-images-idx3-ubyte.gz")
SAMPLES = 120_000  # 359 MiB, so that neither side can keep its chunks in a cache.
BATCH = 256
ROUNDS = 5
CACHE_BYTES = 128 << 20  # As much as Baton has for each rank.
CORES = len(os.sched_getaffinity(0))
LAYOUTS: dict[str, dict[str, Any]] = {
    "contiguous": {},
    "gzip, 1 sample a chunk": {"chunks": (1, 28, 28), "compression": "gzip"},
    "gzip, 16 samples a chunk": {"chunks": (16, 28, 28), "compression": "gzip"},
}


def switch_to_pytorch(prefix: Path) -> None:
    """PyPI's torch for Linux brings gigabytes of CUDA, so conda-forge's comes first."""
    python = prefix / "bin/python"
    if Path(sys.prefix) == prefix:
        return
    if not (prefix / "installed").exists():
        print(f"Installing PyTorch in {prefix}", flush=True)
        shutil.rmtree(prefix, ignore_errors=True)
        if shutil.which("micromamba"):
            create = ["micromamba", "create", "--yes", "--quiet", "--prefix", str(prefix)]
            packages = ["python=3.12", "pytorch-cpu", "h5py"]
            subprocess.run([*create, "--channel", "conda-forge", *packages], check=True)
        else:
            subprocess.run([sys.executable, "-m", "venv", prefix], check=True)
            subprocess.run([python, "-m", "pip", "install", "--quiet", "torch", "h5py"], check=True)
        (prefix / "installed").touch()
    os.execv(python, [str(python), *sys.argv])


def write(path: Path, options: dict[str, Any]) -> None:
    images = np.frombuffer(gzip.decompress(IMAGES.read_bytes()), "u1", offset=16)
    with h5py.File(path, "w") as file:
        file.create_dataset(
            "x", data=np.resize(images, (SAMPLES, 28, 28)) / np.float32(255), **options
        )
        file.create_dataset("y", data=np.arange(SAMPLES))


class BySample:
    """The usual Dataset: each worker opens the file once, and keeps its datasets."""

    def __init__(self, path: Path, cache_bytes: int | None) -> None:
        self.path = path
        self.cache = {"rdcc_nbytes": cache_bytes, "rdcc_nslots": 100_003} if cache_bytes else {}
        self.opened: tuple[h5py.Dataset, h5py.Dataset] | None = None

    def __len__(self) -> int:
        return SAMPLES

    def datasets(self) -> tuple[h5py.Dataset, h5py.Dataset]:
        if self.opened is None:
            file = h5py.File(self.path, "r", **self.cache)
            self.opened = file["x"], file["y"]
        return self.opened

    def __getitem__(self, index: int) -> tuple[np.ndarray, np.int64]:
        x, y = self.datasets()
        return x[index], y[index]


class ByBatch(BySample):
    """One h5py call for each column of a batch, whose indices h5py needs sorted."""

    def __getitems__(self, indices: list[int]) -> tuple[np.ndarray, np.ndarray]:
        x, y = self.datasets()
        rows = np.sort(indices)
        return x[rows], y[rows]


class Loader(NamedTuple):
    style: type[BySample]
    workers: int
    cache_bytes: int | None

    def __str__(self) -> str:
        return f"{self.workers} workers, {'a 128 MiB' if self.cache_bytes else 'the default'} cache"

    def rate(self, path: Path, seconds: float) -> float:
        """Samples a second, from the end of the start-up until the time or the epoch is over."""
        from torch.utils import data  # Only the second Python has it.

        loader = data.DataLoader(
            self.style(path, self.cache_bytes),
            batch_size=BATCH,
            shuffle=True,
            num_workers=self.workers,
            collate_fn=data.default_convert if self.style is ByBatch else None,
        )
        stream = iter(loader)
        for _ in range(1 + 2 * self.workers):  # What they read ahead while they started.
            next(stream)
        start = time.perf_counter()
        count = 0
        for _, labels in stream:
            count += len(labels)
            elapsed = time.perf_counter() - start
            if elapsed > seconds:
                break
        return count / elapsed


def best_loader(path: Path, style: type[BySample], is_chunked: bool) -> Loader:
    loaders = [
        Loader(style, workers, cache_bytes)
        for workers in sorted({0, max(1, CORES // 2), CORES, 2 * CORES})
        for cache_bytes in ([None, CACHE_BYTES] if is_chunked else [None])
    ]
    return max(loaders, key=lambda loader: loader.rate(path, seconds=1))


def baton_rate(programs: Path, path: Path) -> float:
    """One rank on each core, each with batches as large as a worker's."""
    mpirun = ["mpirun", "--allow-run-as-root", "--oversubscribe", "--bind-to", "none"]
    command = [*mpirun, "-n", CORES, programs / "bench_read_epoch", path, BATCH * CORES, 1]
    job = subprocess.run(
        list(map(str, command)), cwd=path.parent, capture_output=True, timeout=600, check=False
    )
    if job.returncode != 0:
        sys.exit(f"the job exited with {job.returncode}: {job.stderr.decode()}")
    shutil.rmtree(path.parent / "runs")
    seconds, label_sum = job.stdout.split()
    if int(label_sum) != sum(range(SAMPLES)):
        sys.exit("the job did not read each sample once")
    return SAMPLES / float(seconds)


def compare(programs: Path, path: Path, layout: str) -> None:
    write(path, LAYOUTS[layout])
    loaders = {
        name: best_loader(path, style, bool(LAYOUTS[layout]))
        for name, style in (("__getitem__", BySample), ("__getitems__", ByBatch))
    }
    rounds = [
        {"Baton": baton_rate(programs, path)}
        | {name: loader.rate(path, seconds=3) for name, loader in loaders.items()}
        for _ in range(ROUNDS)
    ]
    print(f"\n{layout}")
    print(f"  {'Baton':25}{statistics.median(rates['Baton'] for rates in rounds):10,.0f} a second")
    for name, loader in loaders.items():
        ratios = [rates["Baton"] / rates[name] for rates in rounds]
        ratio = statistics.median(ratios)
        print(
            f"  DataLoader, {name:13}{statistics.median(rates[name] for rates in rounds):10,.0f} "
            f"a second ({loader}); Baton has {ratio:.1f} times that ({min(ratios):.1f} to "
            f"{max(ratios):.1f})",
            flush=True,
        )


def main() -> None:
    programs, scratch = (Path(word).resolve() for word in sys.argv[1:])
    if not IMAGES.exists():
        sys.exit(f"{IMAGES} is missing. Run launch/install-deps example.")
    switch_to_pytorch(programs.parent / "pytorch")
    import torch  # Only the second Python has it.

    torch.set_num_threads(1)  # Idle threads that spin would take the cores from its workers.
    warnings.filterwarnings("ignore", "This DataLoader will create")  # More workers than cores.
    print(
        f"\nShuffled epochs of {SAMPLES:,} samples of float32[28, 28], from the page cache, on "
        f"{CORES} cores. Medians of {ROUNDS} rounds; "
        f"PyTorch {torch.__version__}, h5py {h5py.__version__}."
    )
    for layout in LAYOUTS:
        compare(programs, scratch / "train.h5", layout)


if __name__ == "__main__":
    main()
