import os
import re
import sys
import time
from collections.abc import Iterator
from pathlib import Path

from baton import _core
from baton._address import as_path
from baton._checkpoint import Checkpoint
from baton._errors import Refusal
from baton._fit import program_name

_PAUSE = 0.5


class Following(Iterator[Checkpoint]):
    """What `follow` returns. Its hold ends with its last checkpoint, or when it is dropped."""

    def __init__(self, trial: Path, core: _core.Follower, timeout: float) -> None:
        self.skipped: list[int] = []
        """The iterations of the checkpoints that were pruned before their turn."""
        self._trial, self._timeout = trial, timeout
        self._core: _core.Follower | None = core

    def __next__(self) -> Checkpoint:
        idle_since = time.monotonic()
        while self._core is not None:
            news = self._core.next()
            if news.checkpoint is not None:
                self._note_skipped(news.skipped)
                return Checkpoint(news.checkpoint)
            if news.status == "running":
                idle_since = time.monotonic()
            is_over = news.status in ("finished", "refused")
            is_idle = news.status != "running" and time.monotonic() - idle_since >= self._timeout
            if is_idle and not is_over:
                _core.say(f"no job came to {self._trial} in {self._timeout:g} s", False)
            if is_over or is_idle:
                self._core = None
                _core.end_following(self._trial, os.environ.get("BATON_PYTHON") or sys.executable)
                break
            time.sleep(_PAUSE)
        raise StopIteration

    def _note_skipped(self, iterations: list[int]) -> None:
        if not iterations:
            return
        self.skipped += iterations
        names = ", ".join(f"checkpoint_{iteration:06}" for iteration in iterations)
        _core.say(f"skipped {names}: pruned while this follower was behind or away", False)


def follow(
    trial: str | os.PathLike[str], *, name: str = "", backlog: int = 16, timeout: float = 60
) -> Following:
    """Yields each checkpoint of a trial once, oldest first, and ends when the run does.

    One counts as finished when the next is asked for. Until then it is held against pruning, as are
    the newest `backlog` after it. A follower goes on where the last of its `name` was, which by
    default is the script's. It waits `timeout` seconds for a job to start, or to start again.
    """
    place = as_path(trial).absolute()
    if _core.awaits_first_job(place):
        _core.say(f"{trial} has not begun. Waiting {timeout:g} s for its job", False)
        deadline = time.monotonic() + timeout
        while _core.awaits_first_job(place):
            if time.monotonic() > deadline:
                raise Refusal(f"cannot follow {trial}: no job has begun a trial there")
            time.sleep(_PAUSE / 10)
    name = name or re.sub(r"[^A-Za-z0-9_-]", "_", program_name())
    return Following(place, _core.Follower(place, name, backlog), timeout)
