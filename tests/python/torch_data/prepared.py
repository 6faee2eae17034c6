"""prepare_model and prepare_data_loader."""

from typing import Any

import torch
from harness import SIZE, alone, fit, together
from torch.utils.data import DataLoader

from baton import session
from baton.torch import (
    prepare_data_loader,
    prepare_model,
)
from baton.torch._prepare import OnDevice


@alone
def a_prepared_loader_shuffles_each_epoch_and_moves_nested_batches() -> None:
    def train(_: Any) -> None:
        model = torch.nn.Linear(1, 1)
        assert prepare_model(model) is model
        loader = prepare_data_loader(DataLoader(range(SIZE), SIZE, shuffle=True))
        first, second = ([batch.tolist() for batch in loader] for _ in range(2))
        loader.sampler.set_epoch(1)
        assert first != second == [batch.tolist() for batch in loader]

        moved = OnDevice(DataLoader([{"x": (1, 2), "name": "a"}]), torch.device("meta"))
        (batch,) = moved
        assert batch["x"][1].is_meta
        assert (batch["name"], len(moved), moved.batch_size) == (["a"], 1, 1)

    fit(train)


@together
def a_prepared_loader_keeps_its_order_and_refuses_a_sampler_that_it_would_lose() -> None:
    def train(_: Any) -> None:
        loader, rank = prepare_data_loader(DataLoader(range(9), 2)), session.get_world_rank()
        assert [batch.tolist() for batch in loader] == [[rank, rank + 3], [rank + 6]]

    fit(train)
    error = fit(lambda _: prepare_data_loader(DataLoader(range(9), sampler=[1, 2])), "refused")
    assert "add_dist_sampler=False" in error


@together
def a_prepared_models_first_step_rounds_like_the_later_ones() -> None:
    def train(_: Any) -> None:
        torch.manual_seed(session.get_world_rank())
        model = prepare_model(torch.nn.Sequential(*(torch.nn.Linear(30, 30) for _ in range(3))))
        assert all(one.grad is None for one in model.parameters())
        inputs, gradients = torch.randn(4, 30), []
        for _ in range(3):
            model.zero_grad()
            model(inputs).square().mean().backward()
            gradients.append(torch.cat([one.grad.flatten() for one in model.parameters()]))
        assert all(torch.equal(one, gradients[0]) for one in gradients)

    fit(train)
