"""Takes a run's reports to one destination, and keeps the record of it."""

from __future__ import annotations

import hashlib
import json
import shutil
import tempfile
from collections.abc import Callable
from pathlib import Path
from typing import Any

from .adapter import Adapter, RefusalError, Report, Run
from .record import Record, read_json, replace_json


class Feed:
    """Starts the SDK only when there may be something new. One process has a Feed at a time."""

    def __init__(
        self, vendor: type[Adapter], run: Run, options: dict[str, Any], busy: Callable[[], None]
    ) -> None:
        # A run that began afresh has the folder <tracker>.<id>, and shares the names in <tracker>.
        names_file = run.folder.with_suffix("") / "names.json"
        last_names = read_json(names_file)
        # Where the last job fed it, or if no job has, the first sync.
        place_file = run.folder / "place.json"
        last_place = read_json(place_file)
        if options.get("as_before"):
            options = options | last_place.get("options", {})
            if folder := options.get("offline_folder"):
                options |= {"offline": True, "offline_folder": str(run.trial_dir / folder)}
        self._adapter = adapter = vendor(run, options, last_names)
        digest = hashlib.sha256(json.dumps(adapter.destination).encode()).hexdigest()[:16]
        if options.get("as_before") and digest != last_place.get("digest"):
            raise RefusalError("the settings here lead to another place than the job's did")

        names = last_names | adapter.names
        if names["run_name"] == run.trial:
            del names["run_name"]  # A copy of the trial goes by its own name.
        if names != last_names:
            names_file.parent.mkdir(exist_ok=True)
            replace_json(names_file, names)
        offline = adapter.offline_folder and adapter.place_of(adapter.offline_folder)
        place = {"digest": digest, "options": names | {"offline_folder": offline}}
        if place != last_place and not (last_place and options.get("from_outside")):
            replace_json(place_file, place)
        self._record = Record(run.folder / f"held-{digest}.json")
        self._busy = busy
        self._new_scores: list[str] = []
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
            score = report["score_id"]
            if score in self._record.scores if score else report["iteration"] <= self.iteration:
                continue
            if self._scratch is not None and self._adapter.is_full():
                self._end("running")
            self._begin()
            self._adapter.log(report)
            if score:
                self._new_scores.append(score)
            else:
                self.iteration = report["iteration"]
            self._busy()
        if self._scratch is not None and self._adapter.flush():
            self._commit({})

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
        self._record.description = self._describe(status)
        self._record.parts += 1
        self._commit(renames)
        shutil.rmtree(str(scratch), ignore_errors=True)

    def _commit(self, renames: dict[Path, Path]) -> None:
        self._record.iteration = self.iteration
        for score in self._new_scores:
            self._record.scores.setdefault(score, 0)
        self._new_scores.clear()
        self._record.commit(renames)
