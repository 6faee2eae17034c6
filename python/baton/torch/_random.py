"""PyTorch's generators, as random engines."""

import random
from typing import Any

import numpy as np
import torch

from baton._transfer import Part, Placement, Restore, Save
from baton._values import RandomState, part_for
from baton.torch._loading import run_last


class _RestoredLast(Part):
    """Other objects may draw numbers as they load, as a loader does that makes its iterator."""

    def __init__(self, engine: Any) -> None:
        self._engine = engine

    def bind_save(self, save: Save, name: str, placement: Placement) -> None:
        self._engine.bind_save(save, name, placement)

    def bind_restore(self, restore: Restore, name: str, placement: Placement) -> None:
        def prepare(text: str) -> Any:
            put = self._engine._prepare(text)
            return lambda: run_last(restore, put)

        restore.text(name, placement, prepare, self._engine.kind)


def generator_part(generator: torch.Generator) -> Part:
    kind, device = f"torch.{generator.device.type}", generator.device
    return _RestoredLast(RandomState(kind, generator, _get, _put, lambda: torch.Generator(device)))


def other_global_parts() -> dict[str, Part]:
    engines = {"cuda": _cuda_part(), "numpy": np.random, "python": random}
    return {kind: _RestoredLast(part_for(kind, engine)) for kind, engine in engines.items()}


def _cuda_part() -> RandomState:
    """The current device's. It is null without one, so that a run can move between machines."""

    def get(_: None) -> bytes | None:
        return _get(_current_cuda()) if torch.cuda.is_initialized() else None

    def put(spare: torch.Generator | None, state: bytes | None) -> None:
        if state is not None and torch.cuda.is_available():
            _put(_current_cuda() if spare is None else spare, state)

    def spare() -> torch.Generator | None:
        return torch.Generator("cuda") if torch.cuda.is_available() else None

    return RandomState("torch.cuda", None, get, put, spare)


def _current_cuda() -> torch.Generator:
    index = torch.cuda.current_device()  # It starts CUDA, which makes the generators.
    return torch.cuda.default_generators[index]


def _get(generator: torch.Generator) -> bytes:
    return bytes(generator.get_state().numpy())


def _put(generator: torch.Generator, state: Any) -> None:
    try:
        generator.set_state(torch.frombuffer(bytearray(state), dtype=torch.uint8))
    except RuntimeError as error:
        raise ValueError(str(error)) from error
