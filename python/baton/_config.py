import enum
import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from datetime import timedelta
from typing import TypeAlias

from baton._checkpoint import Checkpoint
from baton._dataset import Dataset
from baton._metrics import Metrics
from baton.trackers import BuiltInTracker, Tracker, tensorboard

Seconds: TypeAlias = float | timedelta
# Told apart by its identity: a checkpoint that only this asks for is kept while it is the latest.
DEFAULT_INTERVAL = timedelta(minutes=30)


class Order(enum.StrEnum):
    """Which end of a metric is best."""

    max = "max"
    min = "min"


@dataclass(kw_only=True, slots=True)
class CheckpointConfig:
    """Which checkpoints to keep, and when `session.should_checkpoint` asks for one."""

    keep: int | None = None
    metric: str = ""
    order: Order | str | None = None
    interval: Seconds | None = DEFAULT_INTERVAL
    mean_time_between_failures: Seconds = 0
    keep_last: int | None = None
    archive_every: int | None = None
    earliest_good_tolerance: float | None = None
    export_best: bool = False
    simulate: bool = False
    file_per_node: bool | None = None


@dataclass(kw_only=True, slots=True)
class RecoveryConfig:
    """For the recovery points of `session.protect`. With an `interval` of 0 there are none."""

    interval: Seconds | None = None
    folder: str | os.PathLike[str] = "/dev/shm"


@dataclass(kw_only=True, slots=True)
class RunConfig:
    """The settings of a run, which lives in storage/experiment/trial.

    An empty `experiment` is the script's name, and an empty `trial` the scheduler's array index or
    "main". Rank 0's settings count, except that each rank reads its own `datasets`.
    """

    storage: str | os.PathLike[str] = "runs"
    experiment: str = ""
    trial: str = ""
    checkpoints: CheckpointConfig = field(default_factory=CheckpointConfig)
    datasets: Mapping[str, Dataset] = field(default_factory=dict)
    params: Metrics = field(default_factory=dict)
    may_change: Sequence[str] = ()
    seed: int = 0
    resume_from: str | os.PathLike[str] | Checkpoint | None = None
    time_limit: Seconds | None = None
    stop_timeout: Seconds = 120
    hang_timeout: Seconds = 1800
    trackers: list[Tracker | BuiltInTracker] = field(default_factory=lambda: [tensorboard()])
    tracker_timeout: Seconds = 30
    step_timeout: Seconds = 0
    recovery: RecoveryConfig = field(default_factory=RecoveryConfig)
