"""Anything with state_dict and load_state_dict: a scheduler, a scaler, or the program's own."""

from typing import Any

import torch

from baton._transfer import Part, Placement, Restore, Save, Transfer
from baton.torch._loading import check_keys, load_twice, refusing_on_error
from baton.torch._tree import Reader, Writer, copy_tree, read_structure


class StatefulPart(Part):
    def __init__(self, value: Any) -> None:
        self._value = value

    def bind_save(self, save: Save, name: str, placement: Placement) -> None:
        writer = Writer(save, placement)
        writer.finish(name, {"state_dict": writer.describe(name, self._state_dict(save, name))})

    def bind_restore(self, restore: Restore, name: str, placement: Placement) -> None:
        structure = read_structure(restore, name, placement)
        if "state_dict" not in structure:
            raise restore.refusal(name, f"it was not saved from a {type(self._value).__name__}")
        own = self._state_dict(restore, name)
        new = restore.for_new_memory()
        reader = Reader(restore, new, placement)
        self._prepare(reader, name)
        stored = reader.build(name, structure["state_dict"], own)
        self._check(restore, name, stored, own)
        new.run()
        before = copy_tree(own, reader.reused)
        tensors = {id(tensor) for tensor in reader.tensors}

        def load() -> None:
            self._load(copy_tree(stored, tensors))
            # Only now, since an object may have no keys until it is first used or loaded.
            if isinstance(stored, dict) and isinstance(now := self._value.state_dict(), dict):
                check_keys(restore, name, stored, now)

        load_twice(restore, name, placement, load, lambda: self._load(before))

    def _state_dict(self, transfer: Transfer, name: str) -> Any:
        with refusing_on_error(transfer, name, "state_dict"):
            return self._value.state_dict()

    def _prepare(self, reader: Reader, name: str) -> None:
        pass

    def _check(self, restore: Restore, name: str, stored: Any, own: Any) -> None:
        if isinstance(self._value, torch.optim.lr_scheduler.LRScheduler):
            _check_scheduler(restore, name, stored, own)

    def _load(self, values: Any) -> None:
        self._value.load_state_dict(values)


def _check_scheduler(restore: Restore, name: str, stored: Any, own: Any) -> None:
    """Its load_state_dict takes any keys. Private ones come and go with PyTorch's version."""
    if not (isinstance(stored, dict) and isinstance(own, dict)):
        return
    there, here = ([key for key in keys if str(key)[:1] != "_"] for keys in (stored, own))
    check_keys(restore, name, there, here)
    for inner in ("_schedulers", "base_lrs"):
        there, here = stored.get(inner, []), own.get(inner, [])
        if len(there) != len(here):
            problem = f"it has {len(there)} items there, but {len(here)} in this program"
            raise restore.refusal(f"{name}/{inner}", problem)
        for index, pair in enumerate(zip(there, here, strict=True)):
            _check_scheduler(restore, f"{name}/{inner}/{index}", *pair)
