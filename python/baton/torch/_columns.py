"""Columns that also take small tensors, for a buffer in a state_dict."""

import base64
from collections.abc import Hashable
from typing import Any

import numpy as np
import torch

from baton._columns import Column, Packer, Unpacker, encoded
from baton.torch._tensors import accelerator, dtype_name, dtype_named, why_unsupported

_LARGE_BYTES = 16 << 10  # From here on, an entry of its own is cheaper than base64.


class TensorPacker(Packer):
    array_types = (np.ndarray, torch.Tensor)

    def likenesses(self, arrays: list[Any]) -> list[Hashable]:
        return [*map(_likeness, arrays)]

    def block(self, arrays: list[Any]) -> Column:
        first = arrays[0]
        if type(first) is np.ndarray:
            return super().block(arrays)
        if not first.is_cpu:
            torch.accelerator.synchronize(first.device)
        with torch.no_grad():
            data = torch.stack(arrays).cpu().flatten().view(torch.uint8).numpy()
        return ["tensors", dtype_name(first.dtype), first.shape, first.is_cpu, encoded(data)]


def _likeness(array: Any) -> Hashable:
    is_tensor = type(array) is torch.Tensor
    if (is_tensor and why_unsupported(array)) or array.nbytes >= _LARGE_BYTES:
        raise TypeError
    return array.device if is_tensor else None, array.dtype, array.shape


class TensorUnpacker(Unpacker):
    def values(self, column: Column, count: int) -> list[Any]:
        if column[0] != "tensors":
            return super().values(column, count)
        _, dtype, shape, was_on_cpu, text = column
        block = torch.empty(count, *shape, dtype=dtype_named(dtype), device="cpu")
        block.view(-1).view(torch.uint8).numpy()[:] = np.frombuffer(base64.b64decode(text), "u1")
        return list(torch.unbind_copy(block if was_on_cpu else block.to(accelerator() or "cpu")))
