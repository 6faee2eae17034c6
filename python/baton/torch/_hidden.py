"""Objects whose state_dict is empty although they hold values, which a save would lose."""

import contextlib
from typing import Any

import numpy as np
import torch
from torch import nn
from torch.utils.data import DataLoader

from baton._errors import Refusal

ADVICE = "Return its values from state_dict, or leave it out of the State if they never change."


def refuse_hidden_tensors(name: str, value: Any) -> None:
    held = dict(getattr(value, "__dict__", {}))
    if isinstance(value, nn.Module):
        if next(value.parameters(), None) is not None:
            return
        held = {key: one for module in value.modules() for key, one in vars(module).items()}
        held |= value.named_buffers()
    arrays = [key for key, one in held.items() if isinstance(one, torch.Tensor | np.ndarray)]
    if not arrays or isinstance(value, DataLoader):
        return
    is_empty = False
    with contextlib.suppress(Exception):  # It may not be ready yet. A save will say if it fails.
        is_empty = len(value.state_dict()) == 0
    if is_empty:
        raise Refusal(
            f'the state entry "{name}" holds the tensor "{arrays[0]}", but its state_dict is '
            f"empty, so nothing would be saved. {ADVICE}"
        )


def plain_attributes(value: Any) -> dict[str, str]:
    """Its numbers, and the lengths of its lists, to see later whether they have changed."""
    return {
        key: repr(len(one) if isinstance(one, list) else one)
        for key, one in getattr(value, "__dict__", {}).items()
        if type(one) in (int, float, list)
    }
