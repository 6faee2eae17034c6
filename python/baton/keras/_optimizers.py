"""All the optimizers that a model holds, and what a restore needs to line their variables up."""

import sys
from collections.abc import Collection, Iterator, Mapping
from typing import Any

import keras

from baton._errors import Refusal
from baton.keras._variables import named_layers, named_weights

OPTIMIZER = "optimizer"


def _held(model: Any, kind: type) -> dict[str, Any]:
    """By their entries' prefix: `optimizer`, or `optimizers/` and the path of an attribute."""
    own = getattr(model, "optimizer", None)
    found = {id(own): (OPTIMIZER, own)} if isinstance(own, kind) else {}
    for path, layer in named_layers(model).items():
        for name, value in vars(layer).items():
            items: Any = ()
            if isinstance(value, kind):
                found.setdefault(id(value), (f"optimizers/{path}{name}", value))
            elif isinstance(value, dict | list | tuple):
                items = value.items() if isinstance(value, dict) else enumerate(value)
            for key, item in items:
                if isinstance(item, kind):
                    found.setdefault(id(item), (f"optimizers/{path}{name}/{key}", item))
    return dict(found.values())


def optimizers_of(model: Any) -> dict[str, Any]:
    return _held(model, keras.optimizers.Optimizer)


def torch_optimizers_of(model: Any) -> dict[str, Any]:
    torch = sys.modules.get("torch")
    return _held(model, torch.optim.Optimizer) if torch else {}


def innermost(optimizer: Any) -> Iterator[Any]:
    """Those that have the learning rates, inside a LossScaleOptimizer or a MultiOptimizer."""
    wrapped = getattr(optimizer, "inner_optimizer", None)
    inner = getattr(optimizer, "optimizers", ()) if wrapped is None else [wrapped]
    if not inner:
        yield optimizer
    for one in inner:
        yield from innermost(one)


def trained_weights(model: Any) -> dict[str, list[str | None]]:
    """The paths of the weights that each built optimizer trains."""
    paths = {id(weight): path for path, weight in named_weights(model).items()}
    return {
        name: [paths.get(id(weight)) for weight in optimizer._trainable_variables]
        for name, optimizer in optimizers_of(model).items()
        if optimizer.built and name != OPTIMIZER
    }


def build_as_stored(model: Any, trained: Mapping[str, list[str | None]]) -> None:
    """Keras builds only `model.optimizer`. The others would get their variables at a first step."""
    weights = named_weights(model)
    for name, optimizer in optimizers_of(model).items():
        if optimizer.built or name not in trained:
            continue
        if not all(path in weights for path in trained[name]):
            raise Refusal(
                f'cannot restore the state entry "{name}": it trains variables that the model '
                "lacks. Call its build method before fit."
            )
        optimizer.build([weights[str(path)] for path in trained[name]])


def as_stored(optimizer: Any, prefix: str, names: Collection[str]) -> list[Any]:
    """Its variables, numbered as the stored ones: a rate is a variable, and a schedule is none."""
    variables = list(optimizer.variables)
    inner, *more = innermost(optimizer)
    surplus = sum(name.startswith(f"{prefix}/") for name in names) - len(variables)
    has_rate = isinstance(inner._learning_rate, keras.Variable)
    if not more and surplus == (-1 if has_rate else 1):
        at = 1 + [id(one) for one in variables].index(id(inner._iterations))
        unused = [] if has_rate else [keras.Variable(0.0, trainable=False)]
        variables[at : at + has_rate] = unused
    return variables
