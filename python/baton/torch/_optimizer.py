"""An optimizer, whose state may not exist yet when it is restored."""

import functools
from collections.abc import Callable
from typing import Any

import torch
from torch.optim import Optimizer

from baton import _core
from baton._transfer import Part, Placement, Restore, Save
from baton.torch._shards import is_dtensor, replicate
from baton.torch._stateful import StatefulPart
from baton.torch._tensors import declare_tensors
from baton.torch._tree import Reader, Writer, dtype_name, read_structure

# These name the parameters and choose the kernels, which the resuming program decides for itself.
_UNSAVED_SETTINGS = ("params", "param_names", "foreach", "fused", "capturable", "differentiable")

# Unless their kernels are fused or capturable, optimizers keep these on the CPU.
_COUNTERS = ("step", "mu_product")

_Parameters = list[tuple[torch.Tensor, dict[str, Any]]]


def optimizer_part(optimizer: Optimizer) -> Part:
    kind = type(optimizer)
    is_standard = (
        kind.state_dict is Optimizer.state_dict
        and kind.load_state_dict is Optimizer.load_state_dict
        and not any(hooks for key, hooks in vars(optimizer).items() if "state_dict" in key)
    )
    return _Standard(optimizer) if is_standard else _Customized(optimizer)


class _Standard(Part):
    """Bypasses load_state_dict, which would cast all state to its parameter's dtype."""

    def __init__(self, optimizer: Optimizer) -> None:
        self._optimizer = optimizer

    def declare(self, sizes: _core.DeclaredBytes, placement: Placement) -> None:
        # Its state appears only at the first step, so estimate it: Adam-like ones have two moments.
        for group in self._optimizer.param_groups:
            moments = 2 if "betas" in group else int(bool(group.get("momentum")))
            trained = [parameter for parameter in group["params"] if parameter.requires_grad]
            declare_tensors(sizes, placement, trained * moments)

    def bind_save(self, save: Save, name: str, placement: Placement) -> None:
        writer = Writer(save, placement)
        tree = writer.describe(name, self._tree())
        kind = type(self._optimizer).__name__
        structure = {"optimizer": kind, "parameters": self._shapes(), "tree": tree}
        names = _names(self._optimizer.param_groups)
        writer.finish(name, structure | ({"names": names} if names else {}))

    def bind_restore(self, restore: Restore, name: str, placement: Placement) -> None:
        structure = read_structure(restore, name, placement)
        self._check(restore, name, structure)
        parameters = _parameters(self._optimizer)
        reader = Reader(restore, restore, placement)
        reader.make = _state_maker(name, self._optimizer)
        stored = reader.build(name, structure["tree"], self._tree())

        def finish() -> None:
            state = self._optimizer.state
            state.clear()
            for key, value in stored["state"].items():
                state[parameters[key][0] if isinstance(key, int) else key] = value
            for own, group in zip(
                self._optimizer.param_groups, stored["param_groups"], strict=True
            ):
                own.update(group)

        restore.on_success(finish)

    def _tree(self) -> dict[str, Any]:
        groups = self._optimizer.param_groups
        numbers = {id(p): i for i, p in enumerate(p for group in groups for p in group["params"])}
        state = {
            numbers.get(id(key), key): value
            for key, value in self._optimizer.state.items()
            if id(key) in numbers or isinstance(key, str)
        }
        settings = [
            {k: v for k, v in group.items() if k not in _UNSAVED_SETTINGS} for group in groups
        ]
        return {"state": state, "param_groups": settings}

    def _shapes(self) -> list[list[tuple[str, torch.Size]]]:
        groups = self._optimizer.param_groups
        return [[(dtype_name(p.dtype), p.shape) for p in group["params"]] for group in groups]

    def _check(self, restore: Restore, name: str, structure: dict[str, Any]) -> None:
        """Compares the parameters' shapes, since the state itself may not exist yet."""

        def compare(what: str, there: object, here: object) -> None:
            if there != here:
                raise restore.refusal(name, f"{what} {there} there, but {here} in this program")

        kind = structure.get("optimizer", "another kind of object")
        compare("it is", kind, type(self._optimizer).__name__)
        _check_order(restore, name, structure.get("names", []), self._optimizer.param_groups)
        stored, own = structure["parameters"], self._shapes()
        compare("its groups have the sizes", [*map(len, stored)], [*map(len, own)])
        for group, pair in enumerate(zip(stored, own, strict=True)):
            for index, both in enumerate(zip(*pair, strict=True)):
                there, here = (f"{dtype} {list(shape)}" for dtype, shape in both)
                compare(f"parameter {index} of group {group} is", there, here)


class _Customized(StatefulPart):
    """One with its own state_dict, or with hooks on it, which must then be called."""

    def _prepare(self, reader: Reader, name: str) -> None:
        reader.make = _state_maker(name, self._value)

    def _check(self, restore: Restore, name: str, stored: Any, own: Any) -> None:
        groups = stored.get("param_groups") if isinstance(stored, dict) else None
        if isinstance(groups, list) and all(isinstance(group, dict) for group in groups):
            _check_order(restore, name, _names(groups), self._value.param_groups)

    def _load(self, values: Any) -> None:
        numbered = values.get("state", {}) if isinstance(values, dict) else {}
        exact = {key: dict(state) for key, state in numbered.items() if isinstance(state, dict)}
        self._value.load_state_dict(values)
        # Optimizer.load_state_dict has rounded master weights to their parameters' dtype.
        for number, (parameter, _) in enumerate(_parameters(self._value)):
            state = self._value.state.get(parameter, {})
            for key, value in exact.get(number, {}).items():
                cast = state.get(key)
                are_tensors = isinstance(cast, torch.Tensor) and isinstance(value, torch.Tensor)
                if are_tensors and cast.dtype == parameter.dtype != value.dtype:
                    state[key] = value.to(cast.device)


def _names(groups: list[dict[str, Any]]) -> list[str]:
    return [str(name) for group in groups for name in group.get("param_names", ())]


def _check_order(
    restore: Restore, name: str, stored: list[str], groups: list[dict[str, Any]]
) -> None:
    """State is matched by position, so refuse the same names in another order."""

    def bare(key: str) -> list[str]:
        return [step for step in key.split(".") if step not in ("module", "_orig_mod")]

    own = _names(groups)
    if sorted(map(bare, stored)) != sorted(map(bare, own)):
        return
    for index, (there, here) in enumerate(zip(stored, own, strict=True)):
        if bare(there) != bare(here):
            raise restore.refusal(
                name,
                f'parameter {index} is "{there}" there, but "{here}" in this program. Give the '
                "optimizer its parameters in the same order.",
            )


def _parameters(optimizer: Optimizer) -> _Parameters:
    return [(parameter, group) for group in optimizer.param_groups for parameter in group["params"]]


def _state_maker(name: str, optimizer: Optimizer) -> Callable[..., torch.Tensor | None]:
    is_asgd = isinstance(optimizer, torch.optim.ASGD)  # It always counts on the device.
    return functools.partial(_make_state, f"{name}/state/", _parameters(optimizer), is_asgd)


def _make_state(
    prefix: str,
    parameters: _Parameters,
    counts_on_device: bool,
    name: str,
    dtype: torch.dtype,
    shape: list[int],
) -> torch.Tensor | None:
    """What the first step would make: with its parameter's device, strides and sharding."""
    number, _, key = name.removeprefix(prefix).partition("/")
    if not (name.startswith(prefix) and number.isdecimal() and int(number) < len(parameters)):
        return None
    parameter, group = parameters[int(number)]
    if key in _COUNTERS:
        on_device = counts_on_device or group.get("fused") or group.get("capturable")
        return torch.empty(shape, dtype=dtype, device=parameter.device if on_device else "cpu")
    if list(parameter.shape) == shape:
        return torch.empty_like(parameter, dtype=dtype)
    tensor = torch.empty(shape, dtype=dtype, device=parameter.device)
    return replicate(tensor, parameter) if shape and is_dtensor(parameter) else tensor
