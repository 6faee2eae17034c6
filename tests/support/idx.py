"""Writes IDX files, the format of the MNIST family."""

import struct

import numpy as np

_TYPE_CODES = {"uint8": 0x08, "float32": 0x0D}


def idx_bytes(array: np.ndarray) -> bytes:
    header = struct.pack(
        f">2xBB{array.ndim}I", _TYPE_CODES[array.dtype.name], array.ndim, *array.shape
    )
    return header + array.astype(array.dtype.newbyteorder(">")).tobytes()
