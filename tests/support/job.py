"""Runs a program alone or under real mpirun, within a time limit, and leaves nothing behind.

outcome = run([program("counter"), "--steps", 5], ranks=3)

with Job([program("counter")], ranks="3,1") as job:
    job.wait_until(lambda: checkpoints(trial_dir))
    job.signal_rank(2, signal.SIGKILL)
    assert job.wait().code != 0
"""

import contextlib
import functools
import os
import signal
import subprocess
import tempfile
import time
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self, TypeVar

import pytest

from support.paths import SOURCE_DIR

T = TypeVar("T")

_ON_RANKS = SOURCE_DIR / "tests/tools/on-ranks"
_SKIPPED = 77
# Each rank notes which process it is, and then becomes the program.
_NOTE_RANK = 'read -r stat </proc/$$/stat; echo "$stat" >"$0/rank-$OMPI_COMM_WORLD_RANK"; exec "$@"'


@dataclass(frozen=True)
class Outcome:
    code: int  # Negative if a signal ended the first process itself.
    stdout: str
    stderr: str

    @property
    def output(self) -> str:
        return self.stdout + self.stderr


@dataclass(frozen=True)
class _Process:
    """A process id with its start time, which tells it from a later owner of that id."""

    pid: int
    session: int
    started: int

    @classmethod
    def parse(cls, stat: str) -> Self:
        fields = stat.rpartition(")")[2].split()
        return cls(pid=int(stat.split()[0]), session=int(fields[3]), started=int(fields[19]))

    @classmethod
    def find(cls, pid: int) -> Self | None:
        """None once the process has exited, even if nobody has reaped it yet."""
        try:
            stat = Path(f"/proc/{pid}/stat").read_text(errors="replace")
        except (FileNotFoundError, ProcessLookupError):
            return None
        return None if stat.rpartition(")")[2].split()[0] == "Z" else cls.parse(stat)

    def is_alive(self) -> bool:
        now = self.find(self.pid)
        return now is not None and now.started == self.started


@functools.cache
def _why_no_hosts() -> str:
    probe = subprocess.run(
        [_ON_RANKS, "1,1", "--", "true"], capture_output=True, text=True, timeout=60, check=False
    )
    return probe.stderr.strip() if probe.returncode == _SKIPPED else ""


class Job:
    """A running program. Use it in a `with`, whose end kills whatever is left of it.

    ranks: None for no mpirun; a number of ranks on this host; or the ranks of each simulated host,
        such as "3,1", which skips the test where the machine does not allow that.
    env: added to the environment of every rank, on every host.
    timeout: seconds from the start after which any wait fails the test.
    """

    def __init__(
        self,
        command: Sequence[object],
        *,
        ranks: int | str | None = None,
        mpirun_options: Sequence[str] = (),
        env: Mapping[str, object] | None = None,
        cwd: Path | None = None,
        timeout: float = 60,
    ) -> None:
        self._ranks = ranks
        self._has_hosts = "," in str(ranks)
        if self._has_hosts and (reason := _why_no_hosts()):
            pytest.skip(reason)

        self._scratch = tempfile.TemporaryDirectory(prefix="baton-job-")
        self._folder = Path(self._scratch.name)
        self._deadline = time.monotonic() + timeout
        added = {name: str(value) for name, value in (env or {}).items()}
        if ranks is not None:
            exports = [word for name in added for word in ("-x", name)]
            launcher = [_ON_RANKS, ranks, *exports, *mpirun_options, "--"]
            command = [*launcher, "sh", "-c", _NOTE_RANK, self._folder, *command]

        with (self._folder / "stdout").open("w") as out, (self._folder / "stderr").open("w") as err:
            self._process = subprocess.Popen(
                [str(word) for word in command],
                stdin=subprocess.DEVNULL,
                stdout=out,
                stderr=err,
                cwd=cwd,
                env=self._environment() | added,
                start_new_session=True,
            )

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._kill()
        print(self.output)  # pytest shows it if the test fails.
        self._scratch.cleanup()

    @property
    def pid(self) -> int:
        """That of the first process: mpirun, or the program if it runs alone."""
        return self._process.pid

    @property
    def output(self) -> str:
        """What it has printed so far: stdout, then stderr."""
        return self._read("stdout") + self._read("stderr")

    def is_running(self) -> bool:
        return self._process.poll() is None

    def rank_pid(self, rank: int) -> int:
        """Waits until that rank has started."""
        if self._ranks is None and rank == 0:
            return self.pid
        return self.wait_until(lambda: self._noted(self._folder / f"rank-{rank}")).pid

    def is_stopped(self, rank: int) -> bool:
        """Whether SIGSTOP holds that rank."""
        stat = Path(f"/proc/{self.rank_pid(rank)}/stat").read_text(errors="replace")
        return stat.rpartition(")")[2].split()[0] == "T"

    def signal(self, number: int) -> None:
        """Signals the first process."""
        self._process.send_signal(number)

    def signal_rank(self, rank: int, number: int) -> None:
        os.kill(self.rank_pid(rank), number)

    def wait_until(self, condition: Callable[[], T | None]) -> T:
        """Returns the condition's first true value. Fails the test if the job ends first."""
        while True:
            was_running = self.is_running()
            if value := condition():
                return value
            if not was_running:
                pytest.fail(f"the job exited with {self._process.returncode} before the condition")
            self._pause("the condition")

    def wait(self) -> Outcome:
        """Waits for the first process and for every rank, since ranks outlive a killed mpirun."""
        while self.is_running() or self._live_ranks():
            self._pause("the job to end")
        return Outcome(self._process.returncode, self._read("stdout"), self._read("stderr"))

    def _environment(self) -> dict[str, str]:
        inherited = {
            name: value
            for name, value in os.environ.items()
            if not name.startswith(("BATON_", "SLURM_"))
        }
        if self._has_hosts:
            return inherited
        # Open MPI's own files go with the job's, since a killed mpirun leaves them behind.
        return inherited | {
            "OMPI_MCA_orte_tmpdir_base": str(self._folder),
            "OMPI_MCA_btl_vader_backing_directory": str(self._folder),
            "OMPI_MCA_pml": "ob1",
        }

    def _read(self, stream: str) -> str:
        return (self._folder / stream).read_text(errors="replace")

    def _pause(self, waiting_for: str) -> None:
        if time.monotonic() > self._deadline:
            pytest.fail(f"timed out waiting for {waiting_for}")
        time.sleep(0.005)

    @staticmethod
    def _noted(note: Path) -> _Process | None:
        stat = note.read_text() if note.exists() else ""
        return _Process.parse(stat) if stat.endswith("\n") else None

    def _live_ranks(self) -> list[_Process]:
        noted = map(self._noted, self._folder.glob("rank-*"))
        return [rank for rank in noted if rank and rank.is_alive()]

    def _kill(self) -> None:
        doomed = self._live_ranks()
        # The sandbox has a watchdog that clears its hosts, and which must survive to do so.
        if not self._has_hosts:
            everyone = (_Process.find(int(path.name)) for path in Path("/proc").glob("[0-9]*"))
            doomed += [process for process in everyone if process and process.session == self.pid]
        self._process.kill()
        for process in doomed:
            with contextlib.suppress(ProcessLookupError):
                os.kill(process.pid, signal.SIGKILL)
        self._process.wait()
        deadline = time.monotonic() + 10
        while any(process.is_alive() for process in doomed) and time.monotonic() < deadline:
            time.sleep(0.005)


def run(command: Sequence[object], **options: Any) -> Outcome:
    """Runs a Job to its end."""
    with Job(command, **options) as job:
        return job.wait()
