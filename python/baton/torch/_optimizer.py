"""An optimizer, whose state may not exist yet when it is restored."""

import functools
import sys
from collections.abc import Callable
from typing import Any

import torch
from torch.optim import Optimizer

from baton import _core
from baton._tensor_capsule import signature_of
from baton._transfer import PER_RANK, Part, Placement, Point, Restore, Save
from baton.torch._gradients import restore_gradients, save_gradients
from baton.torch._matching import Match, check_order, entry_names, given_names, match
from baton.torch._settings import apply_changes, given_settings, settings_of, spelled
from baton.torch._shards import is_dtensor, replicate
from baton.torch._stateful import StatefulPart
from baton.torch._steps import hold_saves_for
from baton.torch._tensors import declare_tensors
from baton.torch._tree import STRUCTURE, Reader, Writer, dtype_name, read_structure, to_text

# Unless their kernels are fused or capturable, optimizers keep these on the CPU.
_COUNTERS = ("step", "mu_product")

_SETTINGS = "\0settings"  # Holds their place in a text.

_Parameters = list[tuple[torch.Tensor, dict[str, Any]]]


def optimizer_part(optimizer: Optimizer) -> Part:
    given_settings(optimizer)
    hold_saves_for(optimizer)
    module = sys.modules.get("torch.distributed.optim")
    if module is not None and isinstance(optimizer, module.ZeroRedundancyOptimizer):
        return _Partitioned(optimizer)
    kind = type(optimizer)
    is_standard = (
        kind.state_dict is Optimizer.state_dict
        and kind.load_state_dict is Optimizer.load_state_dict
        and not any(hooks for key, hooks in vars(optimizer).items() if "state_dict" in key)
    )
    return _Standard(optimizer) if is_standard else _Customized(optimizer)


class _Notes:
    """What a checkpoint says about an optimizer besides its state."""

    def __init__(self, optimizer: Optimizer) -> None:
        self._optimizer = optimizer
        self._ids: list[list[int]] = []
        self._notes: dict[str, Any] = {}

    def write(self, save: Save) -> dict[str, Any]:
        groups = self._optimizer.param_groups
        ids = [[*map(id, group["params"])] for group in groups]
        given = given_settings(self._optimizer)
        if ids != self._ids:  # Training pauses for a save, so do not walk the models each time.
            self._ids = ids
            self._notes = {
                "entries": entry_names(save, self._optimizer),
                "given": [*map(spelled, given)],
            }
        later = groups[len(given) :]
        return self._notes | {"trained": [[p.requires_grad for p in g["params"]] for g in later]}

    def reader(self, notes: dict[str, Any], found: Match) -> Callable[[], None]:
        """Returns what must follow the restore of the groups' settings."""
        own = self._optimizer.param_groups
        places = {id(group): index for index, group in enumerate(own)}
        now, then = given_settings(self._optimizer), notes.get("given", [])

        def finish() -> None:
            # By place, since load_state_dict replaces the groups.
            for group, old in zip(found.groups, then, strict=False):
                if (place := places.get(id(group), len(now))) < len(now):
                    apply_changes(self._optimizer.param_groups[place], old, now[place])
            # A program that adds a group often unfreezes it in the same breath.
            later = zip(found.groups[len(then) :], notes.get("trained", []), strict=False)
            for group, flags in later:
                if id(group) not in places:
                    for parameter, flag in zip(group["params"], flags, strict=True):
                        parameter.requires_grad_(flag)

        return finish


class _Standard(Part):
    """Bypasses load_state_dict, which would cast all state to its parameter's dtype."""

    def __init__(self, optimizer: Optimizer) -> None:
        self._optimizer = optimizer
        self._notes = _Notes(optimizer)

    def declare(self, sizes: _core.DeclaredBytes, placement: Placement) -> None:
        # Its state appears only at the first step, so estimate it: Adam-like ones have two moments.
        for group in self._holder().param_groups:
            moments = 2 if "betas" in group else int(bool(group.get("momentum")))
            trained = [parameter for parameter in group["params"] if parameter.requires_grad]
            declare_tensors(sizes, placement, trained * moments)

    def bind_save(self, save: Save, name: str, placement: Placement) -> None:
        writer = Writer(save, placement)
        writer.finish(name, self._structure(save, writer, name))
        save_gradients(save, name, self._optimizer)

    def _structure(self, save: Save, writer: Writer, name: str) -> dict[str, Any]:
        groups = self._optimizer.param_groups
        members = [group["params"] for group in groups]
        tree = writer.describe(name, self._tree(groups, members))
        kind = type(self._holder()).__name__
        structure = {"optimizer": kind, "parameters": _shapes(members), "tree": tree}
        names = given_names(groups)
        return structure | self._notes.write(save) | ({"names": names} if names else {})

    def bind_point(self, point: Point, name: str, placement: Placement) -> None:
        """At most steps, only the groups' settings are new."""
        groups, state = self._optimizer.param_groups, self._holder().state
        settings = [*map(settings_of, groups)]
        values = [value for one in state.values() if type(one) is dict for value in one.values()]
        signature = signature_of([value for value in values if value is not None])
        has_tensors = any(isinstance(v, torch.Tensor) for one in settings for v in one.values())
        if signature is None or has_tensors or {*map(type, state.values())} - {dict}:
            self.bind_save(point, name, placement)
            return

        def bind_state(save: Save) -> list[str]:
            """Returns the structure's text before and after the settings."""
            structure = self._structure(save, Writer(save, placement), name)
            structure["tree"]["dict"][-1] = ("param_groups", _SETTINGS)
            return to_text(structure).split(to_text(_SETTINGS))

        members = [[*map(id, group["params"])] for group in groups]
        trained = [p.requires_grad for group in groups[1:] for p in group["params"]]
        before, after = point.reuse(name, (signature, members, trained, len(values)), bind_state)
        described = Writer(point, placement).describe(f"{name}/param_groups", settings)
        point.text(f"{name}/{STRUCTURE}", placement, before + to_text(described) + after)
        save_gradients(point, name, self._optimizer)

    def bind_restore(self, restore: Restore, name: str, placement: Placement) -> None:
        structure = read_structure(restore, name, placement)
        kind = structure.get("optimizer", "another kind of object")
        _compare(restore, name, "it is", kind, type(self._holder()).__name__)
        found = match(restore, name, self._optimizer, structure)
        self._check(restore, name, structure, found)
        parameters = [parameter for parameter, _ in found.parameters()]
        reader = Reader(restore, restore, placement)
        reader.make = _state_maker(name, self._holder(), found)
        stored = reader.build(name, structure["tree"], self._tree(found.groups, found.members))
        apply_notes = self._notes.reader(structure, found)

        def finish() -> None:
            for group in found.added:
                self._optimizer.add_param_group(group)
            state = self._holder().state
            state.clear()
            for key, value in stored["state"].items():
                state[parameters[key] if isinstance(key, int) else key] = value
            for own, group in zip(found.groups, stored["param_groups"], strict=True):
                own.update(group)
            apply_notes()

        restore.on_success(finish)
        restore_gradients(restore, name, self._optimizer, parameters)

    def _holder(self) -> Optimizer:
        """The optimizer that has the state."""
        return self._optimizer

    def _tree(self, groups: list[dict[str, Any]], members: list[Any]) -> dict[str, Any]:
        numbers = {id(p): i for i, p in enumerate(p for group in members for p in group)}
        state = {
            numbers.get(id(key), key): value
            for key, value in self._holder().state.items()
            if id(key) in numbers or isinstance(key, str)
        }
        return {"state": state, "param_groups": [*map(settings_of, groups)]}

    def _check(self, restore: Restore, name: str, structure: dict[str, Any], found: Match) -> None:
        """Compares the parameters' shapes, since the state itself may not exist yet."""
        compare = functools.partial(_compare, restore, name)
        if not found.is_by_name:
            check_order(restore, name, structure.get("names", []), found.groups)
        stored, own = structure["parameters"], _shapes(found.members)
        compare("its groups have the sizes", [*map(len, stored)], [*map(len, own)])
        for group, pair in enumerate(zip(stored, own, strict=True)):
            for index, both in enumerate(zip(*pair, strict=True)):
                there, here = (f"{dtype} {list(shape)}" for dtype, shape in both)
                compare(f"parameter {index} of group {group} is", there, here)


class _Partitioned(_Standard):
    """A ZeroRedundancyOptimizer. Each rank saves its own part, with no gather."""

    def declare(self, sizes: _core.DeclaredBytes, placement: Placement) -> None:
        super().declare(sizes, PER_RANK)

    def bind_save(self, save: Save, name: str, placement: Placement) -> None:
        super().bind_save(save, f"{name}/part", PER_RANK)

    def bind_point(self, point: Point, name: str, placement: Placement) -> None:
        self.bind_save(point, name, placement)

    def bind_restore(self, restore: Restore, name: str, placement: Placement) -> None:
        if f"{name}/{STRUCTURE}" in restore.stored:  # Format 1 has its consolidated state_dict.
            _Customized(self._optimizer).bind_restore(restore, name, placement)
            return
        super().bind_restore(restore, f"{name}/part", PER_RANK)
        restore.discard(f"{name}/part")  # The rest is other ranks'.

    def _holder(self) -> Optimizer:
        return getattr(self._optimizer, "optim", self._optimizer)

    def _check(self, restore: Restore, name: str, structure: dict[str, Any], found: Match) -> None:
        super()._check(restore, name, structure, found)
        own = [one for group in self._optimizer.param_groups for one in group["params"]]
        if any(one is not other for one, (other, _) in zip(own, found.parameters(), strict=False)):
            problem = "the order of its parameters, which decides each rank's part, has changed"
            raise restore.refusal(name, problem)


class _Customized(StatefulPart):
    """One with its own state_dict, or with hooks on it, which must then be called."""

    def __init__(self, optimizer: Optimizer) -> None:
        super().__init__(optimizer)
        self._own_notes = _Notes(optimizer)

    def bind_save(self, save: Save, name: str, placement: Placement) -> None:
        super().bind_save(save, name, placement)
        save_gradients(save, name, self._value)

    def _notes(self, save: Save) -> dict[str, Any]:
        return self._own_notes.write(save)

    def _prepare(self, restore: Restore, name: str, reader: Reader, notes: dict[str, Any]) -> None:
        self._found = found = match(restore, name, self._value, notes)
        self._groups = [*self._value.param_groups, *found.added]
        self._apply_notes = self._own_notes.reader(notes, found)
        reader.make = _state_maker(name, self._value, found)
        restore_gradients(restore, name, self._value, [one for one, _ in found.parameters()])

    def _check(self, restore: Restore, name: str, stored: Any, own: Any) -> None:
        found, groups = self._found, _groups_in(stored)
        if not found.is_by_name:
            check_order(restore, name, given_names(groups), found.groups)
        elif [len(group.get("params", ())) for group in groups] == [*map(len, found.members)]:
            # load_state_dict goes by order, so give it the stored numbers in the program's order.
            pairs = zip(found.groups, found.members, groups, strict=True)
            arranged = {}
            for group, members, saved in pairs:
                numbers = dict(zip(map(id, members), saved["params"], strict=True))
                saved["params"] = [numbers[id(one)] for one in group["params"]]
                if "param_names" in group:
                    saved["param_names"] = group["param_names"]
                arranged[id(group)] = saved
            groups[:] = [arranged[id(group)] for group in self._groups]

    def _undo(self, values: Any) -> None:
        del self._value.param_groups[len(self._groups) - len(self._found.added) :]
        self._load_exactly(values)

    def _load(self, values: Any) -> None:
        for group in self._groups[len(self._value.param_groups) :]:
            self._value.add_param_group(group)
        self._load_exactly(values)

    def _finish(self) -> None:
        self._apply_notes()

    def _load_exactly(self, values: Any) -> None:
        numbered = values.get("state", {}) if isinstance(values, dict) else {}
        exact = {key: dict(state) for key, state in numbered.items() if isinstance(state, dict)}
        numbers = [number for group in _groups_in(values) for number in group.get("params", ())]
        self._value.load_state_dict(values)
        # Optimizer.load_state_dict has rounded master weights to their parameters' dtype.
        parameters = [one for group in self._value.param_groups for one in group["params"]]
        for number, parameter in zip(numbers, parameters, strict=False):
            state = self._value.state.get(parameter, {})
            for key, value in exact.get(number, {}).items():
                cast = state.get(key)
                are_tensors = isinstance(cast, torch.Tensor) and isinstance(value, torch.Tensor)
                if are_tensors and cast.dtype == parameter.dtype != value.dtype:
                    state[key] = value.to(cast.device)


def _groups_in(values: Any) -> list[dict[str, Any]]:
    groups = values.get("param_groups") if isinstance(values, dict) else None
    is_usual = isinstance(groups, list) and all(isinstance(group, dict) for group in groups)
    return groups if is_usual and groups else []


def _shapes(members: list[Any]) -> list[list[tuple[str, torch.Size]]]:
    return [[(dtype_name(p.dtype), p.shape) for p in group] for group in members]


def _compare(restore: Restore, name: str, what: str, there: object, here: object) -> None:
    if there != here:
        raise restore.refusal(name, f"{what} {there} there, but {here} in this program")


def _state_maker(name: str, optimizer: Optimizer, found: Match) -> Callable[..., Any]:
    is_asgd = isinstance(optimizer, torch.optim.ASGD)  # It always counts on the device.
    parameters = [(one, optimizer.defaults | group) for one, group in found.parameters()]
    return functools.partial(_make_state, f"{name}/state/", parameters, is_asgd)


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
