import functools
import zlib
from collections.abc import Callable, Sequence
from pathlib import Path

import pytest

from support.job import Outcome, run
from support.trainee import Trainee
from support.trial import checkpoints, read_journal, read_state


class ShardedTrainee(Trainee):
    """On three ranks, with enough state for each to write a file. It saves every 5 steps."""

    def run(self, wrapper: Sequence[str] = (), ranks: int = 3, **options: object) -> Outcome:
        options = {"elements": 140_000} | options
        return run([*wrapper, *self.command(**options)], ranks=ranks, timeout=120)

    def checkpoint(self, iteration: int) -> Path:
        return self.trial_dir / f"checkpoints/checkpoint_{iteration:06}"

    def names(self) -> list[str]:
        return sorted(path.name for path in self.trial_dir.glob("checkpoints/*"))

    def end_state(self) -> object:
        state = read_state(list(checkpoints(self.trial_dir).values())[-1])
        reports = [(line["iteration"], line["metrics"]) for line in read_journal(self.trial_dir)]
        return reports, {name: zlib.crc32(value) for name, value in state.items()}


@pytest.fixture
def trainee(tmp_path: Path) -> ShardedTrainee:
    return ShardedTrainee(tmp_path / "runs")


@pytest.fixture(scope="session")
def unbroken(tmp_path_factory: pytest.TempPathFactory) -> Callable[[int], ShardedTrainee]:
    """A trial that met no fault, by its number of steps. Copy it to change it."""

    @functools.cache
    def after(steps: int) -> ShardedTrainee:
        trial = ShardedTrainee(tmp_path_factory.mktemp("unbroken"))
        assert trial.run(steps=steps).code == 0
        assert (trial.checkpoint(5) / "rank-00002.h5").exists()
        return trial

    return after
