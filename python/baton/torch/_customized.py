"""An optimizer that must be saved and restored through its state_dict."""

from collections.abc import Sequence
from typing import Any

import torch
from torch.optim import Optimizer

from baton._transfer import Placement, Restore, Save
from baton.torch._gradients import restore_gradients, save_gradients
from baton.torch._imported import fit_optimizer
from baton.torch._matching import Match, check_order, given_names
from baton.torch._optimizer_state import Notes, recast, state_entries, state_maker
from baton.torch._regrouping import match_stages
from baton.torch._stages import read_structures
from baton.torch._stateful import StatefulPart
from baton.torch._tree import Reader


class Customized(StatefulPart):
    """One with its own state_dict, or with hooks on it, which must then be called."""

    def __init__(self, optimizer: Optimizer, stages: Sequence[Optimizer] = ()) -> None:
        super().__init__(optimizer)
        self._stages = stages
        self._own_notes = Notes(optimizer)

    def bind_save(self, save: Save, name: str, placement: Placement) -> None:
        super().bind_save(save, name, placement)
        save_gradients(save, name, self._tag(save, placement), self._value)

    def _tag(self, save: Save, placement: Placement) -> str:
        return self._own_notes.layout.tag(save, placement)

    def _notes(self, save: Save) -> dict[str, Any]:
        return self._own_notes.write()

    def _find(self, restore: Restore, name: str, placement: Placement) -> tuple[str, Any]:
        structures = read_structures(restore, name, placement)
        matches = match_stages(restore, name, self._value, structures, self._stages)
        if [one.is_whole for one in matches.values()] != [True]:
            raise restore.refusal(name, "it has its own state_dict, so its stages cannot change")
        ((self._folder, self._found),) = matches.items()
        return self._folder, structures[self._folder]

    def _prepare(self, restore: Restore, name: str, reader: Reader, notes: dict[str, Any]) -> None:
        found, tag = self._found, self._folder[len(name) :]
        if restore.is_trial:  # Otherwise the model would be refused. load_state_dict does not look.
            _check_shapes(restore, name, notes, found)
        self._groups = [*self._value.param_groups, *found.added]
        self._is_imported = "imported" in notes
        self._apply_notes = self._own_notes.reader(notes, found)
        self._casts = restore.cast
        entry_of = state_entries(self._folder, "", [])
        reader.make = state_maker(entry_of, self._value, found, recast(restore, notes))
        restore_gradients(restore, name, tag, self._value, [one for one, _ in found.parameters()])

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
        if self._is_imported:
            fit_optimizer(restore, name, self._value, self._groups, stored)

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
                    follows = self._is_imported and (self._casts or cast.itemsize > value.itemsize)
                    state[key] = cast if follows else value.to(cast.device)


def _check_shapes(restore: Restore, name: str, notes: dict[str, Any], found: Match) -> None:
    entries = (entry for group in notes.get("entries", []) for entry in group)
    for entry, (one, _) in zip(entries, found.parameters(), strict=False):
        shape = [*one.shape, 2] if one.is_complex() else [*one.shape]
        if list(restore.stored.get(entry, shape)) != shape:
            raise restore.refusal(name, f'its parameter "{entry}" has another shape there')


def _groups_in(values: Any) -> list[dict[str, Any]]:
    groups = values.get("param_groups") if isinstance(values, dict) else None
    is_usual = isinstance(groups, list) and all(isinstance(group, dict) for group in groups)
    return groups if is_usual and groups else []
