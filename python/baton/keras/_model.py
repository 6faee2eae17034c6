"""A model and its optimizer in a checkpoint, and the way back."""

import json
from collections.abc import Mapping, Sequence
from typing import Any

import keras
from keras.src.saving.serialization_lib import ObjectSharingScope

from baton._checkpoint import Checkpoint
from baton._errors import Refusal
from baton._state import State
from baton.keras._optimizers import (
    OPTIMIZER,
    as_stored,
    build_as_stored,
    optimizers_of,
    torch_optimizers_of,
)
from baton.keras._random import Seeds
from baton.keras._variables import Variables, named_weights, renew_derived

CONFIG = "model/config"
WEIGHTS = "model/weights"
TRAINED = "keras/optimized"
SEEDS = "random/seeds"


def config_of(model: Any) -> dict[str, Any]:
    """The config for `load_model`, or the reason for having none. A resume needs no config."""
    if any(isinstance(one, keras.layers.TorchModuleWrapper) for one in model._flatten_layers()):
        return {"problem": "it has a torch module, whose config would be a pickle"}
    if any(getattr(one, "input_vocabulary", ()) is None for one in model._flatten_layers()):
        return {"problem": "it has a vocabulary that adapt made, which is no variable"}
    try:
        with ObjectSharingScope():
            config = keras.saving.serialize_keras_object(model)
        return {"keras_version": keras.__version__, "model": json.loads(json.dumps(config))}
    except (NotImplementedError, TypeError, ValueError) as error:
        return {"problem": str(error).strip()}


def weights_of(model: Any) -> Variables:
    statistics = {
        id(one) for layer in model._flatten_layers() for one in layer._non_trainable_variables
    }
    return Variables(named_weights(model), statistics)


def _numbered(variables: Sequence[Any]) -> Variables:
    return Variables({str(number): one for number, one in enumerate(variables)})


def variables_of(model: Any) -> dict[str, Variables]:
    """Weights and optimizers' state, by their entries' prefix. Builds `model.optimizer`."""
    if not model.built:
        raise Refusal(
            f'the model "{model.name}" has no weights yet to save or restore. Give it a '
            "keras.Input, or call it on a batch first."
        )
    parts = {WEIGHTS: weights_of(model)}
    for prefix, optimizer in optimizers_of(model).items():
        if prefix == OPTIMIZER and not optimizer.built:
            optimizer.build(model.trainable_variables)
        parts[prefix] = _numbered(optimizer.variables)
    return parts


def torch_state(model: Any) -> State:
    """The optimizers of PyTorch's that it holds."""
    state = State()
    for name, optimizer in torch_optimizers_of(model).items():
        from baton.torch import add

        add(state, name, optimizer)
    return state


def restore_with(model: Any, checkpoint: Checkpoint, state: State) -> None:
    """Fills `state`, the weights, and any stored optimizers and seeds. A best_model has none."""
    names = [entry.name for entry in checkpoint.entries()]

    def is_stored(prefix: str) -> bool:
        return any(f"{name}/".startswith(f"{prefix}/") for name in names)

    if TRAINED in names:
        trained: dict[str, Any] = {}
        checkpoint.restore(State().replicated(TRAINED, trained))
        build_as_stored(model, trained)
    state.replicated(WEIGHTS, variables_of(model)[WEIGHTS])
    for prefix, optimizer in optimizers_of(model).items():
        if is_stored(prefix):
            state.replicated(prefix, _numbered(as_stored(optimizer, prefix, names)))
    state._parts |= {k: part for k, part in torch_state(model)._parts.items() if is_stored(k)}
    if SEEDS in names:
        state.per_rank(SEEDS, Seeds(model))
    checkpoint.restore(state)
    renew_derived(model)


def restore_model(model: Any, checkpoint: Checkpoint) -> None:
    """Fills a built model and its optimizers. If it raises, no value has changed."""
    restore_with(model, checkpoint, State())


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
