"""A save and a restore do no more for each part of a State when it has many."""

import cProfile
import pstats
from collections.abc import Callable

import torch

import baton
import baton.torch
from support.torch_state import save_state


def many_parts(count: int) -> baton.State:
    """One model, with a module, an optimizer and a scheduler for each of its parameters too.

    It has no submodules, for each of which torch's own load_state_dict would go through all keys.
    """
    state = baton.State()
    model = torch.nn.ParameterList(torch.zeros(1) for _ in range(count))
    baton.torch.add(state, "model", model)
    for number, parameter in enumerate(model):
        optimizer = torch.optim.SGD([parameter], lr=0.1)
        baton.torch.add(state, f"model/norm{number}", torch.nn.BatchNorm1d(1))
        baton.torch.add(state, f"optimizer{number}", optimizer)
        baton.torch.add(state, f"schedule{number}", torch.optim.lr_scheduler.StepLR(optimizer, 1))
    return state


def calls_in(work: Callable[[], object]) -> int:
    with cProfile.Profile() as profile:
        work()
    return pstats.Stats(profile).total_calls


def calls_for(count: int) -> tuple[int, int]:
    state, saved = many_parts(count), []
    saving = calls_in(lambda: saved.append(save_state(state)))
    return saving, calls_in(lambda: saved[0].restore(state))


def test_ten_times_the_parts_take_at_most_eleven_times_the_calls():
    calls_for(1)  # It fills caches.
    few, many = calls_for(20), calls_for(200)
    assert many[0] <= 11 * few[0]
    assert many[1] <= 11 * few[1]
