"""Prints the stall of each way to save one state from a GPU, and the time of its restore.

usage: python -m comparison.saves.gpu STATE EMPTY_FOLDER

The contenders take turns. A restore reads from the page cache, and is checked.
"""

import abc
import shutil
import statistics
import sys
import time
import warnings
from collections.abc import Callable
from pathlib import Path
from typing import Any

import torch
import torch.distributed.checkpoint as dcp
from torch.distributed.checkpoint.staging import DefaultStager, StagingOptions

import baton
import baton.torch
from baton import session

from .. import states
from . import disk

ROUNDS = 7
WARM_UP_ROUNDS = 2

Tensors = dict[str, Any]


class Contender(abc.ABC):
    @abc.abstractmethod
    def save(self) -> None:
        """Returns when the tensors may change."""

    def settle(self) -> None:  # noqa: B027
        """Not timed: waits for the rest of the save."""

    @abc.abstractmethod
    def restore(self) -> None: ...

    def clean_up(self) -> None:  # noqa: B027
        """Not timed: clears the way for the next save."""


class BareCopy(Contender):
    """The limit: as many bytes in one piece, to and from pinned memory."""

    def __init__(self, tensors: Tensors) -> None:
        self._device = torch.cat([tensor.flatten() for tensor in tensors.values()])
        self._host = torch.empty_like(self._device, device="cpu", pin_memory=True)

    def save(self) -> None:
        self._host.copy_(self._device)

    def restore(self) -> None:
        self._device.copy_(self._host)


class Baton(Contender):
    def __init__(self, tensors: Tensors) -> None:
        self._state = baton.State()
        for name, tensor in tensors.items():
            baton.torch.add(self._state, name, tensor)

    def save(self) -> None:
        session.report({}, self._state)

    def settle(self) -> None:
        session.wait_for_checkpoint()
        self._folder = disk.wait_until_pruned()
        self.restore()  # Direct I/O has left the files out of the page cache.

    def restore(self) -> None:
        baton.Checkpoint.open(self._folder).restore(self._state)


class DistributedCheckpoint(Contender):
    """One stager for all saves, so that it can keep its pinned memory."""

    def __init__(self, tensors: Tensors, folder: Path, stager: Any) -> None:
        self._tensors, self._folder, self._stager = tensors, folder, stager
        self._planner = dcp.DefaultSavePlanner(enable_plan_caching=True)

    def save(self) -> None:
        self._pending = dcp.async_save(
            self._tensors,
            storage_writer=dcp.FileSystemWriter(self._folder),
            planner=self._planner,
            async_stager=self._stager,
        )

    def settle(self) -> None:
        self._pending.result()

    def restore(self) -> None:
        dcp.load(self._tensors, checkpoint_id=self._folder)

    def clean_up(self) -> None:
        shutil.rmtree(self._folder)


class TorchSave(Contender):
    def __init__(self, tensors: Tensors, path: Path) -> None:
        self._tensors, self._path = tensors, path
        torch.serialization.set_crc32_options(False)  # torch.load does not check them.

    def save(self) -> None:
        torch.save(self._tensors, self._path)

    def settle(self) -> None:
        disk.sync(self._path)

    def restore(self) -> None:
        for name, value in torch.load(self._path, "cpu", mmap=True, weights_only=True).items():
            self._tensors[name].copy_(value)

    def clean_up(self) -> None:
        self._path.unlink()


def contenders_for(tensors: Tensors, folder: Path) -> dict[str, Contender]:
    # Staging on a thread returns sooner, but the tensors may not change until it has ended.
    options = StagingOptions(use_pinned_memory=True, use_async_staging=False)
    caching_writer = dcp.FileSystemWriter(folder / "cached", cache_staged_state_dict=True)
    return {
        "one pinned copy": BareCopy(tensors),
        "Baton": Baton(tensors),
        "DCP, DefaultStager": DistributedCheckpoint(tensors, folder / "a", DefaultStager(options)),
        "DCP, caching writer": DistributedCheckpoint(tensors, folder / "b", caching_writer),
        "torch.save": TorchSave(tensors, folder / "state.pt"),
    }


def milliseconds(call: Callable[[], None]) -> float:
    torch.cuda.synchronize()
    began = time.perf_counter()
    call()
    torch.cuda.synchronize()
    return 1e3 * (time.perf_counter() - began)


def take_turn(contender: Contender, tensors: Tensors) -> tuple[float, float]:
    values = list(tensors.values())
    torch._foreach_add_(values, 1)
    expected = torch.cat([value.flatten() for value in values])
    stall = milliseconds(contender.save)
    contender.settle()
    if not isinstance(contender, BareCopy):
        torch._foreach_zero_(values)
    restore = milliseconds(contender.restore)
    if not torch.equal(torch.cat([value.flatten() for value in values]), expected):
        raise RuntimeError(f"{type(contender).__name__} restored other values than it saved")
    contender.clean_up()
    return stall, restore


def summary(times: tuple[float, ...]) -> str:
    return f"{statistics.median(times):9.1f} ({min(times):.1f} - {max(times):.1f})".ljust(30)


def measure(state: str, folder: Path) -> None:
    tensors = {name: tensor.cuda() for name, tensor in states.tensors(state, False).items()}
    contenders = contenders_for(tensors, folder)
    rounds = [
        {name: take_turn(contender, tensors) for name, contender in contenders.items()}
        for _ in range(WARM_UP_ROUNDS + ROUNDS)
    ]
    print(
        f"\n{states.TITLES[state]}: {torch.cuda.get_device_name()}, PyTorch {torch.__version__}, "
        f"threads: {torch.get_num_threads()}; ms, median (range) of {ROUNDS} rounds"
    )
    print(f"  {'':22}{'first stall':>12}{'stall':>9}{'restore':>30}")
    for name in contenders:
        stalls, restores = zip(*(one[name] for one in rounds[WARM_UP_ROUNDS:]), strict=True)
        print(f"  {name:22}{rounds[0][name][0]:12.1f}{summary(stalls)}{summary(restores)}".rstrip())


def main() -> int:
    if not torch.cuda.is_available():
        sys.exit(f"this benchmark needs a GPU, and the PyTorch of {sys.executable} sees none")
    warnings.filterwarnings("ignore", "torch.distributed is disabled")
    state, folder = sys.argv[1], Path(sys.argv[2])
    keep_one = baton.CheckpointConfig(keep=1)
    config = baton.RunConfig(storage=folder, checkpoints=keep_one, trackers=[])
    return baton.fit(config, lambda: measure(state, folder)).exit_code()


if __name__ == "__main__":
    sys.exit(main())
