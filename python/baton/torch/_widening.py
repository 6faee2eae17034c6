"""Restores an imported model's floats into wider ones, as load_state_dict would. No bit is lost."""

import functools
from typing import Any

import torch
from numpy.typing import NDArray

from baton._transfer import Placement, Restore
from baton.torch._shards import is_dtensor
from baton.torch._tensors import Binder, dtype_name, why_unsupported

_WIDTHS = {"bfloat16": 2, "float16": 2, "float32": 4, "float64": 8}


class WideningBinder(Binder):
    def __init__(self, restore: Restore, placement: Placement) -> None:
        super().__init__(restore, placement)
        self._restore = restore

    def bind(self, name: str, tensor: torch.Tensor, placement: Placement | None = None) -> None:
        there, here = self._restore.stored_types.get(name, ""), dtype_name(tensor.dtype)
        are_other_floats = there != here and there in _WIDTHS and here in _WIDTHS
        if not are_other_floats or is_dtensor(tensor) or why_unsupported(tensor):
            super().bind(name, tensor, placement)  # A DTensor's boxes come back here.
        elif self._restore.cast or (_WIDTHS[there] >= _WIDTHS[here] and not self._restore.strict):
            super().bind(name, tensor, placement)
        elif _WIDTHS[there] >= _WIDTHS[here]:
            raise self.transfer.refusal(
                name,
                f"it is {there} there, and this program's {here} would round it. Restore into a "
                f"{there} model, or with cast=True.",
            )
        else:
            self._wait_for(tensor.device)
            fill = functools.partial(_fill, tensor.detach(), getattr(torch, there))
            self.transfer.external(name, placement or self.placement, there, tensor.shape, fill)


def _fill(tensor: torch.Tensor, stored_type: torch.dtype, array: NDArray[Any]) -> None:
    with torch.inference_mode():
        tensor.copy_(torch.from_numpy(array).view(stored_type))
