"""What a destination really holds. The SDKs buffer, so Baton's cursor runs ahead of that."""

from __future__ import annotations

import contextlib
import errno
import json
import os
import shutil
from pathlib import Path
from typing import Any


def _sync(path: Path) -> None:
    descriptor = os.open(path, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    except OSError as error:
        if error.errno != errno.EINVAL:  # Some file systems cannot sync a folder.
            raise
    finally:
        os.close(descriptor)


def sync_tree(root: Path) -> None:
    for path in [*root.rglob("*"), root]:
        if not path.is_symlink():
            _sync(path)


def read_json(path: Path) -> dict[str, Any]:
    try:
        # Another host may have just replaced it. An exclusive create asks the server, not a cache.
        with contextlib.suppress(FileExistsError):
            path.touch(exist_ok=False)
            path.unlink()
            return {}
        return dict(json.loads(path.read_bytes() or "{}"))
    except FileNotFoundError:
        return {}
    except (ValueError, TypeError) as error:
        raise OSError(f"{path} is damaged. Remove it to send the whole run again") from error


def replace_json(path: Path, value: dict[str, Any]) -> None:
    """Atomic and durable."""
    new = path.with_name(f".{path.name}.new")
    new.write_text(json.dumps(value), encoding="utf-8")
    _sync(new)
    new.replace(path)
    _sync(path.parent)


class Record:
    """Saving it is the commit. The renames that it lists follow, at the next start if need be."""

    def __init__(self, path: Path) -> None:
        self.path = path
        saved = read_json(path)
        # The last one that is held.
        self.iteration: int = saved.get("iteration", 0)
        # The ids of the scores that are held, in the order of their sending. For W&B's server, each
        # has the `_step` of its row, and is entered before it is sent.
        self.scores: dict[str, int] = saved.get("scores", {})
        # The status, params and names that are held.
        self.description: dict[str, Any] = saved.get("description", {})
        # How often the SDK has been run to its end.
        self.parts: int = saved.get("parts", 0)
        # How many runs of this trial the user has deleted there.
        self.deletions: int = saved.get("deletions", 0)
        # How often in a row the server has refused an image.
        self.refusals: int = saved.get("refusals", 0)
        self._finish(saved.get("renames", {}))

    def start_over(self) -> None:
        """Nothing is held any longer."""
        self.iteration, self.scores = 0, {}
        self.commit({})

    def commit(self, renames: dict[Path, Path]) -> None:
        for source in renames:
            sync_tree(source)
            _sync(source.parent)
        texts = {str(source): str(target) for source, target in renames.items()}
        self._save(texts)
        self._finish(texts)

    def _save(self, renames: dict[str, str]) -> None:
        state = {"iteration": self.iteration, "description": self.description, "parts": self.parts}
        state |= {"deletions": self.deletions, "refusals": self.refusals, "scores": self.scores}
        replace_json(self.path, {**state, "renames": renames})

    def _finish(self, renames: dict[str, str]) -> None:
        for names in renames.items():
            source, target = map(Path, names)
            if source.exists():
                if target.is_dir():
                    replaced = source.with_name("replaced")
                    shutil.rmtree(replaced, ignore_errors=True)
                    target.rename(replaced)
                source.replace(target)
                _sync(target.parent)
        if renames:
            self._save({})
