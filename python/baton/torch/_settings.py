"""Tells the settings that the program has changed from those that training has changed.

A checkpoint holds what the program first gave. Where it now gives something else, that counts.
"""

import numbers
import weakref
from collections.abc import Mapping
from typing import Any

import torch
from torch.optim import Optimizer

from baton.torch._tree import copy_tree

# These name the parameters and choose the kernels, which the resuming program decides for itself.
UNSAVED = ("params", "param_names", "foreach", "fused", "capturable", "differentiable")

Group = dict[str, Any]

_given: weakref.WeakKeyDictionary[Optimizer, list[Group]] = weakref.WeakKeyDictionary()


def settings_of(group: Group) -> Group:
    return {key: value for key, value in group.items() if key not in UNSAVED}


def given_settings(optimizer: Optimizer) -> list[Group]:
    """The settings of the groups that it had when first seen, each as it was when first seen."""
    groups = optimizer.param_groups
    given = _given.setdefault(optimizer, [{} for _ in groups])
    for first, group in zip(given, groups, strict=False):
        for key in settings_of(group).keys() - first.keys():
            first[key] = copy_tree(group[key], set())
    return given


def spelled(settings: Mapping[str, Any]) -> dict[str, str]:
    """The form in which settings are stored and compared."""
    return {key: _spell(settings[key]) for key in sorted(settings, key=str)}


def _spell(value: Any) -> str:
    if isinstance(value, torch.Tensor):
        value = value.item() if value.numel() == 1 else value.tolist()
    if isinstance(value, numbers.Real):
        return repr(float(value))
    if isinstance(value, list | tuple):
        return f"[{', '.join(map(_spell, value))}]"
    if isinstance(value, dict):
        return _spell(sorted((str(key), _spell(item)) for key, item in value.items()))
    return str(value) if isinstance(value, str | None) else type(value).__name__


def changed_keys(then: Mapping[str, str], now: Mapping[str, Any]) -> list[str]:
    return [key for key, text in spelled(now).items() if then.get(key, text) != text]


def apply_changes(group: Group, then: Mapping[str, str], now: Group) -> None:
    """Gives a restored group what has changed. A new rate keeps the decay of the old one."""
    changed = changed_keys(then, now)
    rate = "initial_lr" if "initial_lr" in then and "initial_lr" in now else "lr"
    for key in changed:
        if key not in ("lr", "initial_lr"):
            assign(group, key, now[key])
    if rate not in changed:
        return
    for key in group.keys() & {"lr", "initial_lr"}:
        try:
            decay = float(group[key]) / float(then[rate])
            assign(group, key, float(now[rate]) * decay)
        except (ArithmeticError, TypeError, ValueError):  # A rate was 0 or None.
            assign(group, key, now[rate])


def assign(group: Group, key: str, value: Any) -> None:
    """A tensor stays where it is, since a captured graph may read it."""
    if isinstance(group.get(key), torch.Tensor) and value is not None:
        group[key].detach().copy_(torch.as_tensor(value, dtype=group[key].dtype))
    else:
        group[key] = copy_tree(value, set())
