"""The least that the machine needs for a state's bytes, with no library's code."""

import ctypes
import itertools
import mmap
import os
from pathlib import Path

from . import disk
from .contenders import Tensors


class Limits:
    def __init__(self, tensors: Tensors, folder: Path) -> None:
        self.folder = folder
        self._path = folder / "raw"
        *offsets, size = itertools.accumulate((t.nbytes for t in tensors.values()), initial=0)
        self._buffer = mmap.mmap(-1, size + -size % mmap.PAGESIZE, flags=mmap.MAP_PRIVATE)
        if Path("/sys/kernel/mm/transparent_hugepage").exists():
            self._buffer.madvise(mmap.MADV_HUGEPAGE)
        start = ctypes.addressof(ctypes.c_char.from_buffer(self._buffer))
        self._tensors = tensors
        self._copies = [
            (start + offset, tensor.data_ptr(), tensor.nbytes)
            for offset, tensor in zip(offsets, tensors.values(), strict=True)
        ]
        folder.mkdir(exist_ok=True)

    def copy(self, share: int = 0, shares: int = 1) -> None:
        for arguments in self._copies[share::shares]:
            ctypes.memmove(*arguments)

    def clean_up(self) -> None:
        self._path.unlink(missing_ok=True)

    def write(self) -> None:
        with disk.opened(self._path, os.O_WRONLY | os.O_CREAT | os.O_EXCL | os.O_DIRECT) as file:
            left = memoryview(self._buffer)
            while left:
                left = left[os.write(file, left) :]
            os.fsync(file)

    def read_directly(self) -> None:
        with disk.opened(self._path, os.O_RDONLY | os.O_DIRECT) as file:
            left = memoryview(self._buffer)
            while left and (count := os.readv(file, [left])):
                left = left[count:]

    def restore(self) -> None:
        """Through the page cache into the tensors, in one pass that checks nothing."""
        with disk.opened(self._path) as file:
            for tensor in self._tensors.values():
                memory = (ctypes.c_char * tensor.nbytes).from_address(tensor.data_ptr())
                if os.readv(file, [memory]) != tensor.nbytes:
                    raise RuntimeError(f"{self._path} is cut short")
