"""Comet.

Offline, the SDK writes an archive only when it ends. Each archive holds the steps since the last,
under the same experiment key, and `comet upload` joins them.
"""

from __future__ import annotations

import json
import os
import re
import time
import zipfile
from collections.abc import Callable
from pathlib import Path
from typing import Any

from .adapter import Adapter, RefusalError, Report, Run, marked, metric_value, read_ini
from .record import Record

# The SDK cuts keys and values to these lengths.
_LONGEST_KEY = 100
_LONGEST_VALUE = 1000
# `comet upload` thins out a metric that has more values than this in one archive.
_REPORTS_IN_ARCHIVE = 15_000
# The SDK queues without bound, and drops what it has not written two minutes after `end`.
_VALUES_IN_ARCHIVE = 200_000
# The SDK logs this itself at its end.
_OWN_METRIC = "process duration"
_RESERVED = re.compile(f"(user/)*{_OWN_METRIC}")
_OWN_MESSAGES = ("metric_msg", "parameter_msg", "log_other", "file_upload")
_FAILED = 3  # The SDK's status for a message that it has given up for now.
# How long a message that the SDK has sent may wait for an answer. A refused one looks the same.
_ANSWER_SECONDS = 15
# An image that the server keeps refusing must not hold up the metrics for ever.
_MOST_REFUSALS = 3
# These would describe the side process.
_CAPTURES = (
    "log_code",
    "log_graph",
    "parse_args",
    "log_git_metadata",
    "log_git_patch",
    "log_env_details",
    "log_env_gpu",
    "log_env_host",
    "log_env_cpu",
    "log_env_network",
    "log_env_disk",
    "auto_output_logging",
    "auto_param_logging",
    "auto_metric_logging",
    "auto_log_co2",
)


def _key(key: str) -> str:
    key = f"user/{key}" if _RESERVED.fullmatch(key) else key
    return key if len(key) <= _LONGEST_KEY else marked(key, key, _LONGEST_KEY)


def _config_files() -> list[Path]:
    named = os.environ.get("COMET_INI") or os.environ.get("COMET_CONFIG")
    files = [Path("~/.comet.config"), Path(".comet.config"), *([Path(named)] if named else [])]
    return [file.expanduser() for file in files]


def _values_in(archive: Path) -> int:
    with zipfile.ZipFile(archive) as files, files.open("messages.json") as lines:
        metrics = (json.loads(line)["payload"].get("metric") for line in lines)
        return sum(metric["metricName"] != _OWN_METRIC for metric in metrics if metric)


class Comet(Adapter):
    module = "comet_ml"
    packages = "comet_ml"
    oldest = "3.47.0"

    def __init__(self, run: Run, options: dict[str, Any], last_names: dict[str, str]) -> None:
        super().__init__(run, options, last_names)
        files = read_ini(_config_files(), "comet")
        self.disabled = os.environ.get("COMET_AUTO_LOG_DISABLE", "").lower() in ("1", "true")
        self.names = {
            "project": self.choose(
                "project", "COMET_PROJECT_NAME", files.get("project_name") or run.experiment
            ),
            "workspace": self.choose("workspace", "COMET_WORKSPACE", files.get("workspace", "")),
            "run_name": self.choose("run_name", "COMET_START_EXPERIMENT_NAME", run.trial),
        }
        online = os.environ.get("COMET_START_ONLINE")
        online = online or read_ini(_config_files(), "comet_start").get("online", "true")
        if options["offline_folder"] or online.lower() in ("0", "f", "false", "n", "no", "off"):
            default = files.get("offline_directory") or str(run.trial_dir / "comet")
            folder = Path(self.choose("offline_folder", "COMET_OFFLINE_DIRECTORY", default))
            is_remembered = str(folder) == last_names.get("offline_folder")
            is_given = options["offline_folder"] or os.environ.get("COMET_OFFLINE_DIRECTORY")
            base = run.trial_dir if is_remembered and not is_given else Path.cwd()
            self.offline_folder = base / folder.expanduser()
            self.names["offline_folder"] = self.place_of(self.offline_folder)
            self.destination = [self.names["offline_folder"]]
        else:
            self.offline_folder = None
            server = os.environ.get("COMET_URL_OVERRIDE") or files.get("url_override", "")
            self.destination = [server, self.names["workspace"], self.names["project"]]

    @staticmethod
    def secrets() -> list[str]:
        keys = [read_ini([file], "comet").get("api_key", "") for file in _config_files()]
        keys.append(os.environ.get("COMET_API_KEY", ""))
        # A key may end in "*" and its server's address, and be quoted without that.
        return keys + [key.partition("*")[0] for key in keys]

    def begin(self, record: Record, scratch: Path, busy: Callable[[], None]) -> None:
        os.environ["COMET_DISABLE_AUTO_LOGGING"] = "1"
        os.environ["COMET_LOGGING_PARAMETERS_IGNORE"] = "comet:curr_step"
        os.environ.pop("COMET_EXPERIMENT_KEY", None)
        import comet_ml

        is_online = self.offline_folder is None
        if is_online and not comet_ml.get_config("comet.api_key"):
            raise RefusalError(
                "there is no API key. Run `comet login` or set COMET_API_KEY, or set "
                "COMET_START_ONLINE=false to write archives"
            )
        self._archives = scratch / "archives"
        self._record, self._busy = record, busy
        self._given_up = -1  # The id of the last message that is no longer waited for.
        self._part = record.parts + 1
        self._reports = self._values = 0
        self._experiment = comet_ml.start(
            project_name=self.names["project"],
            workspace=self.names["workspace"] or None,
            experiment_key=self.run.id,
            mode="get_or_create",
            online=is_online,
            experiment_config=comet_ml.ExperimentConfig(
                name=self.names["run_name"],
                offline_directory=str(self._archives),
                display_summary_level=0,
                **dict.fromkeys(_CAPTURES, False),
            ),
        )
        self._check_alive()
        self._experiment.log_other("baton_status", "running")
        for key, value in self.run.params.items():
            self._experiment.log_parameter(_key(key), value)

    def _check_alive(self) -> None:
        """The SDK seldom raises. It stops logging."""
        if not self._experiment.alive:
            raise ConnectionError("Comet's SDK has stopped. Check the key, workspace and network")

    def log(self, report: Report) -> None:
        step = report["step"]
        self._reports += 1
        for key, value in report["metrics"].items():
            if isinstance(value, str) and len(value) > _LONGEST_VALUE:
                self._experiment.log_text(value, step=step, metadata={"key": key})
            else:
                self._experiment.log_metric(_key(key), metric_value(value), step=step)
                self._values += 1
        for image in report["images"]:
            path = self.run.trial_dir / image["file"]
            if path.is_file():  # The user may have removed it.
                about = {"columns": image["columns"]} if image["columns"] else None
                name = _key(image["key"])
                self._experiment.log_image(str(path), name=name, step=step, metadata=about)

    def is_full(self) -> bool:
        is_large = self._reports >= _REPORTS_IN_ARCHIVE or self._values >= _VALUES_IN_ARCHIVE
        return is_large and self.offline_folder is not None

    def flush(self) -> bool:
        self._check_alive()
        if self.offline_folder is not None:
            return False
        is_flushed = self._experiment.flush()
        lost = self._undelivered()
        if not is_flushed or set(lost.values()) - {"file_upload"}:
            raise ConnectionError("Comet's SDK could not send all reports")
        if lost and self._record.refusals < _MOST_REFUSALS:
            self._record.refusals += 1
            self._record.commit({})
            raise ConnectionError("Comet's SDK could not send all images")
        self._given_up = max(lost, default=self._given_up)
        self._record.refusals = 0
        return True

    def _undelivered(self) -> dict[int, str]:
        """The kinds of the messages that have not arrived, by their ids.

        The SDK's `flush` succeeds once it has tried each, or put it aside for want of a connection.
        Only its private table of messages tells, from which it deletes those that have arrived.
        """
        table = getattr(self._experiment.streamer, "replay_manager", None)
        query = "SELECT message_id, message_type, status FROM messages WHERE message_id > ?"
        deadline = time.monotonic() + _ANSWER_SECONDS
        while table is not None:
            with table.__lock__:
                found = table.conn.execute(query, [self._given_up]).fetchall()
            rows = [row for row in found if row[1] in _OWN_MESSAGES]
            if all(status == _FAILED for _, _, status in rows) or time.monotonic() > deadline:
                return {number: kind for number, kind, _ in rows}
            self._busy()
            time.sleep(0.1)
        return {}

    def end(self, status: str) -> dict[Path, Path]:
        self._experiment.log_other("baton_status", status)
        self.flush()
        self._experiment.end()
        if self.offline_folder is None:
            return {}
        (archive,) = self._archives.glob("*.zip")
        if (stored := _values_in(archive)) != self._values:
            raise OSError(f"Comet's SDK stored {stored} of {self._values} values")
        return {archive: self.offline_folder / f"{self.run.id}-{self._part:04}.zip"}
