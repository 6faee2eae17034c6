"""What one rank sees while `baton.fit` runs its `train`.

Getters work from any thread. Collective functions belong to the thread that runs `train`, and all
ranks must call the same ones in the same order. Outside a session each function warns once and
returns a default, as if there were one rank and no run.
"""

import enum
import sys
import warnings
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, TypeVar

import numpy as np
from numpy.typing import NDArray

from baton import _core, _protect, _scope
from baton._arguments import enum_member
from baton._checkpoint import Checkpoint
from baton._errors import OutsideSessionWarning, Refusal
from baton._fence import CopyFence
from baton._image import core_image
from baton._metrics import Metrics
from baton._shard import DatasetShard
from baton._state import State

__all__ = [
    "Node",
    "Op",
    "TrialResources",
    "all_gather",
    "all_reduce",
    "barrier",
    "broadcast",
    "get_checkpoint",
    "get_communicator",
    "get_context",
    "get_dataset_shard",
    "get_experiment_name",
    "get_local_rank",
    "get_local_world_size",
    "get_node_rank",
    "get_trial_dir",
    "get_trial_id",
    "get_trial_name",
    "get_trial_resources",
    "get_world_rank",
    "get_world_size",
    "log_image",
    "log_table",
    "protect",
    "reduce",
    "report",
    "should_checkpoint",
    "wait_for_checkpoint",
]

_T = TypeVar("_T")


class Op(enum.StrEnum):
    """How `all_reduce` combines the ranks' values."""

    sum = "sum"
    min = "min"
    max = "max"


@dataclass(frozen=True)
class Node:
    """A host, with its ranks and the CPUs and GPUs that they may use."""

    host: str
    ranks: tuple[int, ...]
    cpus: int
    gpus: int


@dataclass(frozen=True)
class TrialResources:
    """What the job has to work with. The nodes are in the order of their node ranks."""

    nodes: list[Node]


def _warned(value: _T) -> _T:
    """Passes on the warning, if any, of the call that gave `value`."""
    if message := _core.take_warning():
        warnings.warn(message, OutsideSessionWarning, stacklevel=3)
    return value


def get_world_size() -> int:
    """The number of ranks."""
    return _warned(_core.get_world_size())


def get_world_rank() -> int:
    """This rank's number, from 0."""
    return _warned(_core.get_world_rank())


def get_local_rank() -> int:
    """This rank's index among the ranks of its node."""
    return _warned(_core.get_local_rank())


def get_local_world_size() -> int:
    """The number of ranks on this node."""
    return _warned(_core.get_local_world_size())


def get_node_rank() -> int:
    """The index of this rank's node."""
    return _warned(_core.get_node_rank())


def get_experiment_name() -> str:
    """The name of the experiment's folder."""
    return _warned(_core.get_experiment_name())


def get_trial_name() -> str:
    """The name of the trial's folder."""
    return _warned(_core.get_trial_name())


def get_trial_id() -> str:
    """Unique to the trial, and the same in every attempt."""
    return _warned(_core.get_trial_id())


def get_trial_dir() -> Path:
    """As rank 0 sees it. Other hosts may not share it."""
    return _warned(_core.get_trial_dir())


def get_trial_resources() -> TrialResources:
    """The job's nodes."""
    nodes = _warned(_core.get_trial_resources())
    return TrialResources(
        [Node(host, tuple(ranks), cpus, gpus) for host, ranks, cpus, gpus in nodes]
    )


def get_context() -> Any:
    """This module, for scripts that say `get_context().get_world_rank()` as with Ray Train."""
    return sys.modules[__name__]


def get_checkpoint() -> Checkpoint | None:
    """The checkpoint or recovery point that this attempt resumes from, already verified."""
    checkpoint = _warned(_core.get_checkpoint())
    if checkpoint is None:
        return None
    result = _scope.current.values["checkpoint"] = Checkpoint(checkpoint)
    result.discard("baton")  # Adapters' own notes, which a program need not read.
    return result


def get_dataset_shard(name: str = "") -> DatasetShard | Any:
    """This rank's part of a dataset. No name means the only one. None if the run has none."""
    # `Any` stands for None, as in typeshed: a program that gave a dataset need not check.
    shard = _warned(_core.get_dataset_shard(name))
    return None if shard is None else DatasetShard(shard)


def get_communicator() -> Any:
    """An mpi4py communicator of all ranks, for the program's own calls."""
    from mpi4py import MPI

    handle = _warned(_core.get_communicator())
    return MPI.COMM_SELF if handle is None else MPI.Intracomm(MPI.Comm.f2py(handle))


def should_checkpoint() -> bool:
    """Whether a stop is pending, the save interval has passed, or a stream is at its last batch.

    The same on every rank. It is collective if no other collective call was made for some steps.
    """
    is_due = _warned(_core.is_save_due()) and not any(hold() for hold in _scope.current.save_holds)
    return is_due or _core.has_unsaved_end()


def report(
    metrics: Metrics,
    checkpoint: State | Checkpoint | None = None,
    *,
    fence: CopyFence | None = None,
) -> dict[str, Any]:
    """Adds an iteration to the journal, and returns the reduced metrics. Collective.

    With a State, which every rank must pass, it also saves that, and the arrays may change as soon
    as it returns. With a `Checkpoint.from_directory`, it puts those files into the run, and ranks
    that have none pass None. If a stop is pending, a report that saves raises `baton.Stop`.
    With a `fence`, it returns before a State's large arrays are copied.
    """
    scope = _scope.current
    if checkpoint is None or not (around := scope.values.get("around_save")):
        reduced = _report(metrics, checkpoint, fence)
    else:
        with around(checkpoint):  # An adapter adds what it needs at a resume.
            reduced = _report(metrics, checkpoint, fence)
    scope.reports += 1
    return _warned(reduced)


def _report(
    metrics: Metrics, checkpoint: State | Checkpoint | None, fence: CopyFence | None
) -> dict[str, Any]:
    if isinstance(checkpoint, State) and fence is not None:
        entries = checkpoint._bind_save(is_fenced=True)
        return _core.report_overlapping(metrics, entries, fence._core)
    if isinstance(checkpoint, State):
        return _core.report_state(metrics, checkpoint._bind_save())
    if checkpoint is not None and not isinstance(checkpoint, Checkpoint):
        kind = type(checkpoint).__name__
        raise Refusal(f"report takes a baton.State or a baton.Checkpoint, not a {kind}")
    return _core.report_files(metrics, None if checkpoint is None else checkpoint._core)


def protect(state: State, *, fence: CopyFence | None = None) -> None:
    """From now on every report declares `state` consistent. Collective.

    Baton keeps recovery points of it in the nodes' memory, and a stop saves it. With a `fence`, a
    dead rank costs no step: call `fence.wait()` before each update. The protection ends with it.
    """
    if not isinstance(state, State):
        raise Refusal(f"protect takes a baton.State, not a {type(state).__name__}")
    if fence is not None and not isinstance(fence, CopyFence):
        raise Refusal(f"the fence must be a baton.CopyFence, not a {type(fence).__name__}")
    if fence is not None and sys.getrefcount(fence) <= 2:  # The parameter, and the argument.
        raise Refusal("keep the fence in a variable, and call fence.wait() before each update")
    _protect.protect(lambda: state, fence, is_adapter=False)
    _warned(None)


def reduce(metrics: Metrics) -> dict[str, Any]:
    """Combines metrics as `report` does, but reports nothing. Collective.

    A reduced entry stays a `baton.Reduced`, with its `value` and the `weight` of all ranks.
    """
    return _warned(_core.reduce(metrics))


def wait_for_checkpoint() -> None:
    """Blocks until the last reported checkpoint is durable. Collective."""
    _core.wait_for_checkpoint()
    _warned(None)


def log_image(key: str, image: Any) -> None:
    """On rank 0, stores an array or a `baton.Image` as a PNG that the next report names."""
    _core.log_image(key, core_image(image))
    _warned(None)


def log_table(key: str, columns: Sequence[str], rows: Sequence[Sequence[Any]]) -> None:
    """As `log_image`, for rows that have one image for each column."""
    _core.log_table(key, columns, [[core_image(cell) for cell in row] for row in rows])
    _warned(None)


def all_reduce(values: _T, op: Op | str = Op.sum) -> _T:
    """Reduces an array over all ranks in place, and returns it. Collective."""
    _core.all_reduce(values, enum_member(_core.Op, op, "all_reduce was given the op"))
    return _warned(values)


def broadcast(values: _T, root: int = 0) -> _T:
    """Gives an array the values that rank `root` has, and returns it. Collective."""
    _core.broadcast(values, root)
    return _warned(values)


def all_gather(values: Any) -> NDArray[Any]:
    """Every rank's array or number, joined along the first axis in rank order. Collective."""
    return _warned(_core.all_gather(values if hasattr(values, "__dlpack__") else np.array(values)))


def barrier() -> None:
    """Returns once every rank has called it. Collective."""
    _core.barrier()
    _warned(None)
