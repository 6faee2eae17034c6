"""A model and its optimizer in a checkpoint, and the way back."""

import json
from collections.abc import Mapping
from typing import Any

import keras
from keras.src.saving.serialization_lib import ObjectSharingScope

from baton._checkpoint import Checkpoint
from baton._errors import Refusal
from baton._state import State
from baton.keras._random import Seeds
from baton.keras._variables import Variables, named_weights

CONFIG = "model/config"
WEIGHTS = "model/weights"
OPTIMIZER = "optimizer"
SEEDS = "random/seeds"


def config_of(model: Any) -> dict[str, Any]:
    """The config for `load_model`, or the reason for having none. A resume needs no config."""
    if any(isinstance(one, keras.layers.TorchModuleWrapper) for one in model._flatten_layers()):
        return {"problem": "it has a torch module, whose config would be a pickle"}
    try:
        with ObjectSharingScope():
            config = keras.saving.serialize_keras_object(model)
        return {"keras_version": keras.__version__, "model": json.loads(json.dumps(config))}
    except (NotImplementedError, TypeError, ValueError) as error:
        return {"problem": str(error).strip()}


def variables_of(model: Any) -> dict[str, Variables]:
    """Weights and optimizer state, by their entries' prefix. Builds the optimizer if needed."""
    if not model.built:
        raise Refusal(
            f'the model "{model.name}" has no weights yet to save or restore. Give it a '
            "keras.Input, or call it on a batch first."
        )
    parts = {WEIGHTS: Variables(named_weights(model))}
    optimizer = getattr(model, "optimizer", None)
    if optimizer is not None:
        if not optimizer.built:
            optimizer.build(model.trainable_variables)
        parts[OPTIMIZER] = Variables({str(i): one for i, one in enumerate(optimizer.variables)})
    return parts


def state_to_restore(model: Any, checkpoint: Checkpoint) -> State:
    """The weights, and the optimizer and seeds if it has them, which a best_model does not."""
    names = [entry.name for entry in checkpoint.entries()]
    state = State()
    for prefix, part in variables_of(model).items():
        if prefix == WEIGHTS or any(name.startswith(f"{prefix}/") for name in names):
            state.replicated(prefix, part)
    if SEEDS in names:
        state.per_rank(SEEDS, Seeds(model))
    return state


def restore_model(model: Any, checkpoint: Checkpoint) -> None:
    """Fills a built model, and its optimizer if it has one. If it raises, no value has changed."""
    checkpoint.restore(state_to_restore(model, checkpoint))


def load_model(checkpoint: Checkpoint, custom_objects: Mapping[str, Any] | None = None) -> Any:
    """Makes the model of a checkpoint, compiled as it was, in Keras's safe mode."""
    if not isinstance(checkpoint, Checkpoint):
        raise TypeError(f"load_model takes a baton.Checkpoint, not a {type(checkpoint).__name__}")
    config: dict[str, Any] = {}
    checkpoint.restore(State().replicated(CONFIG, config))
    try:
        if "problem" in config:
            raise ValueError(config["problem"])
        with ObjectSharingScope():
            model = keras.saving.deserialize_keras_object(
                config["model"], dict(custom_objects or {}), safe_mode=True
            )
    except (TypeError, ValueError) as error:
        raise Refusal(
            f'cannot make a model from the state entry "{CONFIG}". Pass its classes in '
            f"custom_objects, or build it and call baton.keras.restore_model. The cause: {error}"
        ) from error
    restore_model(model, checkpoint)
    return model
