"""Goes on from a checkpoint of the framework's own Trainer, which `baton import` has converted."""

import random
from pathlib import Path
from typing import Any

import numpy as np
import torch

from baton import _core, session
from baton._checkpoint import Checkpoint
from baton._errors import Refusal
from baton.torch._imported import TRAINER_STATE, read_tree
from baton.torch._trainers import Order, Stream


class Imported:
    def __init__(self, checkpoint: Checkpoint) -> None:
        self._checkpoint = checkpoint
        self.state: dict[str, Any] = read_tree(checkpoint, TRAINER_STATE)  # Its trainer_state.json

    def callbacks(self) -> dict[str, Any]:
        """Their attributes, by the names that a Memory gives them."""
        return {
            name + "'" * number: one.get("attributes", {})
            for name, states in (self.state.get("stateful_callbacks") or {}).items()
            for number, one in enumerate(states if isinstance(states, list) else [states])
        }

    def best_places(self) -> list[list[Any]]:
        """Steps whose models may be its best, and where they are. It is itself one of them."""
        places = [[self.state["global_step"], str(self._checkpoint.path().resolve())]]
        folder = self.state.get("best_model_checkpoint") or ""
        step = folder.rpartition("-")[2]
        if step.isdecimal() and int(step) != self.state["global_step"]:
            places.append([int(step), str(Path(folder).resolve())])
        return places

    def losses(self) -> float:
        """Their sum over the steps so far, in which those after the last log count as its mean."""
        total, step, loss = 0.0, 0, 0.0
        for entry in self.state["log_history"]:
            if "loss" in entry:
                loss = float(entry["loss"])
                total, step = total + loss * (entry["step"] - step), entry["step"]
        return float(total + loss * (self.state["global_step"] - step))

    def place(self, order: Order | Stream) -> None:
        """Only its epoch tells of its global batch, to within a step, since it counts batches."""
        if isinstance(order, Stream):
            raise Refusal(
                "cannot resume: the imported run has stored neither its place in an iterable "
                "dataset nor its global batch. Import its weights alone, to start a new run."
            )
        steps, epochs = self.state["global_step"], self.state["epoch"] or 0
        if abs(epochs * order.steps_per_epoch - steps) >= 1:
            raise Refusal(
                f"cannot resume: the imported run took {steps} steps for {epochs:.4g} epochs, but "
                f"a global batch of {order.global_size} gives {order.steps_per_epoch} steps in an "
                "epoch. Keep its data and its global batch."
            )
        order.steps = steps
        _core.set_loop_steps(steps)
        order.epoch, order.steps_in_epoch = divmod(steps, order.steps_per_epoch)

    def restore_generators(self) -> None:
        """A rank that the run did not have keeps its own, as in the framework."""
        rank, stored = session.get_world_rank(), read_tree(self._checkpoint, "generators") or {}
        own = stored.get(f"rng_state_{rank}") or (rank == 0 and stored.get("rng_state"))
        if not own:
            return
        random.setstate(own["python"])
        np.random.set_state(own["numpy"])
        torch.set_rng_state(own["cpu"])
        if "cuda" in own and torch.cuda.is_available():
            # With several ranks, each has stored those of all its node's devices.
            states = own["cuda"] if isinstance(own["cuda"], list) else [own["cuda"]]
            torch.cuda.set_rng_state(states[torch.cuda.current_device() % len(states)])
