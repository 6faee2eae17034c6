"""The random states that a Keras model draws from. Each is taken when its Part is made."""

import random
from collections.abc import Callable
from typing import Any

import numpy as np
from keras.src.random.seed_generator import global_seed_generator

from baton._json import from_json, to_json
from baton._transfer import Part, Placement, Restore, Save
from baton.keras._variables import ON_TORCH, on_host


class Seeds(Part):
    """The seed generators of a model's layers."""

    def __init__(self, model: Any) -> None:
        layers = model._flatten_layers()
        self._states = [seeds.state for layer in layers for seeds in layer._seed_generators]
        self._text = to_json([on_host(state).tolist() for state in self._states])

    def bind_save(self, save: Save, name: str, placement: Placement) -> None:
        save.text(name, placement, self._text, "keras.SeedGenerator")

    def bind_restore(self, restore: Restore, name: str, placement: Placement) -> None:
        restore.text(name, placement, self._prepare, "keras.SeedGenerator")

    def _prepare(self, text: str) -> Callable[[], None]:
        stored = from_json(text)
        if len(stored) != len(self._states):
            raise ValueError(
                f"it has {len(stored)} seed generators, but the model has {len(self._states)}"
            )

        def assign() -> None:
            for state, values in zip(self._states, stored, strict=True):
                state.assign(np.array(values, state.dtype))

        return assign


class GlobalGenerators(Part):
    """Python's and NumPy's, which shuffle; Keras's; and torch's, for dropout that has no seed."""

    def __init__(self, *, is_only_read: bool = False) -> None:
        self._is_only_read = is_only_read  # Whether a restore leaves the generators to `apply`.
        states: dict[str, Any] = {
            "python": random.getstate(),
            "numpy": np.random.get_state(legacy=False),
            "keras": on_host(global_seed_generator().state),
        }
        random.setstate(states["python"])  # Keras's draws its seed from it, when first asked for.
        if ON_TORCH:
            import torch

            states["torch"] = torch.get_rng_state().numpy().tobytes()
            if torch.cuda.is_initialized():
                states["cuda"] = torch.cuda.get_rng_state().numpy().tobytes()
        self._text = to_json(states, lambda array, _: array.tolist())

    def bind_save(self, save: Save, name: str, placement: Placement) -> None:
        save.text(name, placement, self._text, "keras.global")

    def bind_restore(self, restore: Restore, name: str, placement: Placement) -> None:
        restore.text(name, placement, self._take, "keras.global")

    def apply(self) -> None:
        self._prepare(self._text)()

    def _take(self, text: str) -> Callable[[], None]:
        assign, self._text = self._prepare(text), text
        return (lambda: None) if self._is_only_read else assign

    def _prepare(self, text: str) -> Callable[[], None]:
        states = from_json(text)
        random.Random().setstate(states["python"])
        np.random.RandomState().set_state(states["numpy"])
        seeds = global_seed_generator().state
        seed_values = np.array(states["keras"]).astype(seeds.dtype)

        def assign() -> None:
            random.setstate(states["python"])
            np.random.set_state(states["numpy"])
            seeds.assign(seed_values)
            if ON_TORCH and "torch" in states:
                import torch

                torch.set_rng_state(torch.tensor(list(states["torch"]), dtype=torch.uint8))
                if "cuda" in states and torch.cuda.is_initialized():
                    torch.cuda.set_rng_state(torch.tensor(list(states["cuda"]), dtype=torch.uint8))

        return assign
