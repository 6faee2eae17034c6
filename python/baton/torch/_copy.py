"""Copies between Baton's buffer and tensors that it cannot reach as plain memory."""

import functools
import threading
from collections.abc import Iterator
from typing import Any

import torch
from numpy.typing import NDArray

STAGING_BYTES = 32 << 20

_staging_lock = threading.Lock()  # Any thread may restore.


def copy_out(tensor: torch.Tensor, staging: torch.Tensor | None, array: NDArray[Any]) -> None:
    """Fills `array` from `tensor`, through the byte buffer `staging` if one is given."""
    with _staging_lock, torch.inference_mode():
        for own, host in _pieces(tensor, array, staging):
            host.copy_(own if staging is None else _shaped(staging, own).copy_(own))


def copy_in(tensor: torch.Tensor, staging: torch.Tensor | None, array: NDArray[Any]) -> None:
    """The reverse. Every copy blocks, so `staging` is free again and any stream sees the values."""
    with _staging_lock, torch.inference_mode():
        for own, host in _pieces(tensor, array, staging):
            own.copy_(host if staging is None else _shaped(staging, own).copy_(host))
    if not tensor.is_cpu:
        torch.accelerator.current_stream(tensor.device).synchronize()


@functools.cache
def staging_buffer() -> torch.Tensor:
    """One for the process, since pinning memory costs more than copying it."""
    pinned = torch.accelerator.is_available()
    return torch.empty(STAGING_BYTES, dtype=torch.uint8, device="cpu", pin_memory=pinned)


_Pieces = Iterator[tuple[torch.Tensor, torch.Tensor]]


def _pieces(tensor: torch.Tensor, array: NDArray[Any], staging: torch.Tensor | None) -> _Pieces:
    if array.size > 0:
        most = array.size if staging is None else len(staging) // array.itemsize
        yield from _split(tensor, torch.from_numpy(array).view(tensor.dtype), most)


def _split(own: torch.Tensor, host: torch.Tensor, most: int) -> _Pieces:
    """Matching views of at most `most` elements. Flattening `own` could copy all of it."""
    if own.numel() <= most:
        yield own, host
    elif rows := most // (own.numel() // len(own)):
        yield from zip(own.split(rows), host.split(rows), strict=True)
    else:
        for own_row, host_row in zip(own, host, strict=True):
            yield from _split(own_row, host_row, most)


def _shaped(staging: torch.Tensor, like: torch.Tensor) -> torch.Tensor:
    return staging[: like.numel() * like.element_size()].view(like.dtype).view(like.shape)
