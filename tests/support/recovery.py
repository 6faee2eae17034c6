"""Runs the trainee with a protected state, and looks at its recovery points."""

import contextlib
import os
from pathlib import Path

from support.job import Job, Outcome
from support.supervised import baton_run, processes_naming
from support.trainee import Trainee
from support.trial import read_run

# Weights that need a rescue, and shards that are small enough to be copied at each step.
PROTECTED = {"protect": "fence", "elements": 100_000, "moments": 1000, "step_ms": 20}
PROTECTED |= {"steps": 12, "save_every": 12}
KILL = {"at": 8, "rank": 1, "do": "SIGKILL", "early": 1, "once": 1}
ONCE = ["--max-restarts", 0]


def starts(trial_dir: Path) -> list[int]:
    return [attempt["start_iteration"] for attempt in read_run(trial_dir)["attempts"]]


def ranks_of(storage: Path, *, standby: bool | None = None) -> dict[int, list[int]]:
    """The process ids of the trainees that use this storage, by rank."""
    found: dict[int, list[int]] = {}
    for pid in processes_naming(storage):
        with contextlib.suppress(OSError, KeyError):
            words = os.fsdecode(Path(f"/proc/{pid}/environ").read_bytes()).split("\0")
            variables = dict(word.partition("=")[::2] for word in words)
            is_wanted = standby in (None, "BATON_SUPERVISOR_STANDBY" in variables)
            if is_wanted and Path(f"/proc/{pid}/comm").read_text() == "trainee\n":
                found.setdefault(int(variables["OMPI_COMM_WORLD_RANK"]), []).append(pid)
    return found


class Protected(Trainee):
    """Its points are in a folder of the test's, and by default only a rescue makes one."""

    def __init__(self, folder: Path, trial: str = "main") -> None:
        super().__init__(folder / "runs", trial)
        self.points = folder / "points"
        self.env = {"BATON_RECOVERY_FOLDER": self.points, "BATON_RECOVERY_INTERVAL": "1h"}

    def job(self, *flags: object, ranks: int = 2, **options: object) -> Job:
        command = baton_run(self.command(**PROTECTED | options), *flags, ranks=ranks)
        return Job(command, env=self.env, timeout=120)

    def run(self, *flags: object, ranks: int = 2, **options: object) -> Outcome:
        with self.job(*flags, ranks=ranks, **options) as job:
            return job.wait()

    def crash(self, **options: object) -> None:
        """Leaves a rescued point at iteration 7."""
        assert self.run(*ONCE, **KILL | options).code == 1

    def starts(self) -> list[int]:
        return starts(self.trial_dir)

    def assert_unbroken(self, ranks: int = 2, **options: object) -> None:
        self.assert_is_as_if_unbroken(ranks, **PROTECTED | options | {"step_ms": 0})
