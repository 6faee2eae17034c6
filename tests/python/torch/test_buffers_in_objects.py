"""A replay buffer in an object's state_dict."""

import collections

import numpy as np
import pytest
import torch

from support.buffers import ITEMS, Transition, exactly, transitions
from support.torch_state import assert_refused, names, save, state_of


class Replay:
    def __init__(self, items):
        self.items = items

    def state_dict(self):
        return {"items": self.items}

    def load_state_dict(self, values):
        self.items = values["items"]


def restored(items, own=()):
    replay = Replay(own)
    (checkpoint := save(replay=Replay(items))).restore(state_of(replay=replay))
    assert exactly(replay.items) == exactly(items)
    return names(checkpoint)


@pytest.mark.parametrize("array", [np.copy, torch.tensor])
@pytest.mark.parametrize("kind", ITEMS)
def test_a_buffer_comes_back_and_a_long_one_is_one_entry(kind, array):
    short, long = (transitions(count, ITEMS[kind], array) for count in (3, 300))
    restored(short)
    assert restored(collections.deque(long, 400), short) == ["replay/structure.json"]


def test_tensors_of_any_kind_keep_their_bits():
    items = [
        torch.tensor(-0.0, dtype=torch.bfloat16),
        torch.tensor([float("nan"), 1j]).conj(),
        torch.arange(6).reshape(2, 3).T,
        torch.zeros(0, 2, dtype=torch.bool),
        Transition(torch.ones(1), np.ones(1), -float("nan"), None, 2**70),
    ]
    assert restored(items * 30) == ["replay/structure.json"]


def test_large_tensors_keep_entries_of_their_own():
    assert "replay/items/100" in restored([*torch.rand(100, 2), torch.rand(5000)])


def test_a_long_list_of_tensors_is_filled_in_place():
    saved, own = list(torch.rand(200, 2)), [torch.zeros(2, requires_grad=True) for _ in range(200)]
    replay = Replay(list(own))
    save(replay=Replay(saved)).restore(state_of(replay=replay))
    assert torch.equal(torch.stack(own), torch.stack(saved))
    assert replay.items[7] is own[7]


def test_what_a_long_buffer_cannot_hold_is_refused_by_its_place():
    items = [*torch.rand(200, 2), torch.eye(2).to_sparse()]
    assert_refused(lambda: save(replay=Replay(items)), '"replay/items/200"', "layout")
