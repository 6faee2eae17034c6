"""A framework's dicts of state, whose small arrays go into the text, so that ranks may differ."""

import json
import math
from typing import Any

import numpy as np
import torch

from baton._transfer import REPLICATED, Restore, Save
from baton.torch._tensors import dtype_name, dtype_named, why_unsupported
from baton.torch._tree import Reader, Writer, to_text

LARGE_BYTES = 64 << 10


def view_of(tensor: torch.Tensor) -> object:
    """Equal for tensors that show the same memory in the same way."""
    return tensor.device, tensor.data_ptr(), tensor.dtype, tensor.shape, tensor.stride()


class TreeWriter(Writer):
    """`entries` are tensors that the checkpoint has anyway, by name. It only refers to them."""

    def __init__(
        self, save: Save, entries: dict[str, torch.Tensor], large_bytes: float = LARGE_BYTES
    ) -> None:
        super().__init__(save, REPLICATED)
        self._large_bytes = large_bytes
        self._names = {view_of(one): name for name, one in entries.items()}

    def _tensor(self, name: str, tensor: torch.Tensor) -> Any:
        if problem := why_unsupported(tensor):
            raise self._save.refusal(name, problem)
        kind = [dtype_name(tensor.dtype), tensor.shape, tensor.is_cpu]
        if tensor.nbytes < self._large_bytes:
            flat = torch.empty(tensor.numel(), dtype=tensor.dtype).copy_(tensor.detach().flatten())
            return {"small": [*kind, flat.view(torch.uint8).numpy().tobytes().hex()]}
        if (view := view_of(tensor)) not in self._names:
            self._names[view] = name
            self.binder.bind(name, tensor)
        return {"entry": [self._names[view], *kind]}

    def _leaf(self, name: str, value: Any) -> Any:
        if (
            type(value) is np.ndarray
            and value.nbytes < self._large_bytes
            and value.dtype.kind in "biufc"
        ):
            return {"small array": [value.dtype.str, value.shape, value.tobytes().hex()]}
        if callable(
            value
        ):  # A Reader would look for the program's own, in a dict that is not there.
            raise self._save.refusal(name, "it is code, which only pickle could save")
        return super()._leaf(name, value)


class TreeReader(Reader):
    """Builds what a TreeWriter described, in new memory that `restore` fills."""

    def __init__(self, restore: Restore, device: torch.device, *, keeps_on_host: bool) -> None:
        """With `keeps_on_host`, large tensors do not go back to the device."""
        super().__init__(restore, restore, REPLICATED)
        self._device, self._keeps_on_host = device, keeps_on_host
        self._entries: dict[str, torch.Tensor] = {}

    def build(self, name: str, description: Any, own: Any) -> Any:
        match description:
            case {"small": [dtype, shape, is_cpu, text]}:
                flat = torch.empty(len(text) // 2, dtype=torch.uint8)
                flat.numpy()[:] = np.frombuffer(bytes.fromhex(text), np.uint8)
                tensor = flat.view(dtype_named(dtype)).reshape(shape)
                return tensor if is_cpu else tensor.to(self._device)
            case {"small array": [dtype, shape, text]}:
                return np.frombuffer(bytearray.fromhex(text), dtype).reshape(shape)
            case {"entry": [entry, dtype, shape, is_cpu]}:
                if entry not in self._entries:
                    device = "cpu" if is_cpu or self._keeps_on_host else self._device
                    self._entries[entry] = torch.empty(
                        shape, dtype=dtype_named(dtype), device=device
                    )
                    self.binder.bind(entry, self._entries[entry])
                return self._entries[entry]
        return super().build(name, description, own)


def to_whole_text(name: str, tree: Any) -> str:
    """With all its arrays in it, so that it is a copy."""
    return to_text(TreeWriter(Save(), {}, math.inf).describe(name, tree))


def from_whole_text(name: str, text: str) -> Any:
    no_checkpoint: Any = None
    reader = TreeReader(Restore(no_checkpoint), torch.device("cpu"), keeps_on_host=True)
    return reader.build(name, json.loads(text), None)
