"""What the tests of `baton submit` do in the same way on every scheduler, real or not."""

import os
import subprocess
import time
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any, TypeVar

import pytest

from support.paths import program
from support.trainee import Trainee
from support.trial import journal_length, read_run

T = TypeVar("T")

ODD_WORDS = [
    *("two words", "", " ", "it's", '"quoted"', "back\\slash\\", "$HOME", "$(touch injected)"),
    *("`touch injected`", "'; touch injected; '", "*", "~", "!!", "{a,b}", "%j", ":", "done"),
    *("-n", "--", "--help", "a\tb\r\n", "\x01\x7f", "größe \u2018x\u2019", os.fsdecode(b"\xff")),
    *("\n#SBATCH --hold\n", "\n#PBS -h\n", "\n#BSUB -H\n", "\n#$ -h\n", "#$ -h"),
]
# Writes its arguments and $ODD to the file "words", each followed by a NUL.
WRITE_WORDS = ["sh", "-c", r'printf "%s\0" "$@" "$ODD" >words', "sh"]


class Cluster:
    """A scheduler whose clients are in `clients`, used from `folder`."""

    def __init__(self, scheduler: str, clients: Path, folder: Path) -> None:
        self.scheduler = scheduler
        self.folder = folder
        self.trainee = Trainee(folder / "runs")
        self.environment = {
            name: value
            for name, value in os.environ.items()
            if not name.startswith(("BATON_", "SLURM_", "SBATCH_", "PBS_", "LSB_", "SGE_"))
        } | {
            "PATH": f"{clients}:{program('baton').parent}:{os.environ['PATH']}",
            "OMPI_MCA_mpi_yield_when_idle": "1",
        }
        folder.mkdir(exist_ok=True)

    def is_idle(self) -> bool:
        """Whether no job runs or waits."""
        raise NotImplementedError

    def call(self, *command: object, check: bool = True) -> subprocess.CompletedProcess[str]:
        result = subprocess.run(
            [str(word) for word in command],
            cwd=self.folder,
            env=self.environment,
            stdin=subprocess.DEVNULL,
            capture_output=True,
            text=True,
            timeout=60,
            check=False,
        )
        assert result.returncode == 0 or not check, result.stderr
        return result

    def submit(self, command: Sequence[object], *flags: object, time: str = "10m") -> str:
        """Queues it on two ranks, and returns the job's id."""
        common = ["baton", "submit", "--scheduler", self.scheduler, "-n", 2, "--time", time]
        return self.call(*common, *flags, "--", *command).stdout.strip()

    def log(self) -> str:
        return "".join(path.read_text(errors="replace") for path in self.logs())

    def logs(self) -> list[Path]:
        return sorted([*self.folder.glob("*.log"), *self.folder.glob("*.out")])

    def attempts(self, trainee: Trainee | None = None) -> list[str]:
        """How each ended."""
        return [attempt["status"] for attempt in self.attempt_records(trainee)]

    def attempt_records(self, trainee: Trainee | None = None) -> list[dict[str, Any]]:
        return read_run((trainee or self.trainee).trial_dir)["attempts"]

    def wait_until(self, condition: Callable[[], T | None], timeout: float = 240) -> T:
        deadline = time.monotonic() + timeout
        while True:
            was_idle = self.is_idle()
            if value := condition():
                return value
            if was_idle or time.monotonic() > deadline:
                pytest.fail(f"{'no job is left' if was_idle else 'timed out'}:\n{self.log()}")
            self.pause()

    def wait_for_training(self, trainee: Trainee | None = None) -> None:
        self.wait_until(lambda: journal_length((trainee or self.trainee).trial_dir) >= 2)

    def wait(self) -> str:
        """Until no job is left. Returns the logs."""
        self.wait_until(self.is_idle)
        print(self.log())  # pytest shows it if the test fails.
        return self.log()

    def pause(self) -> None:
        time.sleep(0.3)

    def assert_passes_odd_words(self, *flags: object) -> None:
        value = "".join(ODD_WORDS)
        self.submit([*WRITE_WORDS, *ODD_WORDS], "--env", f"ODD={value}", *flags)
        self.wait()
        written = (self.folder / "words").read_bytes().split(b"\0")[:-1]
        assert written == [os.fsencode(word) for word in [*ODD_WORDS, value]]
        assert not (self.folder / "injected").exists()
