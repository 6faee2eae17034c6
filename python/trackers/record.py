"""What a destination really holds. The SDKs buffer, so Baton's cursor runs ahead of that."""

from __future__ import annotations

import errno
import fcntl
import json
import os
import shutil
import time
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
        return dict(json.loads(path.read_bytes()))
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


def lock_until_exit(path: Path, timeout: float) -> None:
    """Waits for the side process of an earlier attempt, which may still be finishing."""
    descriptor = os.open(path, os.O_RDWR | os.O_CREAT, 0o666)
    deadline = time.monotonic() + timeout
    while True:
        try:
            fcntl.lockf(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except (BlockingIOError, PermissionError):
            if time.monotonic() > deadline:
                raise TimeoutError(f"another process holds {path}") from None
            time.sleep(0.1)
        except OSError as error:
            # Lustre may be mounted without locks.
            if error.errno in (errno.ENOLCK, errno.ENOSYS, errno.EOPNOTSUPP):
                return
            raise
        else:
            return


class Record:
    """Saving it is the commit. The renames that it lists follow, at the next start if need be."""

    def __init__(self, path: Path) -> None:
        self.path = path
        saved = read_json(path)
        # The last one that is held.
        self.iteration: int = saved.get("iteration", 0)
        # The status, params and names that are held.
        self.description: dict[str, Any] = saved.get("description", {})
        # How often the SDK has been run to its end.
        self.parts: int = saved.get("parts", 0)
        self._finish(saved.get("renames", {}))

    def commit(self, renames: dict[Path, Path]) -> None:
        for source in renames:
            sync_tree(source)
            _sync(source.parent)
        texts = {str(source): str(target) for source, target in renames.items()}
        self._save(texts)
        self._finish(texts)

    def _save(self, renames: dict[str, str]) -> None:
        state = {"iteration": self.iteration, "description": self.description, "parts": self.parts}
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
