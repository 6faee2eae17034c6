"""Weights & Biases.

Online, the SDK gives up on an upload without raising. So only the server's last step says what has
arrived, and the SDK's log is watched for losses. Offline, the SDK cannot go on with a run file, and
two files with one id overwrite each other when they are uploaded. So each attempt writes the whole
run anew, from a copy of the reports that is kept beside the record.

W&B takes only a rising `_step`, so curves are drawn against a key of the rows. Each report and each
score is a row, whose `_step` is the last iteration plus the number of scores so far.
"""

from __future__ import annotations

import contextlib
import importlib.util
import json
import netrc
import os
import re
import shlex
import shutil
import sys
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

from .adapter import Adapter, RefusalError, Report, Run, marked, metric_value, read_ini
from .record import Record, sync_tree

_STATUS_KEY = "baton_status"
_STEP_KEY = "baton_step"
_SCORES_KEY = "baton_scores"
_OWN_AXES = ("iteration", _STEP_KEY)
_RESERVED = re.compile(r"(user/)*(_.*|iteration|baton_(status|step|scores))", re.DOTALL)
_FILE_NAME = re.compile(r"\w[\w .-]*(/\w[\w .-]*)*", re.ASCII)
# What the SDK's log says when it drops reports, and what the server says of a deleted run's id.
_LOSS = re.compile(r'filestream: (fatal error|run history line too long)[^"\n]*')
_DELETED = "was previously created and deleted"
# These would tie the SDK to another process's run.
_FOREIGN_VARIABLES = ("SERVICE", "RESUME", "RESUME_FROM", "FORK_FROM", "SWEEP_ID", "LAUNCH")
# The rest would describe the side process.
_SETTINGS = {
    "silent": True,
    "symlink": False,
    "console": "off",
    "save_code": False,
    "disable_code": True,
    "disable_git": True,
    "disable_job_creation": True,
    "sagemaker_disable": True,
    "x_disable_meta": True,
    "x_disable_stats": True,
    "x_disable_machine_info": True,
    "x_save_requirements": False,
}


def _key(key: str) -> str:
    """Keeps clear of the SDK's keys and Baton's. No two keys become one."""
    return f"user/{key}" if _RESERVED.fullmatch(key) else key


def _media_key(key: str, row: dict[str, Any]) -> str:
    """The SDK names files after it."""
    name = _key(key)
    if len(name) > 80 or not _FILE_NAME.fullmatch(name):
        name = marked("image-" + re.sub(r"[^A-Za-z0-9]+", "-", key), key, 80)
    free, count = name, 1
    while free in row:
        count += 1
        free = f"{name}-{count}"
    return free


def _lower_service() -> None:
    """The SDK's service has a session of its own, to which Linux gives a full share of a core."""
    for process in Path("/proc").glob("[0-9]*"):
        with contextlib.suppress(OSError):
            _, parent, _, session = (process / "stat").read_bytes().rpartition(b")")[2].split()[:4]
            if int(parent) == os.getpid() and int(session) == int(process.name):
                (process / "autogroup").write_text("19")


class Wandb(Adapter):
    module = "wandb"
    packages = "wandb pillow"
    oldest = "0.19.10"
    asks_server = True

    def __init__(self, run: Run, options: dict[str, Any], last_names: dict[str, str]) -> None:
        super().__init__(run, options, last_names)
        root = os.environ.get("WANDB_DIR")
        home = Path(os.environ.get("WANDB_CONFIG_DIR") or "~/.config/wandb").expanduser()
        files = read_ini([home / "settings", Path(root or ".", "wandb/settings")], "default")
        mode = os.environ.get("WANDB_MODE") or files.get("mode")
        self.disabled = mode == "disabled"
        self.names = {
            "project": self.choose(
                "project",
                "WANDB_PROJECT",
                files.get("project") or re.sub(r"[/\\#?%:]", "-", run.experiment)[:128],
            ),
            "entity": self.choose("entity", "WANDB_ENTITY", files.get("entity", "")),
            "run_name": self.choose("run_name", "WANDB_NAME", run.trial),
            "step_metric": options["step_metric"] or last_names.get("step_metric") or _STEP_KEY,
        }
        if options["offline"] or mode in ("offline", "dryrun"):
            folder = options.get("offline_folder") or Path(root or run.trial_dir, "wandb")
            self.offline_folder = Path(folder).expanduser().absolute()
            self.destination = [self.place_of(self.offline_folder)]
        else:
            self.offline_folder = None
            server = os.environ.get("WANDB_BASE_URL") or files.get("base_url", "")
            self.destination = [server, self.names["entity"], self.names["project"]]

    @staticmethod
    def secrets() -> list[str]:
        try:
            hosts = netrc.netrc(os.environ.get("NETRC") or Path.home() / ".netrc").hosts
        except (OSError, ValueError, RuntimeError, netrc.NetrcParseError):
            return []
        return [password or "" for _, _, password in hosts.values()]

    def begin(self, record: Record, scratch: Path, busy: Callable[[], None]) -> None:
        for name in _FOREIGN_VARIABLES:
            os.environ.pop(f"WANDB_{name}", None)
        os.environ["WANDB_CACHE_DIR"] = str(scratch / "cache")
        self._tables = scratch / "tables"
        if self.offline_folder is not None:
            os.environ.pop("WANDB_API_KEY", None)
            # The run file names a table's files by their whole path, so they cannot be moved.
            parent = self.offline_folder / f"tables-{self.run.id}"
            for folder in parent.glob("*"):
                if folder.name != str(record.parts):
                    shutil.rmtree(folder, ignore_errors=True)
            self._tables = parent / str(record.parts + 1)
        os.environ["WANDB_DATA_DIR"] = str(self._tables)

        self._scratch = scratch
        self._log_read: dict[Path, int] = {}
        while not self._start_sdk(record):
            record.deletions += 1
            record.start_over()
        self._describe_run()
        self._record = record
        self._iteration = self._scores = 0  # What the run has.
        if self.offline_folder is None:
            self._compare_with_server(record)
        else:
            self._replay(record, busy)

    def _start_sdk(self, record: Record) -> bool:
        """False if the user has deleted the run, whose id the server then never takes again."""
        import wandb

        self._sdk = wandb
        is_online = self.offline_folder is None
        run_id = f"{self.run.id}-{record.deletions + 1}" if record.deletions else self.run.id
        mode = os.environ["WANDB_MODE"] = "online" if is_online else "offline"
        try:
            self._run = wandb.init(
                id=run_id,
                project=self.names["project"],
                entity=self.names["entity"] or None,
                name=self.names["run_name"],
                dir=str(self._scratch),
                mode=mode,
                resume="allow" if is_online else None,
                settings=wandb.Settings(**_SETTINGS),
            )
        except wandb.errors.Error as error:
            # The SDK retries that answer until its time is up, and some releases only log it.
            if f"{run_id} {_DELETED}" in f"{error}{self._news_in_log()}":
                wandb.teardown()
                return False
            if isinstance(error, (wandb.errors.UsageError, wandb.errors.AuthenticationError)):
                raise RefusalError(str(error)) from error
            if re.search(r"error 40[13]\b", str(error)):
                raise RefusalError(f"{error}. Check the API key and the entity") from error
            raise
        _lower_service()
        return True

    def _news_in_log(self) -> str:
        """The whole lines that the SDK's service has logged since the last call."""
        news = b""
        for path in self._scratch.glob("wandb/*run-*/logs/debug-internal.log"):
            with path.open("rb") as log:
                log.seek(self._log_read.get(path, 0))
                lines = b"".join(log.read().rpartition(b"\n")[:2])
            self._log_read[path] = self._log_read.get(path, 0) + len(lines)
            news += lines
        return news.decode(errors="replace")

    def _describe_run(self) -> None:
        params = {_key(key): value for key, value in self.run.params.items()}
        self._run.config.update(params, allow_val_change=True)
        step = self.names["step_metric"]
        step = step if step in _OWN_AXES else _key(step)
        self._run.define_metric(step)
        self._run.define_metric("*", step_metric=step)

    def _compare_with_server(self, record: Record) -> None:
        if record.iteration > 0 or self._run.resumed:
            # Until something is logged, a resumed run's step reads 0. The SDK ignores a past step.
            self._run.log({}, step=0, commit=False)
        last = max(self._run.step - 1, 0)
        arrived = {score: step for score, step in record.scores.items() if step <= last}
        # The record may be old, as when a job in a bucket was killed.
        for number in range(len(arrived), self._run.summary.get(_SCORES_KEY, 0)):
            arrived[f"unknown-{number}"] = last
        self._scores = len(arrived)
        self._iteration = max(last - self._scores, 0)
        record.iteration = min(record.iteration, self._iteration)
        if arrived != record.scores:
            record.scores = arrived
            record.commit({})

    def _replay(self, record: Record, busy: Callable[[], None]) -> None:
        self._copy = record.path.with_suffix(".reports.jsonl").open("a+b")
        self._copy.seek(0)
        while self._iteration < record.iteration or self._scores < len(record.scores):
            try:
                report = json.loads(self._copy.readline())
            except ValueError:
                record.start_over()
                raise OSError(f"{self._copy.name} is damaged. All will be sent again") from None
            # The first release's copies lack these two.
            self._send({"step": report["iteration"], "score_id": ""} | report)
            busy()
        self._copy.truncate(self._copy.tell())
        self._copy.seek(0, os.SEEK_END)

    def log(self, report: Report) -> None:
        if self.offline_folder is not None:
            self._copy.write(json.dumps(report, separators=(",", ":")).encode() + b"\n")
        elif report["score_id"]:
            self._record.scores[report["score_id"]] = self._iteration + self._scores + 1
            self._record.commit({})
        if report["score_id"] or report["iteration"] > self._iteration:
            self._send(report)

    def _send(self, report: Report) -> None:
        row = {_key(key): metric_value(value) for key, value in report["metrics"].items()}
        if report["score_id"]:
            # It lacks the program's own axis, for which the SDK would take the latest value.
            if self.names["step_metric"] not in _OWN_AXES:
                for key in row:
                    self._run.define_metric(key, step_metric=_STEP_KEY)
            row[_SCORES_KEY] = self._scores = self._scores + 1
        else:
            self._iteration = report["iteration"]
        row.update(iteration=report["iteration"], _timestamp=report["time"])
        row[_STEP_KEY] = report["step"]
        row["_runtime"] = max(report["time"] - self.run.started, 0)
        for image in report["images"]:
            if image["rows"]:
                cells = [[self._image(file) for file in files] for files in image["rows"]]
                media = self._sdk.Table(columns=image["columns"], data=cells)
            else:
                media = self._image(image["file"])
            if media is not None:
                row[_media_key(image["key"], row)] = media
        self._run.log(row, step=self._iteration + self._scores, commit=True)

    def _image(self, file: str) -> Any:
        """None if the user has removed it."""
        if importlib.util.find_spec("PIL") is None:
            python = shlex.quote(sys.executable)
            raise RefusalError(f"images need Pillow. Run `{python} -m pip install pillow`")
        path = self.run.trial_dir / file
        return self._sdk.Image(str(path)) if path.is_file() else None

    def flush(self) -> bool:
        if loss := _LOSS.search(self._news_in_log()):
            raise ConnectionError(f"W&B's SDK has dropped reports: {loss[0]}")
        return False

    def end(self, status: str) -> dict[Path, Path]:
        written = Path(self._run.dir).parent
        self._run.summary[_STATUS_KEY] = status
        if status == "preempted":
            self._run.mark_preempting()
        self._run.finish(exit_code=0 if status in ("finished", "running") else 1)
        self._sdk.teardown()
        self.flush()
        if self.offline_folder is None:
            return {}
        self._copy.flush()
        os.fsync(self._copy.fileno())
        self._copy.close()
        if self._tables.exists():
            sync_tree(self._tables)
        shutil.rmtree(written / "logs", ignore_errors=True)
        started = time.strftime("%Y%m%d_%H%M%S", time.gmtime(self.run.started))
        return {written: self.offline_folder / f"offline-run-{started}-{self.run.id}"}
