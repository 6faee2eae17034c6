"""What the adapters share: their interface, their settings and the naming of keys."""

from __future__ import annotations

import abc
import configparser
import contextlib
import hashlib
import os
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from pathlib import Path
from typing import Any, ClassVar

from .record import Record

# {"iteration", "step", "score_id", "time", "metrics", "images"}. The id is empty but for a score.
# An image is {"key", "file", "columns", "rows"}, and its files are named from the trial's folder.
Report = dict[str, Any]

_SPECIAL_NUMBERS = ("NaN", "Infinity", "-Infinity")


class RefusalError(Exception):
    """A retry will not help."""


@dataclass(frozen=True)
class Run:
    id: str
    experiment: str
    trial: str
    trial_dir: Path
    folder: Path
    params: dict[str, Any]
    started: float


class Adapter(abc.ABC):
    """One vendor. Only `begin`, and what follows it, may import the SDK."""

    module: ClassVar[str]
    packages: ClassVar[str]
    oldest: ClassVar[str]
    # Whether `begin` corrects the record by what the server holds.
    asks_server: ClassVar[bool] = False

    # Set by the constructor: what the run is called there, and the place that holds it.
    names: dict[str, str]
    destination: list[str]
    # None if the run is sent to a server.
    offline_folder: Path | None
    disabled = False

    def __init__(self, run: Run, options: dict[str, Any], last_names: dict[str, str]) -> None:
        self.run = run
        self._options = options
        self._last_names = last_names

    def choose(self, option: str, variable: str, default: str) -> str:
        """What the run last used counts too, since `baton sync` lacks the program's options."""
        given = self._options.get(option) or os.environ.get(variable)
        return given or self._last_names.get(option) or default

    def place_of(self, folder: Path) -> str:
        """A name for a folder that stays the same when the trial moves with it."""
        folder, trial = folder.resolve(), self.run.trial_dir.resolve()
        return str(folder.relative_to(trial) if folder.is_relative_to(trial) else folder)

    @staticmethod
    @abc.abstractmethod
    def secrets() -> list[str]:
        """The keys in the vendor's files."""

    @abc.abstractmethod
    def begin(self, record: Record, scratch: Path, busy: Callable[[], None]) -> None:
        """Starts the SDK. Offline, `scratch` is on the file system of the offline folder."""

    @abc.abstractmethod
    def log(self, report: Report) -> None:
        """Takes the next report, or a score of one that it has had."""

    def is_full(self) -> bool:
        """Whether to `end` and `begin` again before the next report."""
        return False

    def flush(self) -> bool:
        """Returns whether all that was logged is now stored. Raises if some never will be."""
        return False

    @abc.abstractmethod
    def end(self, status: str) -> dict[Path, Path]:
        """Stops the SDK, or raises if it lost data. Returns the renames that publish its files."""


def read_ini(files: Iterable[Path], section: str) -> dict[str, str]:
    """A later file wins. One that cannot be read is left for the SDK to complain of."""
    parser = configparser.ConfigParser(interpolation=None, strict=False)
    for file in files:
        with contextlib.suppress(configparser.Error, UnicodeError):
            parser.read(file, encoding="utf-8")
    items = parser.items(section) if parser.has_section(section) else []
    return {key: value.strip("\"'") for key, value in items}


def metric_value(value: Any) -> Any:
    """Undoes strict JSON, and makes a boolean something that can be drawn."""
    if isinstance(value, bool):
        return int(value)
    return float(value) if value in _SPECIAL_NUMBERS else value


def marked(text: str, key: str, limit: int) -> str:
    """`text`, cut to `limit` characters of which the last tell which key it stands for."""
    return f"{text[: limit - 9]}-{hashlib.sha256(key.encode()).hexdigest()[:8]}"
