"""A setting that the program has changed since the checkpoint takes effect."""

from functools import partial
from typing import Any

import pytest
import torch
from torch import nn, optim
from torch.optim import lr_scheduler as schedulers

from support.torch_state import save, state_of

Run = dict[str, Any]


def start(scheduler: Any = None, *, is_hooked: bool = False, **settings: Any) -> Run:
    model = nn.Linear(1, 1)
    run = {"model": model, "optimizer": optim.SGD(model.parameters(), **{"lr": 0.1} | settings)}
    if is_hooked:
        run["optimizer"].register_state_dict_pre_hook(lambda _: None)
    return run | ({"a_scheduler": scheduler(run["optimizer"])} if scheduler else {})


def rates(run: Run, steps: int) -> list[float]:
    found = []
    for _ in range(steps):
        found.append(float(run["optimizer"].param_groups[0]["lr"]))
        run["optimizer"].step()
        if scheduler := run.get("a_scheduler"):
            scheduler.step(*[1.0] * isinstance(scheduler, schedulers.ReduceLROnPlateau))
    return found


def resume(old: Run, steps: int, new: Run) -> Run:
    rates(old, steps)
    save(**old).restore(state_of(**new))
    return new


def warm_cosine(optimizer: optim.Optimizer, steps: int = 8) -> Any:
    phases = [schedulers.LinearLR(optimizer), schedulers.CosineAnnealingLR(optimizer, steps)]
    return schedulers.SequentialLR(optimizer, phases, [2])


def decay(optimizer: optim.Optimizer, steps: int = 8) -> Any:
    return schedulers.LambdaLR(optimizer, lambda step: 1 - step / steps)


def chain(optimizer: optim.Optimizer, steps: int = 8) -> Any:
    both = [schedulers.PolynomialLR(optimizer, steps), schedulers.ExponentialLR(optimizer, 0.9)]
    return schedulers.ChainedScheduler(both)


@pytest.mark.parametrize("is_hooked", [False, True])
@pytest.mark.parametrize(
    "scheduler",
    [
        None,
        partial(schedulers.StepLR, step_size=3),
        partial(schedulers.CosineAnnealingLR, T_max=8, eta_min=0.001),
        partial(schedulers.ReduceLROnPlateau, patience=1),
        partial(schedulers.OneCycleLR, max_lr=0.5, total_steps=9),
        warm_cosine,
        decay,
        chain,
    ],
)
def test_a_lower_rate_takes_effect_and_stays(scheduler, is_hooked):
    make = partial(start, scheduler, is_hooked=is_hooked)
    expected = rates(make(lr=0.01), 8)
    branch = resume(make(), 4, make(lr=0.01))
    assert rates(branch, 2) == pytest.approx(expected[4:6])
    assert rates(resume(branch, 0, make(lr=0.01)), 2) == pytest.approx(expected[6:])


@pytest.mark.parametrize(
    "scheduler",
    [
        schedulers.CosineAnnealingLR,
        schedulers.CosineAnnealingWarmRestarts,
        lambda optimizer, steps: schedulers.OneCycleLR(optimizer, 0.5, steps),
        lambda optimizer, steps: schedulers.MultiStepLR(optimizer, [steps - 1]),
        warm_cosine,
        decay,
        chain,
    ],
)
def test_a_longer_schedule_goes_on_from_the_stored_step(scheduler):
    def make(steps: int) -> Run:
        return start(lambda optimizer: scheduler(optimizer, steps))

    assert rates(resume(make(4), 4, make(8)), 4) == rates(make(8), 8)[4:]


def test_other_settings_take_effect_and_a_tensor_rate_stays_in_place():
    rate = torch.tensor(0.25)
    new = start(lr=rate, weight_decay=0.5)
    group = resume(start(lr=torch.tensor(0.5)), 1, new)["optimizer"].param_groups[0]
    assert group["weight_decay"] == 0.5
    assert group["lr"] is rate
    assert rate == 0.25


def test_a_new_patience_takes_effect_and_the_best_score_stays():
    old, new = (start(partial(schedulers.ReduceLROnPlateau, patience=n)) for n in (9, 2))
    scheduler = resume(old, 2, new)["a_scheduler"]
    assert scheduler.patience == 2
    assert scheduler.best == 1


def test_what_the_loop_changed_is_not_taken_for_the_programs_choice():
    make = partial(start, partial(schedulers.StepLR, step_size=9))
    old = make()
    state_of(**old)
    old["optimizer"].param_groups[0]["lr"] = 0.7
    old["a_scheduler"].step_size = 2
    assert rates(resume(old, 1, make()), 2) == pytest.approx([0.7, 0.07])
