"""Stand-ins for PBS, LSF and Grid Engine, which do what the vendors' manuals say.

Their qsub or bsub only spools the script. Whenever a test waits, the stand-in starts the jobs that
are spooled, holds them to their time limit, and requeues those that the scheduler would.
"""

import contextlib
import getopt
import os
import re
import shlex
import signal
import subprocess
import time
from dataclasses import dataclass
from pathlib import Path

from support.cluster import Cluster

_CLIENT = """#!/bin/bash
spool=$(dirname "$0")/../spool
id=101
until mkdir "$spool/$id" 2>/dev/null; do ((++id)); done
script=/dev/stdin
if [[ $# -gt 0 && -f ${{*: -1}} ]]; then script=${{*: -1}}; set -- "${{@:1:$#-1}}"; fi
cat "$script" >"$spool/$id/script"
env -0 >"$spool/$id/environment"
echo "$*" >"$spool/$id/flags"
touch "$spool/$id/new"
echo "{answer}"
"""


def _seconds(clock: str) -> int:
    return sum(int(part) * 60**i for i, part in enumerate(reversed(clock.split(":"))))


def _indices(text: str | None) -> list[int | None]:
    if text is None:
        return [None]
    first, last, step = re.fullmatch(r"(\d+)(?:-(\d+)(?::(\d+))?)?", text).groups()
    return list(range(int(first), int(last or first) + 1, int(step or 1)))


@dataclass
class _Task:
    """A job, or one element of an array."""

    spool: Path
    options: dict[str, str]  # The resources of -l are among them, by name.
    index: int | None
    process: subprocess.Popen[bytes] | None = None
    deadline: float = 0
    is_rerun: bool = False


class StandIn(Cluster):
    prefix: str
    client: str
    answer: str
    letters: str  # The options that the manual lists, for getopt.
    words: tuple[tuple[str, int], ...] = ()  # Those of several letters, and their arguments.
    cancel_signals: tuple[int, ...]

    def __init__(self, scheduler: str, root: Path) -> None:
        super().__init__(scheduler, root / "bin", root / "it's a $folder")
        self.exit_codes: list[int] = []
        self._root = root
        self._tasks: list[_Task] = []
        (root / "spool").mkdir()
        (root / "bin").mkdir()
        (root / "bin" / self.client).write_text(_CLIENT.format(answer=self.answer))
        (root / "bin" / self.client).chmod(0o755)
        (root / "hosts").write_text("localhost\n" * 2)
        self.environment |= {"OMPI_MCA_pml": "ob1", "OMPI_MCA_orte_tmpdir_base": str(root)}

    def is_idle(self) -> bool:
        for task in list(self._tasks):
            if (code := task.process.poll()) is None:
                assert time.monotonic() < task.deadline, "the job ran into its time limit"
                continue
            self.exit_codes.append(code)
            if task.is_rerun or self._requeues(task, code):
                self._start(task)
            else:
                self._tasks.remove(task)
        for mark in self._root.glob("spool/*/new"):
            mark.unlink()
            options = self._read_options(mark.parent)
            for index in _indices(self._array(options)):
                self._tasks.append(_Task(mark.parent, options, index))
                self._start(self._tasks[-1])
        return not self._tasks

    def pause(self) -> None:
        time.sleep(0.02)

    def signal(self, *numbers: int) -> None:
        """To the process group of each job."""
        for task in self._tasks:
            for number in numbers:
                with contextlib.suppress(ProcessLookupError):
                    os.killpg(task.process.pid, number)

    def cancel(self) -> None:
        """The script alone must keep it from being requeued."""
        self.signal(*self.cancel_signals)

    def preempt(self) -> None:
        """The scheduler ends a job as for a cancel, and requeues it if it is marked rerunnable."""
        for task in self._tasks:
            task.is_rerun = task.options.get("-r") in {"y", ""}
        self.cancel()

    def close(self) -> None:
        self.signal(signal.SIGKILL)
        for task in self._tasks:
            task.process.wait()

    def _read_options(self, spool: Path) -> dict[str, str]:
        lines = (spool / "script").read_text().split("\n")
        text = [line[len(self.prefix) :] for line in lines if line.startswith(self.prefix)]
        words = shlex.split(" ".join([*text, (spool / "flags").read_text()]))
        options = {}
        for word, count in self.words:
            if word in words:
                at = words.index(word)
                options[word] = " ".join(words[at + 1 : at + 1 + count])
                del words[at : at + 1 + count]
        pairs, rest = getopt.getopt(words, self.letters)
        assert not rest
        return options | dict(v.split("=", 1) if k == "-l" else (k, v) for k, v in pairs)

    def _start(self, task: _Task) -> None:
        entries = os.fsdecode((task.spool / "environment").read_bytes()).split("\0")[:-1]
        submitted = dict(entry.split("=", 1) for entry in entries)
        log = self._output(task)
        with log.open("a") as output:
            task.process = subprocess.Popen(
                ["/bin/bash", task.spool / "script"],
                cwd=self._root,
                env=self._variables(task, submitted),
                stdin=subprocess.DEVNULL,
                stdout=output,
                stderr=output,
                start_new_session=True,
            )
        task.deadline = time.monotonic() + self._limit(task.options)
        task.is_rerun = False

    def _output(self, _: _Task) -> Path:
        """PBS and LSF keep a job's output to themselves while it runs."""
        return self._root / "held-output"


class Pbs(StandIn):
    """qdel sends SIGTERM. No exit code requeues, and qrerun is only for operators."""

    prefix, client, answer = "#PBS", "qsub", "$id.server"
    letters = "A:J:N:S:VW:j:l:o:q:r:v:"
    cancel_signals = (signal.SIGTERM,)

    def _array(self, options: dict[str, str]) -> str | None:
        assert "-" in options.get("-J", "-"), "a range has two ends"
        return options.get("-J")

    def _limit(self, options: dict[str, str]) -> int:
        return _seconds(options["walltime"])

    def _requeues(self, *_: object) -> bool:
        return False

    def _variables(self, task: _Task, submitted: dict[str, str]) -> dict[str, str]:
        variables = submitted if "-V" in task.options else {}
        if "-v" in task.options:
            variables.update([task.options["-v"].split("=", 1)])
        if task.index is not None:
            variables["PBS_ARRAY_INDEX"] = str(task.index)
        element = "" if task.index is None else f"[{task.index}]"
        return variables | {
            "PBS_JOBID": f"{task.spool.name}{element}.server",
            "PBS_NODEFILE": str(self._root / "hosts"),
            "PBS_O_PATH": submitted["PATH"],
            "PATH": "/usr/bin:/bin",
        }


class Lsf(StandIn):
    """bkill sends SIGINT and then SIGTERM. The exit codes of -Q requeue."""

    prefix, client, answer = "#BSUB", "bsub", "Job <$id> is submitted to default queue <normal>."
    letters = "J:P:Q:R:W:n:o:q:r"
    words = (("-gpu", 1),)
    cancel_signals = (signal.SIGINT, signal.SIGTERM)

    def _array(self, options: dict[str, str]) -> str | None:
        match = re.search(r"\[(.*)\]", options["-J"])
        return match and match[1]

    def _limit(self, options: dict[str, str]) -> int:
        return _seconds(options["-W"]) * 60

    def _requeues(self, task: _Task, code: int) -> bool:
        return str(code) in task.options.get("-Q", "").split()

    def _variables(self, task: _Task, submitted: dict[str, str]) -> dict[str, str]:
        return submitted | {
            "LSB_JOBID": task.spool.name,
            "LSB_JOBINDEX": str(task.index or 0),
            "LSB_DJOB_HOSTFILE": str(self._root / "hosts"),
        }


class GridEngine(StandIn):
    """With -notify, qdel sends SIGUSR2 and a suspension SIGUSR1. Exit code 99 requeues."""

    prefix, client, answer = "#$", "qsub", "$id"
    letters = "A:N:S:Vj:l:o:q:r:t:"
    words = (("-pe", 2), ("-tc", 1), ("-cwd", 0), ("-notify", 0), ("-terse", 0))
    cancel_signals = (signal.SIGUSR2,)

    def _array(self, options: dict[str, str]) -> str | None:
        return options.get("-t")

    def _limit(self, options: dict[str, str]) -> int:
        assert "-notify" in options, "without it, the first signal is SIGKILL"
        return _seconds(options["h_rt"])

    def _requeues(self, _: _Task, code: int) -> bool:
        return code == 99

    def _variables(self, task: _Task, submitted: dict[str, str]) -> dict[str, str]:
        return (submitted if "-V" in task.options else {}) | {
            "SGE_ROOT": str(self._root),
            "JOB_ID": task.spool.name,
            "SGE_TASK_ID": str(task.index or "undefined"),
        }

    def _output(self, task: _Task) -> Path:
        name = task.options["-o"].replace("$JOB_ID", task.spool.name)
        return self.folder / name.replace("$TASK_ID", str(task.index))


STAND_INS = {"pbs": Pbs, "lsf": Lsf, "sge": GridEngine}
