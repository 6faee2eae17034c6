"""What Baton aims for. A ratio is one of medians; targets with no figures are left out."""

import statistics
from collections.abc import Iterator
from typing import NamedTuple

from . import states
from .figures import (
    BATON,
    MEMCPY,
    NO_SAVE,
    OVERLAPPED,
    PLAIN_READ,
    RAW_WRITE,
    RESUMED,
    SHARED_MEMCPY,
    Figures,
    is_peer,
)

_RAY = "Ray Train"
_Medians = dict[str, dict[str, float]]


class Row(NamedTuple):
    label: str
    value: float
    unit: str = "x"
    target: str = ""
    is_met: bool = True


def _at_most(label: str, value: float, bound: float, unit: str = "x") -> Row:
    return Row(label, value, unit, f"at most {bound:.3g}", value <= bound)


def _at_least(label: str, value: float, bound: float, unit: str = "x") -> Row:
    return Row(label, value, unit, f"at least {bound:.3g}", value >= bound)


def _over_best_peer(label: str, medians: dict[str, float], name: str = BATON) -> tuple[str, float]:
    best = min(filter(is_peer, medians), key=medians.__getitem__)
    return f"{label} / best peer ({best})", medians[name] / medians[best]


def _ahead(label: str, ratio: float) -> Row:
    return Row(label, ratio, "x", "below 1", ratio < 1)


def _restores(medians: _Medians, state: str) -> Iterator[tuple[str, float]]:
    for measure in ("warm restore", "cold restore"):
        times = medians[f"{state}/{measure}"]
        yield _over_best_peer(f"{state}: {measure}", times)
        yield _over_best_peer(f"{state}: {measure} from the call of fit", times, RESUMED)


def _large(medians: _Medians) -> Iterator[Row]:
    stall, durable = medians["large/stall"], medians["large/durable"]
    around, compute = medians["large/stall around compute"], medians["large/compute"]
    yield _at_most("large: stall / memcpy", stall[BATON] / stall[MEMCPY], 0.7)
    yield _at_most(*_over_best_peer("large: stall", stall), 1 / 3)
    yield Row("large: stall / memcpy shared by the ranks", stall[BATON] / stall[SHARED_MEMCPY])
    yield _at_most("large: overlapped stall / memcpy", around[OVERLAPPED] / stall[MEMCPY], 0.1)
    yield Row(*_over_best_peer("large: overlapped stall", around, OVERLAPPED))
    for name in around:
        extra = 1e3 * (compute[name] - compute[NO_SAVE])
        yield Row(f"large: the compute after a save took longer ({name})", extra, "ms")
    limit = stall[MEMCPY] + durable[RAW_WRITE]
    yield _at_most("large: durable / (memcpy + raw write)", durable[BATON] / limit, 1.1)
    yield _ahead(*_over_best_peer("large: durable", durable))
    for label, ratio in _restores(medians, "large"):
        yield _at_most(label, ratio, 1)
    for measure in ("warm restore", "cold restore"):
        times = medians[f"large/{measure}"]
        yield Row(f"large: {measure} / one plain read", times[BATON] / times[PLAIN_READ])


def _other_state(medians: _Medians, state: str) -> Iterator[Row]:
    for measure in ("stall", "durable"):
        yield _ahead(*_over_best_peer(f"{state}: {measure}", medians[f"{state}/{measure}"]))
    for label, ratio in _restores(medians, state):
        yield _ahead(label, ratio)


def _first(medians: _Medians) -> Iterator[Row]:
    for when, label in {"trained": "after training", "at once": "at once"}.items():
        stalls = medians[f"first/{when}"]
        yield _at_most(f"first stall, {label} / a later one", stalls["first"] / stalls["later"], 2)


def _jobs(medians: _Medians) -> Iterator[Row]:
    for name, fraction in medians["slowdown"].items():
        label, percent = f"slowdown from a save a second ({name})", 100 * fraction
        yield Row(label, percent, "%") if name == RAW_WRITE else _at_most(label, percent, 3.5, "%")
    ours = [name for name in medians["report"] if name != _RAY]
    for name in ours:
        yield _at_most(f"report ({name})", 1e6 * medians["report"][name], 20, "us")
    for measure, factor in {"report": 200, "first_step": 30, "memory": 30}.items():
        for name in ours:
            ratio = medians[measure][_RAY] / medians[measure][name]
            yield _at_least(f"{measure.replace('_', ' ')}: Ray / {name}", ratio, factor)
    for measure, times in medians.items():
        if measure.startswith("all_reduce/"):
            bare = times["MPI_Allreduce"]
            label = f"all_reduce of {int(measure.partition('/')[2]):,} bytes / MPI_Allreduce"
            is_met = times[BATON] <= max(1.05 * bare, bare + 2e-6)
            yield Row(label, times[BATON] / bare, "x", "1.05, or 2 us more", is_met)


def _goodput(figures: Figures) -> Iterator[Row]:
    # The mean, since an interval that lost much must count.
    for name, samples in figures["goodput"].items():
        label, percent = f"mean goodput with kills ({name})", 100 * statistics.mean(samples)
        yield Row(label, percent, "%") if name == _RAY else _at_least(label, percent, 85, "%")


def rows(figures: Figures) -> Iterator[Row]:
    medians = {
        measure: {name: statistics.median(samples) for name, samples in contenders.items()}
        for measure, contenders in figures.items()
    }
    for state in states.TITLES:
        if BATON in medians.get(f"{state}/stall", {}):
            yield from _large(medians) if state == "large" else _other_state(medians, state)
    if "first/trained" in medians:
        yield from _first(medians)
    if "goodput" in medians:
        yield from _jobs(medians)
        yield from _goodput(figures)
