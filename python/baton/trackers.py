"""What goes in `RunConfig.trackers`: the trackers that come with Baton, and your own."""

import abc
import enum
import os
import sys
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, TypeAlias

from baton import _core
from baton._arguments import enum_member
from baton._errors import Refusal
from baton._result import Result

__all__ = [
    "BuiltInTracker",
    "Pace",
    "TrackedImage",
    "TrackedReport",
    "TrackedRun",
    "Tracker",
    "comet",
    "mlflow",
    "tensorboard",
    "wandb",
]

BuiltInTracker: TypeAlias = _core.Tracker


def tensorboard() -> BuiltInTracker:
    """Writes event files in the trial's tensorboard/ folder."""
    return _core.tensorboard()


def mlflow(
    *, uri: str = "", run_name: str = "", upload_best_checkpoint: bool = False, live: bool = False
) -> BuiltInTracker:
    """Sends to an MLflow server. What is left empty comes from MLflow's own variables."""
    return _core.mlflow(uri, run_name, upload_best_checkpoint, live)


def wandb(
    *,
    project: str = "",
    entity: str = "",
    run_name: str = "",
    step_metric: str = "",
    offline: bool = False,
    live: bool = False,
    python: str | os.PathLike[str] = "",
) -> BuiltInTracker:
    """Feeds the W&B SDK in a side process, by default of this Python."""
    return _core.wandb(project, entity, run_name, step_metric, offline, live, _python(python))


def comet(
    *,
    project: str = "",
    workspace: str = "",
    run_name: str = "",
    offline_folder: str | os.PathLike[str] = "",
    live: bool = False,
    python: str | os.PathLike[str] = "",
) -> BuiltInTracker:
    """Feeds the Comet SDK in a side process, by default of this Python."""
    return _core.comet(project, workspace, run_name, offline_folder, live, _python(python))


def _python(chosen: str | os.PathLike[str]) -> str | os.PathLike[str]:
    return chosen or os.environ.get("BATON_PYTHON") or sys.executable


class Pace(enum.StrEnum):
    """When a report is due: once a checkpoint covers it, at once, or again after a resume too."""

    committed = "committed"
    live = "live"
    retracting = "retracting"


@dataclass(frozen=True)
class TrackedRun:
    """A run, as a tracker is told of it. `folder` is for files of the tracker's own."""

    id: str
    experiment: str
    trial: str
    trial_dir: Path
    folder: Path
    params: dict[str, Any]
    started: float


@dataclass(frozen=True)
class TrackedImage:
    """A PNG file. For a table it shows all cells, and `rows` has each cell's own file."""

    key: str
    file: Path
    columns: list[str]
    rows: list[list[Path]]


@dataclass(frozen=True)
class TrackedReport:
    """A line of the journal, or a score. Plot it by its `step`, which reports may share."""

    iteration: int
    time: float
    metrics: dict[str, Any]
    images: list[TrackedImage]
    step: int = 0
    score_id: str = ""


class Tracker(abc.ABC):
    """Follows the journal on a thread of rank 0. After an exception it is tried again."""

    @abc.abstractmethod
    def name(self) -> str:
        """Names its cursor: letters, digits, `-` and `_`."""

    def pace(self) -> Pace:
        """When reports are sent to it."""
        return Pace.committed

    def check(self) -> None:  # noqa: B027
        """Raises, before training starts, if it cannot work here."""

    def open(self, run: TrackedRun, cursor: int) -> int:
        """Returns the iteration to go on after. It may be called more than once."""
        return cursor

    @abc.abstractmethod
    def log(self, reports: Sequence[TrackedReport]) -> None:
        """Takes the next reports. After a crash, the last ones can come again."""

    def log_scores(self, scores: Sequence[TrackedReport]) -> None:  # noqa: B027
        """Takes metrics that were added to checkpoints whose reports it has had, in any order."""

    def close(self, result: Result) -> None:  # noqa: B027
        """Called last, once every report that is due has been sent."""


def _reports(rows: list[tuple[Any, ...]]) -> list[TrackedReport]:
    return [
        TrackedReport(iteration, time, metrics, [TrackedImage(*one) for one in images], step, score)
        for iteration, time, metrics, images, step, score in rows
    ]


class _Adapter:
    """Turns the plain values that C++ sends into the types above."""

    def __init__(self, tracker: Tracker) -> None:
        self._tracker = tracker
        self.check = tracker.check

    def open(self, run: tuple[Any, ...], cursor: int) -> int:
        held: int | None = self._tracker.open(TrackedRun(*run), cursor)
        return cursor if held is None else int(held)

    def log(self, reports: list[tuple[Any, ...]]) -> None:
        self._tracker.log(_reports(reports))

    def log_scores(self, scores: list[tuple[Any, ...]]) -> None:
        self._tracker.log_scores(_reports(scores))

    def close(self, result: dict[str, Any]) -> None:
        self._tracker.close(Result(result))


def _core_tracker(tracker: object) -> _core.Tracker:
    if isinstance(tracker, Tracker):
        name = tracker.name()
        pace = enum_member(_core.Pace, tracker.pace(), f'the tracker "{name}" has the pace')
        return _core.python_tracker(name, pace, _Adapter(tracker))
    if isinstance(tracker, _core.Tracker):
        return tracker
    raise Refusal(f"trackers has {tracker!r}, which is no tracker such as baton.trackers.mlflow()")
