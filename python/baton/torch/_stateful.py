"""Anything with state_dict and load_state_dict, and the base for those that need more."""

import contextlib
from typing import Any

from torch.utils.data import DataLoader

from baton._transfer import Part, Placement, Restore, Save, Transfer
from baton.torch._fetch import preserving_generators
from baton.torch._hidden import ADVICE, plain_attributes
from baton.torch._loading import check_keys, load_twice, refusing_on_error, run_last
from baton.torch._tree import Reader, Writer, copy_tree, read_structure


class StatefulPart(Part):
    def __init__(self, value: Any) -> None:
        self._value = value
        self._attributes = plain_attributes(value)

    def bind_save(self, save: Save, name: str, placement: Placement) -> None:
        values = self._state_dict(save, name)
        if isinstance(values, dict) and not values:
            now = plain_attributes(self._value)
            if changed := [key for key, old in self._attributes.items() if now.get(key) != old]:
                problem = f'its state_dict is empty, although its "{changed[0]}" changes. {ADVICE}'
                raise save.refusal(name, problem)
        # Subclasses look into the tree that is read, and so cannot take columns.
        writer = Writer(save, placement, packs=type(self) is StatefulPart)
        folder = name + self._tag(save, placement)
        writer.finish(folder, {"state_dict": writer.describe(folder, values)} | self._notes(save))

    def bind_restore(self, restore: Restore, name: str, placement: Placement) -> None:
        folder, structure = self._find(restore, name, placement)
        if "state_dict" not in structure:
            raise restore.refusal(name, f"it was not saved from a {type(self._value).__name__}")
        own = self._state_dict(restore, name)
        new = restore.for_new_memory()
        reader = Reader(restore, new, placement)
        self._prepare(restore, name, reader, structure)
        stored = self._build(reader, folder, structure, own)
        self._check(restore, name, stored, own)
        new.run()
        before = copy_tree(own, reader.reused)
        tensors = {id(tensor) for tensor in reader.tensors}

        def load() -> None:
            self._load(copy_tree(stored, tensors))
            # Only now, since an object may have no keys until it is first used or loaded.
            if isinstance(stored, dict) and isinstance(
                now := self._state_dict(restore, name), dict
            ):
                check_keys(restore, name, stored, now)

        load_twice(restore, name, folder, placement, load, lambda: self._undo(before))
        restore.on_success(lambda: run_last(restore, self._finish))

    def _state_dict(self, transfer: Transfer, name: str) -> Any:
        # torchdata's loader makes its iterator in state_dict, and that draws a seed.
        may_draw = transfer.restores or isinstance(self._value, DataLoader)
        guard = preserving_generators if may_draw else contextlib.nullcontext
        with guard(), refusing_on_error(transfer, name, "state_dict"):
            return self._value.state_dict()

    def _tag(self, save: Save, placement: Placement) -> str:
        """For an object that has another state_dict in each stage of a pipeline."""
        return ""

    def _find(self, restore: Restore, name: str, placement: Placement) -> tuple[str, Any]:
        """The folder to restore from, and its structure."""
        return name, read_structure(restore, name, placement)

    def _build(self, reader: Reader, folder: str, structure: dict[str, Any], own: Any) -> Any:
        return reader.build(folder, structure["state_dict"], own)

    def _notes(self, save: Save) -> dict[str, Any]:
        """What to store beside the state_dict. `_prepare` gets it back."""
        return {}

    def _prepare(self, restore: Restore, name: str, reader: Reader, notes: dict[str, Any]) -> None:
        pass

    def _check(self, restore: Restore, name: str, stored: Any, own: Any) -> None:
        pass

    def _load(self, values: Any) -> None:
        self._value.load_state_dict(values)

    def _undo(self, values: Any) -> None:
        self._load(values)

    def _finish(self) -> None:
        """Runs once all objects have been loaded."""
