"""A GradScaler, which a program may switch off or set otherwise at a resume."""

from typing import Any

from baton._transfer import Placement, Restore, Save
from baton.torch._settings import changed_keys, spelled
from baton.torch._stateful import StatefulPart
from baton.torch._tree import Reader

_SETTINGS = ("growth_factor", "backoff_factor", "growth_interval")


class ScalerPart(StatefulPart):
    def __init__(self, scaler: Any) -> None:
        super().__init__(scaler)
        self._attributes = {}  # One that is switched off has nothing to lose.
        self._given = {key: getattr(scaler, f"_{key}", None) for key in _SETTINGS}

    def bind_restore(self, restore: Restore, name: str, placement: Placement) -> None:
        if self._value.is_enabled():
            super().bind_restore(restore, name, placement)
        else:
            restore.discard(name)

    def _notes(self, save: Save) -> dict[str, Any]:
        return {"given": spelled(self._given)}

    def _prepare(self, restore: Restore, name: str, reader: Reader, notes: dict[str, Any]) -> None:
        self._changed = changed_keys(notes.get("given", {}), self._given)

    def _finish(self) -> None:
        for key in self._changed:
            getattr(self._value, f"set_{key}")(self._given[key])
