"""Keeps the files of Keras's own callbacks whole, across attempts and ranks."""

import functools
from collections.abc import Iterable
from pathlib import Path
from typing import Any

import keras

from baton import session


class CsvRows:
    """The rows before `epoch` in the files that CSVLoggers empty as fit begins. Collective."""

    def __init__(self, callbacks: Iterable[Any], epoch: float) -> None:
        self._kept: list[tuple[Any, list[str]]] = []
        for one in callbacks:
            if not isinstance(one, keras.callbacks.CSVLogger) or one.append:
                continue
            if (path := Path(one.filename)).is_file():
                lines = path.read_bytes().decode().splitlines(keepends=True)
                starts = ((line, line.partition(one.sep)[0]) for line in lines[1:])
                if rows := [line for line, at in starts if at.isdigit() and int(at) < epoch]:
                    self._kept.append((one, lines[:1] + rows))
        session.barrier()  # No rank may empty a file that another has yet to read.

    def put_back(self) -> None:
        for logger, lines in self._kept:
            logger.csv_file.writelines(lines)
            logger.csv_file.flush()
            logger.keys = lines[0].rstrip("\r\n").split(logger.sep)[1:]
            logger.append_header = False

    def release(self) -> None:
        """A later call of fit starts the file over, and needs the header again."""
        for logger, _ in self._kept:
            logger.append_header = True


def write_apart(callbacks: Iterable[Any]) -> None:
    """ModelCheckpoints of several ranks would write one file at once, so all but rank 0 rename."""
    for one in callbacks if session.get_world_rank() else ():
        if isinstance(one, keras.callbacks.ModelCheckpoint) and "://" not in one.filepath:
            one._save_model = functools.partial(_save_and_rename, one)


def _save_and_rename(saver: Any, epoch: int, batch: int | None, logs: Any) -> None:
    path = Path(saver._get_file_path(epoch, batch, logs))
    own = path.with_name(f".rank-{session.get_world_rank()}.{path.name}")
    own.unlink(missing_ok=True)  # A kill may have left half of one.
    saver._get_file_path = lambda *_: str(own)
    try:
        type(saver)._save_model(saver, epoch, batch, logs)
    finally:
        del saver._get_file_path
    if own.exists():
        own.replace(path)
