"""The program's own objects, with state_dict and load_state_dict."""

import collections
from typing import Any

import numpy as np
import torch

import baton.torch
from support.torch_state import (
    assert_not_restored,
    assert_refused,
    assert_same,
    names,
    save,
    save_state,
    state_of,
)


class Box:
    def __init__(self, **values: Any) -> None:
        self.values = values

    def state_dict(self) -> dict[str, Any]:
        return self.values

    def load_state_dict(self, values: dict[str, Any]) -> None:
        self.values = values


class Picky(Box):
    def load_state_dict(self, values: dict[str, Any]) -> None:
        for key in self.values:
            self.values[key] = values[key]


def test_values_come_back_with_their_types():
    saved = Box(
        numbers=[1, 2**80, True, 0.1, -0.0, float("nan"), -float("inf"), 1 - 2j, None],
        numpy=[
            np.float32(0.1),
            np.float64(0.1),
            np.int8(3),
            np.True_,
            np.arange(6).reshape(2, 3).T,
        ],
        text=["é\0", b"\xff"],
        containers=[(1, (2,)), {3}, frozenset([4]), collections.deque([1], maxlen=5)],
        mappings=[collections.Counter([5, 5]), collections.OrderedDict(b=1, a=2), {(1, 2): 3}],
        torch=[torch.Size([2]), torch.bfloat16, torch.device("cpu")],
        keys={key: torch.rand(1) for key in ("a/b", "a", "", ".", "..", "%", 7, "tensor")},
    )
    own = Box()
    save(box=saved).restore(state_of(box=own))
    assert_same(own.values, saved.values)


def test_tensors_are_filled_in_place_unless_they_have_grown():
    fixed, counts = torch.zeros(2), collections.defaultdict(int)
    saved = Box(fixed=torch.rand(2), grown=torch.rand(5), counts=counts | {"a": 1})
    own = Box(fixed=fixed, grown=torch.rand(1), counts=counts)
    save(box=saved).restore(state_of(box=own))
    assert_same(own.values, saved.values)
    assert own.values["fixed"] is fixed


def test_tensors_are_shared_just_as_when_they_were_saved():
    one, other = torch.rand(2), torch.zeros(2)
    saved, own = Box(a=one, b=torch.rand(2), c=one), Box(a=other, b=other, c=torch.zeros(2))
    checkpoint = save(box=saved)
    checkpoint.restore(state_of(box=own))
    assert names(checkpoint) == ["box/a", "box/b", "box/structure.json"]
    assert_same(own.values, saved.values)
    assert own.values["a"] is own.values["c"]


def test_what_needs_pickle_is_refused_by_name():
    assert_refused(lambda: save(box=Box(a=[1, range(2)])), '"box/a/1"', "range")
    loop: list[Any] = []
    loop.append(loop)
    assert_refused(lambda: save(box=Box(a=loop)), '"box"', "contains itself")


def test_a_failed_load_is_undone_in_every_object():
    checkpoint = save(a=Box(n=1, t=torch.rand(2)), b=Box(x=1, y=torch.rand(2)), c=torch.rand(2))
    for words, misfit in {
        "KeyError: 'z'": Picky(x=5, y=torch.rand(2), z=6),
        'this program lacks "y"': Picky(x=5),
        "float32 there, but float64": Box(x=5, y=torch.rand(2).double()),
    }.items():
        others = {"a": Box(n=0, t=torch.rand(2)), "c": torch.rand(2)}
        assert_not_restored(checkpoint, '"b', words, **others, b=misfit)


class Meter:
    def __init__(self, total: Any) -> None:
        self.total = total

    def state_dict(self) -> dict[str, Any]:
        return {}

    def load_state_dict(self, _: dict[str, Any]) -> None:
        pass


def test_an_object_whose_values_its_state_dict_lacks_is_refused():
    assert_refused(lambda: state_of(meter=Meter(torch.zeros(1))), '"meter"', '"total"')
    state = state_of(meter=(meter := Meter(0)))
    save_state(state)
    meter.total = 1
    assert_refused(lambda: save_state(state), '"meter"', '"total"')


class Drawing(Box):
    """Like torchdata's loader, whose iterator draws a seed."""

    def load_state_dict(self, values: dict[str, Any]) -> None:
        torch.rand(1), np.random.rand()


def test_generators_are_restored_after_objects_that_draw_whatever_their_names():
    for name in ("loader", "train_loader"):
        state = baton.torch.add(baton.torch.add_random(baton.State()), name, Drawing(n=1))
        checkpoint = save_state(state)
        expected = [torch.rand(1), np.random.rand()]
        checkpoint.restore(state)
        assert_same([torch.rand(1), np.random.rand()], expected)


def test_a_tensor_that_the_program_has_replaced_is_refused():
    weight = torch.zeros(2)
    state = baton.torch.add(baton.State(), "weight", weight)
    baton.torch.add(state, "constant", torch.ones(2))
    save_state(state)
    weight = weight - 1
    assert_refused(lambda: save_state(state), '"weight"', "in place")
