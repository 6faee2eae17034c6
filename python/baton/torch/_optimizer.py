"""An optimizer, whose state may not exist yet when it is restored."""

import functools
import sys
from collections.abc import Sequence
from typing import Any

import torch
from torch.optim import Optimizer

from baton import _core
from baton._tensor_capsule import signature_of
from baton._transfer import PER_RANK, Part, Placement, Point, Restore, Save
from baton.torch._customized import Customized
from baton.torch._gradients import restore_gradients, save_gradients
from baton.torch._matching import Match, check_order, given_names
from baton.torch._optimizer_state import Notes, recast, state_entries, state_maker
from baton.torch._regrouping import match_stages
from baton.torch._settings import assign, given_settings, settings_of
from baton.torch._stages import read_structures
from baton.torch._steps import hold_saves_for
from baton.torch._tensors import declare_tensors, dtype_name
from baton.torch._tree import STRUCTURE, Reader, Writer, copy_tree, to_text

_SETTINGS = "\0settings"  # Holds their place in a text.


def optimizer_part(optimizer: Optimizer, stages: Sequence[Optimizer] = ()) -> Part:
    """`stages` is the list that it was added in, if any."""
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
    return (_Standard if is_standard else Customized)(optimizer, stages)


class _Standard(Part):
    """Bypasses load_state_dict, which would cast all state to its parameter's dtype."""

    def __init__(self, optimizer: Optimizer, stages: Sequence[Optimizer] = ()) -> None:
        self._optimizer = optimizer
        self._stages = stages
        self._notes = Notes(optimizer)

    def declare(self, sizes: _core.DeclaredBytes, placement: Placement) -> None:
        # Its state appears only at the first step, so estimate it: Adam-like ones have two moments.
        for group in self._holder().param_groups:
            moments = 2 if "betas" in group else int(bool(group.get("momentum")))
            trained = [parameter for parameter in group["params"] if parameter.requires_grad]
            declare_tensors(sizes, placement, trained * moments)

    def bind_save(self, save: Save, name: str, placement: Placement) -> None:
        writer, tag = Writer(save, placement), self._notes.layout.tag(save, placement)
        writer.finish(name + tag, self._structure(writer, name, tag))
        save_gradients(save, name, tag, self._optimizer)

    def _structure(self, writer: Writer, name: str, tag: str) -> dict[str, Any]:
        groups = self._optimizer.param_groups
        members = [group["params"] for group in groups]
        writer.binder.is_stepped = True
        entry_of = state_entries(name, tag, self._notes.layout.entries)
        state = [(k, writer.describe(entry_of(k), v)) for k, v in self._state(members).items()]
        settings = writer.describe(f"{name}{tag}/param_groups", [*map(settings_of, groups)])
        tree = {"dict": [("state", {"dict": state}), ("param_groups", settings)]}
        kind = type(self._holder()).__name__
        structure = {"optimizer": kind, "parameters": _shapes(members), "tree": tree}
        names = given_names(groups)
        return structure | self._notes.write() | ({"names": names} if names else {})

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

        tag = self._notes.layout.tag(point, placement)

        def bind_state(save: Save) -> list[str]:
            """Returns the structure's text before and after the settings."""
            structure = self._structure(Writer(save, placement), name, tag)
            structure["tree"]["dict"][-1] = ("param_groups", _SETTINGS)
            return to_text(structure).split(to_text(_SETTINGS))

        members = [[*map(id, group["params"])] for group in groups]
        trained = [p.requires_grad for group in groups[1:] for p in group["params"]]
        signature = (signature, members, trained, len(values))
        before, after = point.reuse(name + tag, signature, bind_state)
        described = Writer(point, placement).describe(f"{name}{tag}/param_groups", settings)
        point.text(f"{name}{tag}/{STRUCTURE}", placement, before + to_text(described) + after)
        save_gradients(point, name, tag, self._optimizer)

    def bind_restore(self, restore: Restore, name: str, placement: Placement) -> None:
        structures = read_structures(restore, name, placement)
        if "imported" in structures.get(name, ()):  # load_state_dict upgrades an old PyTorch's.
            Customized(self._optimizer, self._stages).bind_restore(restore, name, placement)
            return
        if len(structures) == 1:
            self._check_kind(restore, name, *structures.values())
        matches = match_stages(restore, name, self._optimizer, structures, self._stages)
        restore.on_success(self._holder().state.clear)
        tag, parameters = None, [p for g in self._optimizer.param_groups for p in g["params"]]
        for folder, found in matches.items():
            self._check_kind(restore, name, structures[folder])
            self._check(restore, name, structures[folder], found)
            self._take(restore, name, folder[len(name) :], placement, structures[folder], found)
            if found.is_whole:
                tag, parameters = folder[len(name) :], [one for one, _ in found.parameters()]
        restore_gradients(restore, name, tag, self._optimizer, parameters)

    def _take(
        self,
        restore: Restore,
        name: str,
        tag: str,
        placement: Placement,
        structure: dict[str, Any],
        found: Match,
    ) -> None:
        """Binds what it has of one stored stage."""
        parameters = [parameter for parameter, _ in found.parameters()]
        entry_of = state_entries(name, tag, structure.get("entries", []))
        reader = Reader(restore, restore, placement)
        reader.make = state_maker(entry_of, self._holder(), found, recast(restore, structure))
        (_, described), (_, groups) = structure["tree"]["dict"]
        own, state = self._state(found.members), {}
        for key, description in described["dict"]:
            if (holder := parameters[key] if isinstance(key, int) else key) is None:
                reader.skip(entry_of(key), description)
            else:
                state[holder] = reader.build(entry_of(key), description, own.get(key))
        entry = f"{name}{tag}/param_groups"
        if found.is_whole:
            settings = reader.build(entry, groups, [*map(settings_of, found.groups)])
        else:
            # Several stages on this rank may want the same tensors, so each reads its own copies.
            new = restore.for_new_memory()
            reader, settings = Reader(new, new, placement), []
            for key, description in described["dict"]:
                reader.skip(entry_of(key), description)
            for index, (group, description) in enumerate(zip(found.groups, groups, strict=True)):
                copied = copy_tree(settings_of(group or self._optimizer.defaults), set())
                settings.append(reader.build(f"{entry}/{index}", description, copied))
            new.run()
        apply_notes = self._notes.reader(structure, found)

        def finish() -> None:
            for group in found.added:
                self._optimizer.add_param_group(group)
            self._holder().state.update(state)
            for group, stored in zip(found.groups, settings, strict=True):
                if found.is_whole:
                    group.update(stored)
                elif group is not None:
                    for key, value in stored.items():
                        assign(group, key, value)
            apply_notes()

        restore.on_success(finish)

    def _holder(self) -> Optimizer:
        """The optimizer that has the state."""
        return self._optimizer

    def _state(self, members: list[Any]) -> dict[Any, Any]:
        """By the numbers that the parameters have in `members`."""
        numbers = {id(p): i for i, p in enumerate(p for group in members for p in group)}
        return {
            numbers.get(id(key), key): value
            for key, value in self._holder().state.items()
            if id(key) in numbers or isinstance(key, str)
        }

    def _check_kind(self, restore: Restore, name: str, structure: dict[str, Any]) -> None:
        kind = structure.get("optimizer", "another kind of object")
        _compare(restore, name, "it is", kind, type(self._holder()).__name__)

    def _check(self, restore: Restore, name: str, structure: dict[str, Any], found: Match) -> None:
        """Compares the parameters' shapes, since the state itself may not exist yet."""
        compare = functools.partial(_compare, restore, name)
        if not found.is_by_name:
            check_order(restore, name, structure.get("names", []), found.groups)
        stored, own = structure["parameters"], found.members
        compare("its groups have the sizes", [*map(len, stored)], [*map(len, own)])
        for group, pair in enumerate(zip(stored, own, strict=True)):
            for index, ((dtype, shape), one) in enumerate(zip(*pair, strict=True)):
                if one is not None:
                    here = f"{dtype if restore.cast else dtype_name(one.dtype)} {list(one.shape)}"
                    compare(f"parameter {index} of group {group} is", f"{dtype} {shape}", here)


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
            Customized(self._optimizer).bind_restore(restore, name, placement)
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


def _shapes(members: list[Any]) -> list[list[tuple[str, torch.Size]]]:
    return [[(dtype_name(p.dtype), p.shape) for p in group] for group in members]


def _compare(restore: Restore, name: str, what: str, there: object, here: object) -> None:
    if there != here:
        raise restore.refusal(name, f"{what} {there} there, but {here} in this program")
