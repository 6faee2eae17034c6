"""An optimizer's state finds its parameters by their names."""

from typing import Any

import pytest
import torch
from torch import nn, optim

from support.torch_state import assert_not_restored, assert_same, save, state_of

pytestmark = pytest.mark.parametrize("is_hooked", [False, True])


def start(order: str, groups: list[str], is_hooked: bool) -> dict[str, Any]:
    model = nn.ParameterDict([(key, nn.Parameter(torch.ones(2))) for key in order])
    members = [{"params": [model[key] for key in keys]} for keys in groups]
    optimizer = optim.SGD(members, lr=0.1, momentum=0.9)
    if is_hooked:
        optimizer.register_state_dict_pre_hook(lambda _: None)
    return {"model": model, "optimizer": optimizer}


def train(run: dict[str, Any], steps: range) -> Any:
    model, optimizer = run["model"], run["optimizer"]
    for step in steps:
        if step == 2 and "c" in model:
            optimizer.add_param_group({"params": [model["c"].requires_grad_()], "lr": 0.3})
        optimizer.zero_grad()
        sum(ord(key) % 8 * model[key].square().sum() for key in sorted(model)).backward()
        optimizer.step()
    return {key: value.detach().clone() for key, value in model.items()}


@pytest.mark.parametrize(("old", "new"), [(["ab"], ["ba"]), (["a", "b"], ["b", "a"])])
def test_layers_of_one_shape_in_another_order_keep_their_momenta(is_hooked, old, new):
    unbroken, resumed = start("ab", old, is_hooked), start("ba", new, is_hooked)
    train(unbroken, range(2))
    unbroken["optimizer"].param_groups[0]["lr"] = 0.05
    save(**unbroken).restore(state_of(**resumed))
    assert_same(train(resumed, range(2)), train(unbroken, range(2)))


def test_a_group_that_was_added_later_comes_back_unfrozen(is_hooked):
    unbroken, resumed, again = (start("abc", ["ab"], is_hooked) for _ in range(3))
    for run in (unbroken, resumed, again):
        run["model"]["c"].requires_grad_(False)
    train(unbroken, range(3))
    checkpoint = save(**unbroken, other=torch.rand(1))
    assert_not_restored(checkpoint, '"other"', **resumed, other=torch.rand(2))
    checkpoint.restore(state_of(**resumed))
    train(resumed, range(3, 4))
    save(**resumed).restore(state_of(**again))
    assert_same(train(again, range(4, 6)), train(unbroken, range(3, 6)))


def test_a_group_that_the_program_has_dropped_is_refused(is_hooked):
    checkpoint = save(**start("ab", ["a", "b"], is_hooked))
    assert_not_restored(checkpoint, '"optimizer"', "model/b", **start("ab", ["a"], is_hooked))
