"""Reads what the W&B and Comet SDKs write offline, and finds the side process that runs them."""

import contextlib
import json
import os
import subprocess
import time
import zipfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from support.job import Job


def _items(items: list[dict[str, Any]]) -> dict[str | tuple[str, ...], Any]:
    """By key, or for a nested value by its path."""
    paths = [tuple(item.get("nested_key") or [item["key"]]) for item in items]
    assert len(set(paths)) == len(paths)
    return {
        path if len(path) > 1 else path[0]: json.loads(item["value_json"])
        for path, item in zip(paths, items, strict=True)
    }


class WandbRun:
    """The one run file that `wandb sync` would find in the trial's folder."""

    def __init__(self, trial_dir: Path) -> None:
        (self.file,) = trial_dir.glob("wandb/*/*.wandb")
        command = [os.environ["BATON_PYTHON"], "-P", Path(__file__).with_name("wandb_dump.py")]
        lines = subprocess.check_output([*command, self.file], timeout=120).splitlines()
        self._records = [json.loads(line) for line in lines]
        self.run = self.all("run")[0]
        self.rows = [_items(record["item"]) for record in self.all("history")]
        self.config = self._merged("config")
        self.summary = self._merged("summary")
        (ending,) = self.all("exit")
        self.exit_code = ending.get("exit_code", 0)

    def all(self, kind: str) -> list[dict[str, Any]]:
        return [record[kind] for record in self._records if kind in record]

    def series(self, key: str) -> list[tuple[int, Any]]:
        return [(row["_step"], row[key]) for row in self.rows if key in row]

    def _merged(self, kind: str) -> dict[Any, Any]:
        updates = [_items(record.get("update", [])) for record in self.all(kind)]
        return {key: value for update in updates for key, value in update.items()}


class CometRun:
    """All archives in a folder, in the order in which a shell gives them to `comet upload`."""

    def __init__(self, folder: Path) -> None:
        self.archives = sorted(folder.glob("*.zip"))
        self.experiments: list[dict[str, Any]] = []
        self.messages: list[dict[str, Any]] = []
        self.files: dict[str, bytes] = {}
        for path in self.archives:
            with zipfile.ZipFile(path) as archive:
                self.files |= {name: archive.read(name) for name in archive.namelist()}
            self.experiments.append(json.loads(self.files["experiment.json"]))
            self.messages += map(json.loads, self.files["messages.json"].splitlines())
        self.params = {param["paramName"]: param["paramValue"] for param in self.all("param")}
        others = (message["payload"] for message in self.messages if message["type"] == "log_other")
        self.others = {other["key"]: other["value"] for other in others}

    def all(self, kind: str) -> list[dict[str, Any]]:
        return [message["payload"][kind] for message in self.messages if kind in message["payload"]]

    def series(self, key: str) -> list[tuple[int, Any]]:
        named = (metric for metric in self.all("metric") if metric["metricName"] == key)
        return [(metric["step"], metric["metricValue"]) for metric in named]


def side_process(job: Job) -> int:
    """The id of the rank's side process. Call it once the tracker is open."""
    tasks = Path(f"/proc/{job.rank_pid(0)}/task")
    children = [pid for file in tasks.glob("*/children") for pid in file.read_text().split()]
    (pid,) = (pid for pid in children if b"baton_" in Path(f"/proc/{pid}/cmdline").read_bytes())
    return int(pid)


def has_ended(pid: int) -> bool:
    with contextlib.suppress(FileNotFoundError, ProcessLookupError):
        return Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()[0] == "Z"
    return True


def wait_for_end(pid: int, seconds: float = 90) -> None:
    deadline = time.monotonic() + seconds
    while not has_ended(pid):
        assert time.monotonic() < deadline, "the side process lingers"
        time.sleep(0.02)


def has_been_sent(trial_dir: Path, tracker: str, iteration: int) -> bool:
    """Whether Baton's cursor has reached the iteration."""
    with contextlib.suppress(FileNotFoundError):
        text = (trial_dir / f"trackers/{tracker}.json").read_text()
        return bool(text) and json.loads(text)["iteration"] >= iteration
    return False


def stand_in_sdk(folder: Path, module: str, source: str) -> dict[str, Path]:
    """The variable that puts this in the SDK's place."""
    folder.mkdir(exist_ok=True)
    (folder / f"{module}.py").write_text(source)
    return {"PYTHONPATH": folder}


def all_bytes(folder: Path) -> Iterator[bytes]:
    """Of every file, and of every file in an archive."""
    for path in filter(Path.is_file, folder.rglob("*")):
        yield path.read_bytes()
        if path.suffix == ".zip":
            with zipfile.ZipFile(path) as archive:
                yield from map(archive.read, archive.namelist())
