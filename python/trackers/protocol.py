"""The side process's end of the socket, which is its standard input.

Each request is a line of JSON with a "call": open, log or close. Each reply, and the greeting, is
a line {"baton": {...}} that may hold "iteration", or "error" and "refused". An empty line says that
work goes on. The process ends after an error, after close, and when the other end is gone.
"""

from __future__ import annotations

import contextlib
import importlib.util
import json
import os
import re
import select
import shlex
import signal
import socket
import sys
import threading
import time
from pathlib import Path
from typing import Any

from .adapter import Adapter, RefusalError, Run
from .feed import Feed
from .presence import Presence

# How long this process may outlive the one that started it.
_GRACE_SECONDS = 60


class _Channel:
    def __init__(self) -> None:
        self._socket = socket.socket(fileno=os.dup(0))
        self._lines = self._socket.makefile("rb")
        self._last_sign = time.monotonic()
        # The SDKs' chatter goes nowhere, since it may quote a key.
        null = os.open(os.devnull, os.O_RDWR)
        for descriptor in (0, 1, 2):
            os.dup2(null, descriptor)
        os.close(null)
        threading.Thread(target=self._bound_life, daemon=True).start()

    def _bound_life(self) -> None:
        watch = select.poll()
        watch.register(self._socket, select.POLLRDHUP)
        watch.poll()
        signal.alarm(_GRACE_SECONDS)

    def receive(self) -> dict[str, Any] | None:
        try:
            line = self._lines.readline()
        except ConnectionError:
            return None
        return dict(json.loads(line)) if line.endswith(b"\n") else None

    def reply(self, **fields: Any) -> None:
        self._send(json.dumps({"baton": fields}).encode())

    def busy(self) -> None:
        if time.monotonic() - self._last_sign > 1:
            self._send(b"")

    def _send(self, line: bytes) -> None:
        self._last_sign = time.monotonic()
        with contextlib.suppress(ConnectionError):  # The next `receive` notices.
            self._socket.sendall(line + b"\n")


def _make_way() -> None:
    """Leaves the rank's core to the rank."""
    with contextlib.suppress(OSError):
        os.nice(19)
        os.sched_setscheduler(0, os.SCHED_BATCH, os.sched_param(0))
    with contextlib.suppress(OSError):
        # The kernel narrows this to the job's cpuset.
        os.sched_setaffinity(0, range(os.sysconf("SC_NPROCESSORS_CONF")))


def _release(version: str) -> list[int]:
    return [int(number) for number in re.findall(r"\d+", version)]


def _check_installed(vendor: type[Adapter]) -> None:
    spec = importlib.util.find_spec(vendor.module)
    if spec is None or spec.origin is None:
        raise RefusalError(
            f"{sys.executable} has no package {vendor.module}. Run `{shlex.quote(sys.executable)} "
            f"-m pip install {vendor.packages}`, or set BATON_PYTHON to a Python that has it"
        )
    # By the folder's name, since training waits for this and importlib.metadata is slow to import.
    found = Path(spec.origin).parents[1].glob(f"{vendor.module}-*.dist-info")
    version = max((one.stem.partition("-")[2] for one in found), key=_release, default="")
    if version and _release(version) < _release(vendor.oldest):
        raise RefusalError(
            f"{sys.executable} has {vendor.module} {version}, and Baton needs {vendor.oldest} or "
            f"later. Run `{shlex.quote(sys.executable)} -m pip install --upgrade {vendor.module}`"
        )


def _secrets(vendor: type[Adapter]) -> list[str]:
    pattern = re.compile("KEY|TOKEN|SECRET|PASSWORD")
    found = [value for name, value in os.environ.items() if pattern.search(name)]
    found = [secret.strip() for secret in found + vendor.secrets()]
    return sorted((secret for secret in found if len(secret) >= 8), key=len, reverse=True)


def _describe(error: BaseException, secrets: list[str]) -> str:
    text = str(error) if isinstance(error, RefusalError) else f"{type(error).__name__}: {error}"
    for secret in secrets:
        text = text.replace(secret, "***")
    text = re.sub(r"://[^/\s]*@", "://***@", text)
    return " ".join(text.encode(errors="replace").decode().split())[:1000]


def _follow(feed: Feed, channel: _Channel, status_if_cut_off: str) -> None:
    feed.announce()
    channel.reply(iteration=feed.iteration)
    while request := channel.receive():
        if request["call"] == "close":
            feed.close(request["status"])
            return
        feed.log(request["reports"])
        channel.reply()
    feed.salvage(status_if_cut_off)


def _work(vendor: type[Adapter], request: dict[str, Any], channel: _Channel) -> None:
    """Leaves the last reply to its caller, since this process is killed right after that."""
    _make_way()
    fields = request["run"]
    run = Run(**{**fields, **{name: Path(fields[name]) for name in ("trial_dir", "folder")}})
    with contextlib.closing(Presence(run.folder / "sdk.lock", _GRACE_SECONDS + 30)):
        feed = Feed(vendor, run, request["options"], channel.busy)
        try:
            _follow(feed, channel, request["status_if_cut_off"])
        except BaseException:
            feed.abandon()
            raise


def serve(vendor: type[Adapter]) -> None:
    """Never returns."""
    # Slurm signals every process of a step. This one goes when the rank does.
    for number in (signal.SIGUSR1, signal.SIGUSR2, signal.SIGTERM, signal.SIGINT, signal.SIGHUP):
        signal.signal(number, signal.SIG_IGN)
    channel = _Channel()
    secrets = _secrets(vendor)
    try:
        _check_installed(vendor)
        channel.reply()
        if request := channel.receive():
            _work(vendor, request, channel)
            channel.reply()
    except BaseException as error:
        channel.reply(error=_describe(error, secrets), refused=isinstance(error, RefusalError))
    finally:
        # The SDKs' exit hooks would wait, or publish what the record does not know of.
        os._exit(0)
