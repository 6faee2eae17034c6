"""Modules, optimizers and generators on a GPU."""

import inspect
from collections.abc import Iterator
from typing import Any

import pytest
import torch
from torch import nn, optim

import baton
import baton.torch
from support.torch_state import assert_same, save, save_state, state_of

pytestmark = pytest.mark.gpu

OPTIMIZERS = [optim.Adadelta, optim.Adafactor, optim.Adagrad, optim.Adam, optim.Adamax]
OPTIMIZERS += [optim.AdamW, optim.ASGD, optim.NAdam, optim.RAdam, optim.RMSprop, optim.Rprop]
OPTIMIZERS += [optim.SGD]


def make(kind: type, device: str = "cuda", **options: Any) -> dict[str, Any]:
    model = nn.Sequential(nn.Linear(4, 6), nn.Tanh(), nn.Linear(6, 1)).to(device)
    momentum = {"momentum": 0.9} if kind is optim.SGD else {}
    return {"model": model, "optimizer": kind(model.parameters(), **momentum, **options)}


def step(model: nn.Sequential, optimizer: optim.Optimizer) -> None:
    optimizer.zero_grad()
    inputs = torch.linspace(-1, 1, 12, device=model[0].weight.device).view(3, 4)
    model(inputs).square().sum().backward()
    optimizer.step()


def contents(parts: dict[str, Any]) -> list[Any]:
    return [parts["model"].state_dict(), parts["optimizer"].state_dict()["state"]]


def devices(parts: dict[str, Any]) -> dict[tuple[int, str], torch.device]:
    state = parts["optimizer"].state_dict()["state"]
    return {(n, key): value.device for n, kept in state.items() for key, value in kept.items()}


def every_optimizer() -> Iterator[tuple[type, dict[str, bool]]]:
    for kind in OPTIMIZERS:
        yield kind, {"foreach": False}
        for option in ("foreach", "fused", "capturable"):
            is_for_cpu = (kind, option) == (optim.Adagrad, "fused")
            if option in inspect.signature(kind).parameters and not is_for_cpu:
                yield kind, {option: True}


def test_every_optimizer_goes_on_with_the_same_bits():
    for kind, options in every_optimizer():
        saved, own = make(kind, **options), make(kind, **options)
        step(**saved)
        save(**saved).restore(state_of(**own))
        for _ in range(3):
            step(**saved)
            step(**own)
        assert_same(contents(own), contents(saved), f"{kind.__name__} {options}")


def test_optimizer_state_is_made_where_a_first_step_would_make_it():
    misplaced = []
    for kind, options in every_optimizer():
        saved, stepped = make(kind, "cpu"), make(kind, **options)
        step(**saved)
        step(**stepped)
        for source in (saved, stepped):
            own = make(kind, **options)
            save(**source).restore(state_of(**own))
            wrong = {key for (_, key), _ in devices(own).items() ^ devices(stepped).items()}
            misplaced += [(kind.__name__, options, key) for key in wrong]
    assert not misplaced, misplaced


def test_a_fused_optimizer_moves_to_the_cpu():
    saved, own = make(optim.AdamW, fused=True), make(optim.AdamW, "cpu")
    step(**saved)
    save(**saved).restore(state_of(**own))
    assert set(devices(own).values()) == {torch.device("cpu")}
    step(**saved)
    step(**own)
    torch.testing.assert_close(contents(own), contents(saved), check_device=False)


def test_a_captured_graph_sees_a_restore():
    parts = make(optim.AdamW, capturable=True, lr=torch.tensor(0.01, device="cuda"))
    parts["model"].insert(1, nn.Dropout(0.5))
    torch.cuda.synchronize()
    with torch.cuda.stream(torch.cuda.Stream()):
        step(**parts)
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        step(**parts)

    def replayed() -> list[torch.Tensor]:
        for _ in range(3):
            graph.replay()
        return [parameter.detach().clone() for parameter in parts["model"].parameters()]

    state = baton.torch.add_random(state_of(**parts))
    checkpoint = save_state(state)
    expected = replayed()
    assert not torch.equal(replayed()[0], expected[0])
    checkpoint.restore(state)
    assert_same(replayed(), expected)


def test_generators_go_on_with_the_same_numbers():
    generator = torch.Generator("cuda").manual_seed(5)

    def draw() -> list[torch.Tensor]:
        return [torch.randn(5, device="cuda", generator=one) for one in (generator, None)]

    draw()
    state = baton.torch.add_random(state_of(own=generator))
    checkpoint = save_state(state)
    expected = draw()
    checkpoint.restore(state)
    assert_same(draw(), expected)


def test_an_object_gets_new_tensors_on_the_devices_that_they_had():
    class Holder:
        def __init__(self, **values: torch.Tensor) -> None:
            self.values = values

        def state_dict(self) -> dict[str, torch.Tensor]:
            return self.values

        def load_state_dict(self, values: dict[str, torch.Tensor]) -> None:
            self.values = values

    saved, own = Holder(gpu=torch.rand(3, device="cuda"), cpu=torch.rand(3)), Holder()
    save(holder=saved).restore(state_of(holder=own))
    assert_same(own.values, saved.values)


def test_a_recurrent_module_keeps_its_flat_weights():
    saved, own = (nn.LSTM(4, 6, 2).cuda() for _ in range(2))
    save(model=saved).restore(state_of(model=own))
    inputs = torch.rand(3, 2, 4, device="cuda")
    assert_same(own(inputs), saved(inputs))
    assert len({one.untyped_storage().data_ptr() for one in own.parameters()}) == 1
