"""Containers that grow, such as replay buffers, and the classes of their items."""

import collections
import dataclasses
import gc
import pickle
import struct
import sys
from types import SimpleNamespace

import numpy as np
import pytest

import baton
from baton import session
from support.buffers import ITEMS, Step, Transition, exactly, transitions

LENGTHS = [1, 300]  # Stored item by item, and as columns.
ODD_NAN = struct.unpack(">d", bytes.fromhex("fff8000000000123"))[0]


def state_of(value):
    return baton.State().replicated("buffer", value)


@dataclasses.dataclass(frozen=True, slots=True)
class Frozen:
    values: list


@dataclasses.dataclass
class Derived:
    number: int

    def __post_init__(self):
        self.number += 1
        self.twice = 2 * self.number


@pytest.mark.parametrize("kind", ITEMS)
def test_a_buffer_comes_back_and_is_smaller_than_twice_its_pickle(save, kind):
    saved = collections.deque(transitions(5000, ITEMS[kind]), 6000)
    checkpoint, own = save(state_of(saved)), collections.deque(maxlen=6000)
    checkpoint.restore(state_of(own))
    assert exactly(own) == exactly(saved)
    assert sum(file.stat().st_size for file in checkpoint.path().iterdir()) < 2 * len(
        pickle.dumps(saved)
    )


def test_an_observation_in_two_items_is_still_one_array_that_can_be_changed(save):
    own = []
    save(state_of(transitions(300))).restore(state_of(own))
    assert own[0][3] is own[1][0]
    assert own[0][0].flags.writeable


IRREGULAR = {
    "floats": [0.1, -0.0, float("nan"), ODD_NAN, -float("inf"), 5e-324],
    "narrow floats": [0.5, -0.0, float("nan"), float("inf"), 2.0**-149],
    "floats that only seem narrow": [0.5, ODD_NAN],
    "floats that are too large": [0.5, 2.0**128],
    "lists of floats": [[0.1, ODD_NAN], [], [-0.0]],
    "empty lists": [[]],
    "lists of floats and more": [[0.5, 1.0], [0.5, 1], [np.float64(1)]],
    "small ints": [-128, 128],
    "ints": [-(2**63), 2**63 - 1],
    "unsigned ints": [0, 2**63 - 1],
    "big ints": [2**64, -(2**200), 1],
    "equal numbers": [1, True, 1.0, np.float64(1), np.uint8(1), np.complex64(1), None],
    "text": ["", "é\0\udc80", b"", b"\0\xff"],
    "arrays": [np.array(1.5), np.zeros((0, 2)), np.arange(6).reshape(2, 3).T, np.ones(2, ">f4")],
    "a last step": [(np.ones(2), np.ones(2)), (np.ones(3, bool), None)],
    "ragged": [(), (1,), [], [[1], [2.0, (3,)]], list(range(200))],
    "keys": [{}, {1: 2}, {True: 2}, {"a": 1, "b": 2}, {"b": 1, "a": 2}, {(1, "a"): {"$tuple": []}}],
    "keys in another order": [{"a": 1, "b": 2}, {"b": 1, "a": 2}],
    "records": [Transition(1, 2, 3, 4, 5), Frozen([1]), Derived(1), Step(*[Frozen([])] * 5)],
    "with no column": [np.ones(1), {1}, collections.deque([1], 4), collections.Counter("aa")],
    "a table": [{(at, "left"): at / 3 for at in range(200)}],
}


@pytest.mark.parametrize("length", LENGTHS)
@pytest.mark.parametrize("kind", IRREGULAR)
def test_any_items_keep_their_types_and_bits(save, kind, length):
    saved = {"items": IRREGULAR[kind] * length, "last": collections.deque(IRREGULAR[kind], 500)}
    own = {}
    save(state_of(saved)).restore(state_of(own))
    assert exactly(own) == exactly(saved)


@pytest.mark.parametrize("kind", ITEMS)
@pytest.mark.parametrize("length", [5, 300, 400])
def test_a_buffer_that_has_items_gets_the_stored_ones(save, kind, length):
    saved, own = transitions(300, ITEMS[kind]), transitions(length, ITEMS[kind])[::-1]
    save(state_of(saved)).restore(state_of(own))
    assert exactly(own) == exactly(saved)


def test_arrays_and_dataclasses_that_the_program_holds_are_filled_in_place(save):
    weights, bias, inner = np.zeros(2), np.zeros(3)[1:], []
    own = Step({"w": weights}, [bias], Frozen(inner), np.zeros(1), 0)
    saved = Step({"w": np.ones(2)}, [np.full(2, 2.0)], Frozen([3]), np.ones(5), 1)
    save(state_of(saved)).restore(state_of(own))
    assert exactly(own) == exactly(saved)
    assert weights.tolist() == [1, 1]
    assert bias.tolist() == [2, 2]
    assert inner == [3]


def test_arrays_that_share_memory_or_were_in_a_buffer_are_left_alone(save):
    frames, blank, seen = np.zeros(3), np.zeros(2), np.zeros(2)
    own = {"views": [frames[:2], frames[1:]], "same": [blank, blank], "buffer": [seen]}
    saved = {key: [np.full(2, 1.0), np.full(2, 2.0)] for key in own}
    save(state_of(saved)).restore(state_of(own))
    assert exactly(own) == exactly(saved)
    assert not np.concatenate([frames, blank, seen]).any()


def test_a_deque_with_no_room_for_the_items_is_refused(save):
    checkpoint, own = save(state_of(collections.deque(range(5)))), collections.deque([9], 3)
    with pytest.raises(baton.Refusal, match=r'"buffer".*5 items.*maxlen 3'):
        checkpoint.restore(state_of(own))
    assert list(own) == [9]


@pytest.mark.parametrize("length", LENGTHS)
def test_a_class_is_found_among_those_that_exist_and_never_imported(
    save, tmp_path, monkeypatch, length
):
    def define(fields):
        return collections.namedtuple(f"Passing{length}", fields, module="not_imported")

    (tmp_path / "not_imported.py").write_text("")
    monkeypatch.syspath_prepend(tmp_path)
    saved, own = [define("a b")(1, 2)] * length, [0]
    checkpoint = save(state_of(saved))
    saved.clear()
    gc.collect()
    with pytest.raises(baton.Refusal, match=r"not_imported\.Passing.*has none\. Define or import"):
        checkpoint.restore(state_of(own))
    changed = define("a c")
    with pytest.raises(baton.Refusal, match=r"has the fields \['a', 'c'\]"):
        checkpoint.restore(state_of(own))
    assert own == [0]
    assert "not_imported" not in sys.modules

    same = define("a b")
    checkpoint.restore(state_of(own))
    assert exactly(own) == exactly([same(1, 2)] * length)

    monkeypatch.setitem(sys.modules, "not_imported", SimpleNamespace(**{same.__name__: changed}))
    with pytest.raises(baton.Refusal, match=r"has the fields \['a', 'c'\]"):
        checkpoint.restore(state_of(own))


def test_what_a_long_buffer_cannot_hold_is_refused_by_its_place(fit):
    cycle = []
    cycle += [[cycle]] * 300

    def train():
        with pytest.raises(baton.Refusal, match='"300/1" is a range'):
            session.report({}, state_of([*transitions(300), (1, range(2))]))
        with pytest.raises(baton.Refusal, match='"buffer"'):
            session.report({}, state_of(cycle))

    fit(train)
