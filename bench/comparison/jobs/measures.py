"""Each function takes the folder of the built programs, an empty one, and whether to be quick."""

import itertools
import os
import random
import signal
import time
from pathlib import Path

from .. import states
from ..figures import BATON, OVERLAPPED, RAW_WRITE
from . import Figures
from .launch import CPP, PYTHON, RANKS, RAY, Job, baton_run, contender


def start_and_report(programs: Path, scratch: Path, quick: bool) -> Figures:
    """`first_step` and `report` in seconds, and `memory` in bytes. No job imports PyTorch."""
    figures: Figures = {"first_step": {}, "memory": {}, "report": {}}
    # Baton's starts are so short that three would be at the mercy of one hiccup.
    for name in [CPP, PYTHON, RAY] if quick else [CPP, PYTHON, CPP, PYTHON, RAY] * 3:
        seconds = 0.1 if quick else 2 if name == RAY else 0.5
        with contender(name, programs, scratch, "start", seconds) as job:
            stepped = max(event.moment for event in job.wait_for("stepped", RANKS))
            time.sleep(0.5)
            figures["first_step"].setdefault(name, []).append(stepped - job.launched)
            figures["memory"].setdefault(name, []).append(job.memory())
            (job.folder / "go").touch()
            job.finish()
            figures["report"].setdefault(name, []).extend(job.values("report"))
    return figures


def ray_checkpoints(programs: Path, scratch: Path, quick: bool) -> Figures:
    """`STATE/stall`, `/durable`, `/warm restore` and `/cold restore`, in seconds."""
    rounds = [1 if quick else 2 if state == "gpt2" else 7 for state in states.TITLES]
    figures: Figures = {}
    with contender(RAY, programs, scratch, "save", int(quick), *rounds) as job:
        job.finish()
        kinds = ["stall", "durable", "warm restore", "cold restore"]
        for key in map("/".join, itertools.product(states.TITLES, kinds)):
            values = job.values(key)  # Barriers keep the rounds apart.
            figures[key] = {RAY: [max(values[i : i + RANKS]) for i in range(0, len(values), RANKS)]}
    return figures


def _kill_repeatedly(job: Job, intervals: list[float]) -> list[tuple[float, float]]:
    """Returns the moment of each kill, and the step at which the job resumed after it."""
    kills = []
    resumed = job.wait_for("resumed", RANKS)
    last = time.monotonic()
    for interval in intervals:
        time.sleep(max(0, last + interval - time.monotonic()))
        last = time.monotonic()
        if len(job.events("resumed")) != len(resumed):
            raise RuntimeError("the job restarted although no rank was killed")
        os.kill(random.choice(resumed[-RANKS:]).pid, signal.SIGKILL)
        resumed = job.wait_for("resumed", len(resumed) + RANKS)
        kills.append((last, resumed[-1].value))
    return kills


def goodput(programs: Path, scratch: Path, quick: bool) -> Figures:
    """`goodput`: from each kill to the next, the CPU time of the steps that were kept / wall time.

    A step is a fixed amount of its thread's CPU time, so all else counts as lost: the restart, the
    steps since the last checkpoint, stalls, and whatever background work takes from the cores.
    """
    step_seconds, steps_per_save = (0.02, 2) if quick else (0.02, 50)
    # The first kill only starts the clock. The others are 10 s apart on average, and are spread
    # evenly over the second between two saves.
    intervals = [2.0, 3.0] if quick else [2.5, *(9.55 + kill / 10 for kill in range(10))]
    task = ["endure", 4 if quick else 256, step_seconds, steps_per_save]
    figures = {}
    for name in (CPP, RAY, PYTHON):
        with contender(name, programs, scratch, *task) as job:
            kills = itertools.pairwise(_kill_repeatedly(job, intervals))
            figures[name] = [(b[1] - a[1]) * step_seconds / (b[0] - a[0]) for a, b in kills]
    return {"goodput": figures}


def slowdown(programs: Path, scratch: Path, quick: bool) -> Figures:
    """`slowdown`: the fraction of each second that one save in it takes from a busy job."""
    program = programs.resolve() / "bench_timed_slowdown"
    with baton_run(programs, scratch, program, *((4, 1) if quick else (256, 21))) as job:
        job.finish()
        kinds = {BATON: "plain", OVERLAPPED: "fenced", RAW_WRITE: "raw"}
        return {"slowdown": {name: job.values(kind) for name, kind in kinds.items()}}


def all_reduce(programs: Path, scratch: Path, quick: bool) -> Figures:
    """`all_reduce/BYTES`: the seconds of a call. The samples pair up by position."""
    sizes = [8, 4096] if quick else [*(8**power for power in range(1, 9)), 64 << 20, 256 << 20]
    program = programs.resolve() / "bench_timed_all_reduce"
    with baton_run(programs, scratch, program, 5 if quick else 101, *sizes) as job:
        job.finish()
        return {
            f"all_reduce/{size}": {
                "Baton": job.values(f"baton/{size}"),
                "MPI_Allreduce": job.values(f"mpi/{size}"),
            }
            for size in sizes
        }


ALL = [start_and_report, ray_checkpoints, goodput, slowdown, all_reduce]
