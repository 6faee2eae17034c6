"""Saves PyTorch's objects in a trial under the working folder, and compares them."""

import copy
import itertools
from collections.abc import Callable
from typing import Any

import numpy as np
import pytest
import torch

import baton
import baton.torch

_trials = itertools.count()


def state_of(**values: Any) -> baton.State:
    state = baton.State()
    for name, value in values.items():
        baton.torch.add(state, name, value)
    return state


def save_state(state: baton.State) -> baton.Checkpoint:
    config = baton.RunConfig(trial=str(next(_trials)), trackers=[])
    result = baton.fit(config, lambda: baton.session.report({}, state))
    if result.exit_code() == 2:
        raise baton.Refusal(result.error)
    assert result.exit_code() == 0, result.error
    return result.latest_checkpoint


def save(**values: Any) -> baton.Checkpoint:
    return save_state(state_of(**values))


def names(checkpoint: baton.Checkpoint) -> list[str]:
    return [entry.name for entry in checkpoint.entries()]


def assert_same(left: Any, right: Any, place: str = "") -> None:
    """The same types and values, all the way down."""
    assert type(left) is type(right), (place, left, right)
    if isinstance(left, torch.Tensor):
        assert left.dtype == right.dtype, place
        assert torch.equal(left, right), (place, left, right)
    elif isinstance(left, np.ndarray):
        np.testing.assert_array_equal(left, right, strict=True)
    elif isinstance(left, dict):
        assert left.keys() == right.keys(), place
        for key in left:
            assert_same(left[key], right[key], f"{place}/{key}")
    elif isinstance(left, list | tuple):
        for index, pair in enumerate(zip(left, right, strict=True)):
            assert_same(*pair, f"{place}/{index}")
    else:
        assert repr(left) == repr(right), (place, left, right)


def assert_refused(call: Callable[[], object], *words: str) -> None:
    with pytest.raises(baton.Refusal) as refusal:
        call()
    for word in words:
        assert word in str(refusal.value)


def assert_not_restored(checkpoint: baton.Checkpoint, *words: str, **values: Any) -> None:
    """The restore is refused with those words, and changes nothing."""

    def contents() -> list[Any]:
        return [v if torch.is_tensor(v) else v.state_dict() for v in values.values()]

    before = copy.deepcopy(contents())
    assert_refused(lambda: checkpoint.restore(state_of(**values)), *words)
    assert_same(contents(), before)
