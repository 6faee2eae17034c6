"""Optimizers, schedulers and scalers: a resumed run must equal an unbroken one."""

import copy
from collections.abc import Callable
from functools import partial
from typing import Any

import pytest
import torch
from torch import nn, optim
from torch.optim import lr_scheduler as schedulers

from support.torch_state import assert_not_restored, assert_same, save, state_of

Run = dict[str, Any]


def start(optimizer: Any, scheduler: Any = None, dtype: torch.dtype = torch.float32) -> Run:
    model = nn.Sequential(nn.Conv2d(2, 3, 2, dtype=dtype), nn.Flatten())
    if optimizer is not optim.LBFGS:  # It takes only contiguous parameters.
        model.to(memory_format=torch.channels_last)
    model.unused = nn.Parameter(torch.rand(2, dtype=dtype))
    run = {"model": model, "optimizer": optimizer(model.parameters())}
    return run | ({"scheduler": scheduler(run["optimizer"])} if scheduler else {})


def train(run: Run, steps: int) -> None:
    def closure() -> torch.Tensor:
        run["optimizer"].zero_grad()
        inputs = torch.linspace(-1, 1, 18).view(1, 2, 3, 3).to(run["model"].unused.dtype)
        loss = (run["model"](inputs) - 1).abs().square().mean()
        (run["scaler"].scale(loss) if "scaler" in run else loss).backward()
        return loss

    for _ in range(steps):
        if "scaler" in run:
            closure()
            run["scaler"].step(run["optimizer"])
            run["scaler"].update()
        else:
            run["optimizer"].step(closure)
        if scheduler := run.get("scheduler"):
            scheduler.step(*[1.0] * isinstance(scheduler, schedulers.ReduceLROnPlateau))


def contents(run: Run) -> Any:
    return copy.deepcopy({name: value.state_dict() for name, value in run.items()})


def assert_resumes(make: Callable[[], Run], steps: int = 3) -> None:
    """Into objects that are new, and into those that have gone on."""
    unbroken = make()
    train(unbroken, steps)
    checkpoint, saved = save(**unbroken), contents(unbroken)
    train(unbroken, 4)
    expected = contents(unbroken)
    for run in (make(), unbroken):
        checkpoint.restore(state_of(**run))
        assert_same(contents(run), saved)
        train(run, 4)
        assert_same(contents(run), expected)


KINDS = "Adadelta Adafactor Adagrad Adam Adamax AdamW ASGD LBFGS NAdam RAdam RMSprop Rprop SGD"


@pytest.mark.parametrize("kind", KINDS.split())
def test_each_optimizer_resumes(kind):
    assert_resumes(partial(start, getattr(optim, kind)))


def test_each_implementation_and_dtype_resumes():
    for options in ({"fused": True}, {"foreach": True}, {"amsgrad": True}):
        assert_resumes(partial(start, partial(optim.AdamW, **options)))
    assert_resumes(partial(start, partial(optim.SGD, momentum=0.9, fused=True)))
    for dtype in (torch.bfloat16, torch.complex64):
        assert_resumes(partial(start, optim.NAdam, dtype=dtype))


def test_a_checkpoint_from_before_the_first_step_empties_the_state():
    assert_resumes(partial(start, optim.Adam), steps=0)


class MasterWeights(optim.Optimizer):
    def __init__(self, parameters: Any) -> None:
        super().__init__(parameters, {"lr": 0.01})

    def step(self, closure: Callable[[], object]) -> None:
        closure()
        for parameter in self.param_groups[0]["params"]:
            if parameter.grad is not None:
                master = self.state[parameter].setdefault("master", parameter.detach().float())
                parameter.data.copy_(master.sub_(parameter.grad, alpha=0.01))


class Customized(MasterWeights):
    loaded = ""

    def state_dict(self) -> dict[str, Any]:
        return super().state_dict() | {"note": "mine"}

    def load_state_dict(self, values: dict[str, Any]) -> None:
        Customized.loaded = values.pop("note")
        super().load_state_dict(values)


def test_master_weights_keep_their_dtype():
    for kind in (MasterWeights, Customized):
        assert_resumes(partial(start, kind, dtype=torch.bfloat16))
    assert Customized.loaded == "mine"


def test_settings_that_training_changed_are_restored_but_the_choice_of_kernels_is_not():
    saved, own = start(optim.Adam), start(partial(optim.Adam, capturable=True))
    train(saved, 1)
    saved["optimizer"].param_groups[0]["lr"] = 0.5
    group = own["optimizer"].param_groups[0]
    save(**saved).restore(state_of(**own))
    assert group["lr"] == 0.5
    assert group["capturable"] is True
    weight = own["model"][0].weight
    assert own["optimizer"].state[weight]["exp_avg"].stride() == weight.stride()


def test_state_and_a_tensor_lr_stay_where_a_captured_graph_has_them():
    def two_groups(parameters: Any) -> optim.Optimizer:
        first, *rest = parameters
        return optim.Adam([{"params": [first]}, {"params": rest}], lr=torch.tensor(0.1))

    def tensors() -> list[int]:
        states = run["optimizer"].state.values()
        rates = [group["lr"] for group in run["optimizer"].param_groups]
        return [id(tensor) for tensor in rates + [t for state in states for t in state.values()]]

    make = partial(start, two_groups, partial(schedulers.ExponentialLR, gamma=0.5))
    assert_resumes(make)
    run = make()
    train(run, 1)
    before = tensors()
    save(**run).restore(state_of(**run))
    assert tensors() == before


def test_an_optimizer_that_does_not_fit_changes_nothing():
    saved = start(optim.Adam)
    train(saved, 1)
    checkpoint = save(**saved)
    for words, make in {
        "it is Adam there, but SGD": optim.SGD,
        "sizes [3] there, but [2]": lambda parameters: optim.Adam([*parameters][:2]),
    }.items():
        assert_not_restored(checkpoint, '"optimizer"', words, **start(make))
    with_no_model = start(lambda parameters: optim.Adam([*parameters][::-1]))["optimizer"]
    words = "parameter 0 of group 0 is float32 [2] there"
    assert_not_restored(checkpoint, '"optimizer"', words, optimizer=with_no_model)


class Decay:
    def __init__(self) -> None:
        self.factor = 1.0

    def __call__(self, _: int) -> float:
        self.factor *= 0.9
        return self.factor


class HoldsFunction(schedulers.LRScheduler):
    def __init__(self, optimizer: optim.Optimizer) -> None:
        self.rule = abs
        super().__init__(optimizer)

    def get_lr(self) -> list[float]:
        return [0.01 * self.rule(self.last_epoch - 9)]


def sequential(optimizer: optim.Optimizer, inner: Any = schedulers.CosineAnnealingLR) -> Any:
    steps = schedulers.MultiStepLR(optimizer, [1, 3, 3])
    phases = [schedulers.LinearLR(optimizer), inner(optimizer, 9)]
    return schedulers.ChainedScheduler([steps, schedulers.SequentialLR(optimizer, phases, [2])])


def test_each_scheduler_resumes():
    for scheduler in (
        partial(schedulers.LambdaLR, lr_lambda=lambda step: 0.9**step),
        lambda optimizer: schedulers.LambdaLR(optimizer, Decay()),
        partial(schedulers.MultiStepLR, milestones=[2, 5, 5]),
        partial(schedulers.OneCycleLR, max_lr=0.1, total_steps=20),
        partial(schedulers.CyclicLR, base_lr=0.01, max_lr=0.1, step_size_up=2, mode="triangular2"),
        partial(schedulers.ReduceLROnPlateau, patience=1),
        partial(schedulers.CosineAnnealingWarmRestarts, T_0=2, T_mult=2),
        partial(optim.swa_utils.SWALR, swa_lr=0.05),
        HoldsFunction,
        sequential,
    ):
        for steps in (0, 3):
            assert_resumes(partial(start, partial(optim.SGD, momentum=0.9), scheduler), steps)


def test_another_kind_of_scheduler_is_refused():
    checkpoint = save(**start(optim.SGD, sequential))
    own = start(optim.SGD, partial(sequential, inner=schedulers.StepLR))
    assert_not_restored(checkpoint, "scheduler/_schedulers/1/_schedulers/1", '"T_max"', **own)


def test_a_scaler_resumes():
    assert_resumes(
        lambda: start(optim.Adam) | {"scaler": torch.GradScaler("cpu", growth_interval=2)}
    )
    on, off = torch.GradScaler("cpu"), torch.GradScaler("cpu", enabled=False)
    assert_not_restored(save(scaler=off), '"scaler"', "disabled", scaler=on)
    save(scaler=on).restore(state_of(scaler=off))
    assert not off.is_enabled()
    patient = torch.GradScaler("cpu", init_scale=2.0, growth_interval=7)
    save(scaler=on).restore(state_of(scaler=patient))
    assert patient.state_dict() == on.state_dict() | {"growth_interval": 7}


def test_named_parameters_in_another_order_are_refused():
    def make(names: list[str], is_hooked: bool) -> optim.Optimizer:
        optimizer = optim.Adam([(name, nn.Parameter(torch.rand(2))) for name in names])
        for parameter in optimizer.param_groups[0]["params"]:
            parameter.grad = torch.rand(2)
        optimizer.step()
        if is_hooked:
            optimizer.register_state_dict_pre_hook(lambda _: None)
        return optimizer

    for is_hooked in (False, True):
        saved = make(["a", "b"], is_hooked)
        checkpoint = save(optimizer=saved)
        for names in (["b", "a"], ["module.b", "module.a"]):
            own = make(names, is_hooked)
            assert_not_restored(checkpoint, 'parameter 0 is "a" there', optimizer=own)
        for names in (["a", "b"], ["module.a", "module.b"], ["c", "d"]):
            own = make(names, is_hooked)
            checkpoint.restore(state_of(optimizer=own))
            assert_same(own.state_dict()["state"], saved.state_dict()["state"])
