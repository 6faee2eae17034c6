"""How any optimizer's state is named, described and made anew."""

import functools
from collections.abc import Callable
from typing import Any

import torch
from torch.optim import Optimizer

from baton._transfer import Restore
from baton.torch._matching import Match, is_named
from baton.torch._regrouping import Layout
from baton.torch._settings import apply_changes, given_settings, spelled
from baton.torch._shards import is_dtensor, replicate
from baton.torch._tree import escape_key

# Unless their kernels are fused or capturable, optimizers keep these on the CPU.
_COUNTERS = ("step", "mu_product")


class Notes:
    """What a checkpoint says about an optimizer besides its state."""

    def __init__(self, optimizer: Optimizer) -> None:
        self._optimizer = optimizer
        self.layout = Layout(optimizer)
        self._notes: dict[str, Any] = {}

    def write(self) -> dict[str, Any]:
        """After `layout.tag`."""
        given = given_settings(self._optimizer)
        if self._notes.get("entries") is not self.layout.entries:
            self._notes = {"entries": self.layout.entries, "given": [*map(spelled, given)]}
        later = self._optimizer.param_groups[len(given) :]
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
            later = list(zip(found.groups, found.members, strict=True))[len(then) :]
            for (group, members), flags in zip(later, notes.get("trained", []), strict=False):
                if id(group) not in places:
                    for parameter, flag in zip(members, flags, strict=True):
                        if parameter is not None:
                            parameter.requires_grad_(flag)

        return finish


def state_entries(name: str, tag: str, entries: list[list[str]]) -> Callable[[int | str], str]:
    """Gives the entry for a parameter's number, or for another key of the optimizer's state."""
    names = [key for keys in entries for key in keys] if tag else []

    def entry_of(key: int | str) -> str:
        if names and isinstance(key, int) and is_named(names[key]):
            return f"{name}/state/{_as_path(names[key])}"
        return f"{name}{tag}/state/{escape_key(key)}"

    return entry_of


@functools.lru_cache(maxsize=1 << 16)
def _as_path(parameter: str) -> str:
    return "/".join(map(escape_key, parameter.split("/")))


def recast(restore: Restore, notes: dict[str, Any]) -> dict[int, str]:
    """For a restore that casts, the dtypes that the parameters had, by their stored numbers."""
    if not restore.cast:
        return {}
    if "parameters" in notes:
        return dict(enumerate(dtype for group in notes["parameters"] for dtype, _ in group))
    names = (name for group in notes.get("entries", []) for name in group)
    return dict(enumerate(restore.stored_types.get(name, "") for name in names))


def state_maker(
    entry_of: Callable[[int], str], optimizer: Optimizer, found: Match, old_types: dict[int, str]
) -> Callable[..., Any]:
    is_asgd = isinstance(optimizer, torch.optim.ASGD)  # It always counts on the device.
    parameters = {
        entry_of(number): (one, optimizer.defaults | group, old_types.get(number))
        for number, (one, group) in enumerate(found.parameters())
        if one is not None
    }
    return functools.partial(_make_state, parameters, is_asgd)


def _make_state(
    parameters: dict[str, tuple[torch.Tensor, dict[str, Any], str | None]],
    counts_on_device: bool,
    name: str,
    dtype: torch.dtype,
    shape: list[int],
) -> torch.Tensor | None:
    """What the first step would make: with its parameter's device, strides and sharding."""
    entry = name
    while entry and entry not in parameters:
        entry = entry.rpartition("/")[0]
    if not entry:
        return None
    (parameter, group, old_type), key = parameters[entry], name[len(entry) + 1 :]
    if key in _COUNTERS:
        on_device = counts_on_device or group.get("fused") or group.get("capturable")
        return torch.empty(shape, dtype=dtype, device=parameter.device if on_device else "cpu")
    if str(dtype) == f"torch.{old_type}":  # What had the parameter's dtype follows it.
        dtype = parameter.dtype
    if list(parameter.shape) == shape:
        return torch.empty_like(parameter, dtype=dtype)
    tensor = torch.empty(shape, dtype=dtype, device=parameter.device)
    return replicate(tensor, parameter) if shape and is_dtensor(parameter) else tensor
