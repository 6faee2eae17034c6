"""Takes a run's reports to one destination, and keeps the record of it."""

from __future__ import annotations

import hashlib
import json
import shutil
import tempfile
from collections.abc import Callable
from pathlib import Path
from typing import Any

from .adapter import Adapter, Report, Run
from .record import Record, read_json, replace_json


class Feed:
    """Starts the SDK only when there may be something new. One process has a Feed at a time."""

    def __init__(
        self, vendor: type[Adapter], run: Run, options: dict[str, Any], busy: Callable[[], None]
    ) -> None:
        # A run that began afresh has the folder <tracker>.<id>, and shares the names in <tracker>.
        names_file = run.folder.with_suffix("") / "names.json"
        last_names = read_json(names_file)
        self._adapter = adapter = vendor(run, options, last_names)
        names = last_names | adapter.names
        if names["run_name"] == run.trial:
            del names["run_name"]  # A copy of the trial goes by its own name.
        if names != last_names:
            names_file.parent.mkdir(exist_ok=True)
            replace_json(names_file, names)
        digest = hashlib.sha256(json.dumps(adapter.destination).encode()).hexdigest()[:16]
        self._record = Record(run.folder / f"held-{digest}.json")
        self._busy = busy
        self.iteration = self._record.iteration

        # Online, the SDK's own logs stay out of the trial's folder, which others may read.
        self._scratch_parent = adapter.offline_folder or Path(tempfile.gettempdir())
        self._scratch_prefix = f".baton-{adapter.module}-{run.id}-"
        self._scratch: Path | None = None
        for stale in self._scratch_parent.glob(self._scratch_prefix + "*"):
            shutil.rmtree(stale, ignore_errors=True)

    def announce(self) -> None:
        """Contacts the server at once, to notice a bad key, or reports that never arrived."""
        adapter = self._adapter
        is_online = adapter.offline_folder is None and not adapter.disabled
        if is_online and (adapter.asks_server or self._record.parts == 0):
            self._begin()
            self.iteration = self._record.iteration

    def log(self, reports: list[Report]) -> None:
        if self._adapter.disabled:
            return
        for report in reports:
            if report["iteration"] <= self.iteration:
                continue
            if self._scratch is not None and self._adapter.is_full():
                self._end("running")
            self._begin()
            self._adapter.log(report)
            self.iteration = report["iteration"]
            self._busy()
        if self._scratch is not None and self._adapter.flush():
            self._record.iteration = self.iteration
            self._record.commit({})

    def close(self, status: str) -> None:
        held = self._record.description
        if status == "running":
            is_news = held.get("status") == "failed"
        else:
            is_news = self._describe(status) != held
        if is_news and not self._adapter.disabled:
            self._begin()
        self.salvage(status)

    def salvage(self, status: str) -> None:
        """Stores what the SDK has been given, if anything."""
        if self._scratch is not None:
            self._end(status)

    def abandon(self) -> None:
        """Drops what the SDK has been given since the last commit."""
        if self._scratch is not None:
            shutil.rmtree(self._scratch, ignore_errors=True)

    def _describe(self, status: str) -> dict[str, Any]:
        return {"status": status, "params": self._adapter.run.params, "names": self._adapter.names}

    def _begin(self) -> None:
        if self._scratch is not None:
            return
        self._scratch_parent.mkdir(parents=True, exist_ok=True)
        # A new name each time: a helper process of a killed SDK may still write to the last one.
        tempfile.tempdir = tempfile.mkdtemp(prefix=self._scratch_prefix, dir=self._scratch_parent)
        self._scratch = Path(tempfile.tempdir)
        self._adapter.begin(self._record, self._scratch, self._busy)

    def _end(self, status: str) -> None:
        renames = self._adapter.end(status)
        scratch, self._scratch = self._scratch, None
        self._record.iteration = self.iteration
        self._record.description = self._describe(status)
        self._record.parts += 1
        self._record.commit(renames)
        shutil.rmtree(str(scratch), ignore_errors=True)
