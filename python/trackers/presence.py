"""Keeps a side process from starting while that of an earlier attempt is still finishing.

No file lock does it, since a server can hold one long after its client has died. The process keeps
rewriting one file in place. Only the tracker's one feeder starts a new process, so none race.
"""

from __future__ import annotations

import contextlib
import os
import socket
import threading
import time
from pathlib import Path

_HEARTBEAT_SECONDS = 1
# A process on another machine whose file stays the same this long is taken for dead.
_SILENCE_SECONDS = 15
# The length never changes, since a client may cache it.
_SIZE = 256


def _machine() -> str:
    """Equal for processes that can see each other: one host, boot, pid namespace and user."""
    boot = Path("/proc/sys/kernel/random/boot_id").read_text().strip()
    return f"{socket.gethostname()}/{boot}/{Path('/proc/self/ns/pid').readlink()}/{os.getuid()}"


def _start_time(pid: str) -> str:
    """Tells a process from a later one with the same id. Empty if it has ended."""
    with contextlib.suppress(OSError):
        fields = Path(f"/proc/{pid}/stat").read_bytes().rpartition(b")")[2].decode().split()
        return "" if fields[0] == "Z" else fields[19]
    return ""


def _wait_for_end(path: Path, timeout: float) -> None:
    began = since = time.monotonic()
    seen: list[str] = []
    while len(words := path.read_text(errors="replace").split()) == 4:
        machine, pid, start_time, _ = words
        if words != seen:
            seen, since = words, time.monotonic()
        if machine == _machine():
            if _start_time(pid) != start_time:
                return
        elif time.monotonic() - since > _SILENCE_SECONDS:
            return
        if time.monotonic() - began > timeout:
            raise TimeoutError(f"process {pid} on {machine.partition('/')[0]} holds {path}")
        time.sleep(0.1)


class Presence:
    """Lasts from the constructor, which waits for the last process, until `close`."""

    def __init__(self, path: Path, timeout: float) -> None:
        with contextlib.suppress(FileExistsError):  # The server decides this, and no cache.
            path.touch(exist_ok=False)
        _wait_for_end(path, timeout)
        self._descriptor = os.open(path, os.O_WRONLY)
        self._who = f"{_machine()} {os.getpid()} {_start_time('self')}"
        self._write(f"{self._who} {time.time()}")
        self._has_ended = threading.Event()
        self._thread = threading.Thread(target=self._beat, daemon=True)
        self._thread.start()

    def close(self) -> None:
        self._has_ended.set()
        self._thread.join()

    def _beat(self) -> None:
        while not self._has_ended.wait(_HEARTBEAT_SECONDS):
            self._write(f"{self._who} {time.time()}")
        self._write("")

    def _write(self, text: str) -> None:
        with contextlib.suppress(OSError):  # Then the next process takes this one for dead.
            os.pwrite(self._descriptor, text.ljust(_SIZE).encode(), 0)
            os.close(os.dup(self._descriptor))  # NFS publishes at a close.
