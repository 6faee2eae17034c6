"""Notices a SIGTERM that a library's handler has taken, as Lightning's does."""

import contextlib
import os
import signal
from collections.abc import Iterator

from baton import _core

_wakeup: list[int] = []


@contextlib.contextmanager
def watching_sigterm() -> Iterator[None]:
    """On the way out, stops the job if a Python handler has had SIGTERM meanwhile."""
    reader, writer = os.pipe2(os.O_NONBLOCK | os.O_CLOEXEC)
    rank = os.getpid()
    if _swap_wakeup(-1, writer):
        _wakeup.append(writer)
    try:
        yield
    finally:
        _stop_watching()
        with contextlib.suppress(BlockingIOError):
            if os.getpid() == rank and signal.SIGTERM in os.read(reader, 65536):
                _core.stop_job()
        os.close(reader)
        os.close(writer)


def _swap_wakeup(old: int, new: int) -> bool:
    """Python writes each signal's number to one descriptor. An event loop that has it keeps it."""
    try:
        found = signal.set_wakeup_fd(new, warn_on_full_buffer=False)
    except ValueError:  # This is not the main thread.
        return False
    if found != old:
        signal.set_wakeup_fd(found)
    return found == old


def _stop_watching() -> None:
    if _wakeup:
        _swap_wakeup(_wakeup.pop(), -1)


# A worker's signals are not the rank's.
os.register_at_fork(after_in_child=_stop_watching)
