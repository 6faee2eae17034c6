"""Fetches a Loader's samples, and shields DataLoader workers from stop signals."""

import contextlib
import ctypes
import hashlib
import os
import random
import signal
import struct
import sys
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from torch.utils.data import Subset, get_worker_info

from baton import _core, _scope

_STOP_SIGNALS = (signal.SIGUSR1, signal.SIGUSR2, signal.SIGTERM, signal.SIGINT)
_PR_SET_PDEATHSIG = 1
_SAMPLE, _COLLATE = range(2)


@dataclass(frozen=True)
class Fetcher:
    """The dataset that torch's DataLoader sees. An item is this rank's whole batch of one step."""

    dataset: Any
    collate: Callable[[Any], Any]
    seed: int

    def __getitem__(self, task: tuple[int, list[int]]) -> Any:
        step, indices = task
        source, places = self.dataset, indices
        # Unwrap a Subset: it always has __getitems__, which would rule out a seed per sample.
        while type(source) is Subset:
            source, places = source.dataset, [source.indices[place] for place in places]

        if fetch_all := getattr(source, "__getitems__", None):
            self._reseed(_SAMPLE, step, indices[0])
            samples = fetch_all(places)
        else:
            samples = []
            for index, place in zip(indices, places, strict=True):
                self._reseed(_SAMPLE, step, index)
                samples.append(source[place])
        self._reseed(_COLLATE, step, indices[0])
        return self.collate(samples)

    def _reseed(self, purpose: int, step: int, index: int) -> None:
        # Do not change this derivation: stored runs depend on it. Each generator gets its own seed,
        # since all three are Mersenne Twisters and would otherwise draw the same numbers.
        key = struct.pack("<4Q", self.seed, purpose, step, index)
        seeds = struct.unpack("<QQI", hashlib.blake2b(key, digest_size=20).digest())
        torch.default_generator.manual_seed(seeds[0])  # torch.manual_seed would seed the GPUs too.
        random.seed(seeds[1])
        np.random.seed(seeds[2])


def identity(data: Any) -> Any:
    return data


@contextlib.contextmanager
def preserving_generators() -> Iterator[None]:
    """Undoes what a Fetcher does to this process's generators."""
    states = torch.get_rng_state(), random.getstate(), np.random.get_state(legacy=False)
    try:
        yield
    finally:
        torch.set_rng_state(states[0])
        random.setstate(states[1])
        np.random.set_state(states[2])


@contextlib.contextmanager
def blocking_stop_signals() -> Iterator[None]:
    """Workers that start within this get no stop signal until `start_worker` has run."""
    before = signal.pthread_sigmask(signal.SIG_BLOCK, _STOP_SIGNALS)
    try:
        yield
    finally:
        signal.pthread_sigmask(signal.SIG_SETMASK, before)


def start_worker(rank_pid: int | None, then: Callable[[int], object] | None, worker: int) -> None:
    """Makes a worker ignore stop signals, and then calls the program's own `worker_init_fn`.

    Launchers signal a whole process group, and the rank needs its workers until it has saved.
    With `rank_pid`, the kernel kills the worker with the rank. Torch's own check takes seconds, and
    misses a worker that is stuck.
    """
    _core.leave_signals_to_parent()
    signal.pthread_sigmask(signal.SIG_UNBLOCK, _STOP_SIGNALS)
    if rank_pid is not None:
        ctypes.CDLL(None).prctl(_PR_SET_PDEATHSIG, ctypes.c_ulong(signal.SIGKILL))
        if os.getppid() != rank_pid:
            os._exit(1)
    # Show the program its own dataset in place of the Fetcher. The info object is frozen.
    info: Any = get_worker_info()
    object.__setattr__(info, "dataset", info.dataset.dataset)
    if then is not None:
        then(worker)


def shield_forked_workers() -> None:
    """A DataLoader's worker puts torch's handler of SIGTERM over Baton's. This puts Baton's back.

    Torch has no public hook for it. Without the private one, workers are left as torch makes them.
    """
    module: Any = sys.modules.get("torch.utils.data._utils.signal_handling")
    original = getattr(module, "_set_worker_signal_handlers", None)
    if original is None:
        return

    def set_handlers(*arguments: Any, **options: Any) -> None:
        with blocking_stop_signals():
            original(*arguments, **options)
            if _scope.current.is_in_train:
                _core.leave_signals_to_parent()

    module._set_worker_signal_handlers = set_handlers
