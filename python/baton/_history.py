"""Journals as a table."""

import math
import os
import re
import warnings
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from baton import _core
from baton._address import as_path
from baton._errors import Refusal

_OWN_COLUMNS = ("trial", "step", "iteration", "attempt", "time")


def history(path: str | os.PathLike[str]) -> dict[str, list[Any]]:
    """The reports of a trial or an experiment, as columns that `pandas.DataFrame` takes.

    Each report is a row, with the scores that were added to its checkpoint. The columns are trial,
    step, iteration, attempt and time, an experiment's params as "params/lr", and the metrics. A
    metric whose name is taken gets the prefix "metrics/". A gap is NaN among numbers, and otherwise
    None. A trial without steps has its iteration there. It is safe while a job runs.
    """
    folder = as_path(path).resolve()
    is_experiment = not _is_trial(folder)
    rows: list[tuple[Any, ...]] = []
    params: list[dict[str, Any]] = []
    metrics: list[dict[str, Any]] = []
    for trial in _trials_in(folder) if is_experiment else [folder]:
        own_params = _core.read_params(trial)
        reports, damaged = _core.read_reports(trial)
        if damaged:
            lines = "a damaged line" if damaged == 1 else f"{damaged} damaged lines"
            warnings.warn(f"left out {lines} of {trial}/metrics.jsonl", stacklevel=2)
        if is_experiment and reports and own_params is None:
            warnings.warn(f"{trial}/run.json is damaged, so it has no params", stacklevel=2)
        rows += ((trial.name, *report[:-1]) for report in reports)
        metrics += (report[-1] for report in reports)
        if is_experiment:
            params += [own_params or {}] * len(reports)

    table = {name: [row[at] for row in rows] for at, name in enumerate(_OWN_COLUMNS)}
    table |= {f"params/{key}": column for key, column in _columns(params).items()}
    columns = _columns(metrics)
    for key, column in columns.items():
        name = key
        while name in table or (name != key and name in columns):
            name = f"metrics/{name}"
        table[name] = column
    return table


def _is_trial(folder: Path) -> bool:
    return (folder / "run.json").is_file() or (folder / "metrics.jsonl").is_file()


def _trials_in(experiment: Path) -> list[Path]:
    """With "2" before "10"."""
    if not experiment.is_dir():
        raise Refusal(f"{experiment} is no run: there is no such folder.")
    folders = (experiment / name for name in _core.list_folder(experiment))
    if not (trials := [one for one in folders if one.is_dir() and _is_trial(one)]):
        raise Refusal(
            f"{experiment} is no run: neither it nor a folder in it has a run.json. "
            "A trial's folder is <storage>/<experiment>/<trial>."
        )
    return sorted(trials, key=lambda one: re.sub(r"\d+", lambda n: n[0].zfill(20), one.name))


def _columns(rows: Sequence[dict[str, Any]]) -> dict[str, list[Any]]:
    columns: dict[str, list[Any]] = {}
    for at, row in enumerate(rows):
        for key, value in row.items():
            if key not in columns:
                columns[key] = [None] * len(rows)
            columns[key][at] = value
    for key, column in columns.items():
        if not any(isinstance(value, str | bool) for value in column):
            columns[key] = [math.nan if value is None else value for value in column]
    return dict(sorted(columns.items()))
