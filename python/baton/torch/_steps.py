"""Watches optimizers' steps, to know which gradients still wait for one."""

import contextlib
import time
import weakref
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
import torch
from torch.optim import Optimizer
from torch.optim.optimizer import register_optimizer_step_post_hook as register_post_hook
from torch.optim.optimizer import register_optimizer_step_pre_hook as register_pre_hook

from baton import _scope, session
from baton.torch._settings import given_settings
from baton.torch._shards import is_dtensor

# Attributes of a gradient: its version at its own optimizer's last step, and at any other's.
_SPENT, _PASSED = "_baton_spent", "_baton_passed"
# With an optimizer for each parameter, every step would otherwise walk the whole model.
_MOST_WATCHED = 8
# A stop must not miss its deadline for a step that is far off, or never comes.
_LONGEST_HOLD_SECONDS = 10
_HOLD_KEY, _COUNT_KEY = "torch.hold", "torch.steps"

_checks: list[Callable[[], object]] = []
_stepped: weakref.WeakSet[Optimizer] = weakref.WeakSet()
_in_a_state: weakref.WeakSet[Optimizer] = weakref.WeakSet()


def watch_steps() -> None:
    """The hooks are global, since a program may make its State only when it saves."""
    register_pre_hook(torch._disable_dynamo(_before_step))
    register_post_hook(torch._disable_dynamo(_after_step))


def count() -> int:
    """The steps of all optimizers in this `fit`."""
    return _scope.current.values.get(_COUNT_KEY, 0)


@contextlib.contextmanager
def checking(check: Callable[[], object]) -> Iterator[None]:
    """Meanwhile `check` runs before each step, and may refuse it."""
    _checks.append(check)
    try:
        yield
    finally:
        _checks.remove(check)


def _before_step(optimizer: Optimizer, *_call: object) -> None:
    if optimizer not in _stepped:
        _stepped.add(optimizer)
        given_settings(optimizer)
    for check in tuple(_checks):
        check()


def _after_step(optimizer: Optimizer, *_call: object) -> None:
    _scope.current.values[_COUNT_KEY] = count() + 1
    for one in {optimizer, *(_in_a_state if len(_in_a_state) <= _MOST_WATCHED else ())}:
        mark = _SPENT if one is optimizer else _PASSED
        for _, gradient in _gradients(one):
            setattr(gradient, mark, gradient._version)


def _gradients(optimizer: Optimizer) -> list[tuple[int, Any]]:
    gradients = [one.grad for group in optimizer.param_groups for one in group["params"]]
    return [pair for pair in enumerate(gradients) if pair[1] is not None]


def pending_gradients(optimizer: Optimizer) -> dict[int, torch.Tensor]:
    """Those made since its last step, by their parameters' numbers."""
    changed = {
        number: gradient
        for number, gradient in _gradients(optimizer)
        if getattr(gradient, _SPENT, None) != gradient._version
    }
    # zero_grad(set_to_none=False) changes them too. Ranks must agree on a DTensor, so it counts.
    are_made = (is_dtensor(one) or one.is_sparse or one.any() for one in changed.values())
    return changed if any(are_made) else {}


def is_recent(gradient: torch.Tensor) -> bool:
    """Whether no optimizer has stepped since. A GAN's generator leaves the other kind behind."""
    return bool(getattr(gradient, _PASSED, None) != gradient._version)


def hold_saves_for(optimizer: Optimizer) -> None:
    """A save that Baton asks for will wait until its pending gradients have been used."""
    _in_a_state.add(optimizer)
    scope = _scope.current
    if _HOLD_KEY not in scope.values:
        scope.values[_HOLD_KEY] = _Hold()
        scope.save_holds.append(scope.values[_HOLD_KEY])
    scope.values[_HOLD_KEY].optimizers.add(optimizer)


def end_hold() -> None:
    """A save has been made, so the next that Baton asks for waits anew."""
    if hold := _scope.current.values.get(_HOLD_KEY):
        hold.since = None


class _Hold:
    """It waits for one step only, since a loop may always have gradients when it asks."""

    def __init__(self) -> None:
        self.optimizers: weakref.WeakSet[Optimizer] = weakref.WeakSet()
        self.since: tuple[int, float] | None = None  # The count of steps, and the time.

    def __call__(self) -> bool:
        steps, start = self.since = self.since or (count(), time.monotonic())
        may_wait = steps == count() and time.monotonic() - start < _LONGEST_HOLD_SECONDS
        gradients = (one for own in self.optimizers for one in pending_gradients(own).values())
        waits = may_wait and any(map(is_recent, gradients))
        if _scope.current.is_in_train:  # A rank with no samples may have no gradients.
            waits = bool(session.all_reduce(np.array([int(waits)]), "max")[0])
        if not waits:
            self.since = None
        return waits
