"""prepare_model and prepare_data_loader."""

from typing import Any

import pytest
import torch
from torch.utils.data import DataLoader

import baton
from baton import session
from baton.torch import (
    prepare_data_loader,
    prepare_model,
)
from baton.torch._prepare import OnDevice
from support.torch_data import SIZE, fit, prepared_batches


def test_a_prepared_loader_shuffles_each_epoch_and_moves_nested_batches():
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
        assert batch["name"] == ["a"]
        assert len(moved) == 1
        assert moved.batch_size == 1

    fit(train)


def test_each_seed_has_its_own_order():
    def order(_: Any, seed: int = 0, generator: Any = None) -> Any:
        torch.manual_seed(seed)
        loader = DataLoader(range(SIZE), SIZE, shuffle=True, generator=generator)
        return tuple(next(iter(prepare_data_loader(loader))).tolist())

    for one in (
        lambda seed: fit(order, seed=seed),
        lambda seed: fit(lambda _: order(_, seed)),
        lambda seed: fit(lambda _: order(_, 0, torch.Generator().manual_seed(seed))),
    ):
        assert len({one(seed) for seed in (1, 2, 3, 1)}) == 3


@pytest.mark.parametrize("stop", [2, 3, 4])
@pytest.mark.parametrize(
    "options",
    [
        {},
        {"tells": True},
        {"as_files": True},
        {"peeks": True, "tells": True, "num_workers": 1},
        {"num_workers": 2, "persistent_workers": True},
        {"shuffle": False, "splits": False},
        {"splits": False},
    ],
    ids=str,
)
def test_a_resume_has_the_batches_of_an_unbroken_run(stop, options):
    first = fit(lambda _: prepared_batches(stop, **options), trial="resumed")
    rest = fit(lambda _: prepared_batches(**options), trial="resumed")
    assert first + rest == fit(lambda _: prepared_batches(**options))
    assert len(first + rest) == 6


def test_a_stored_run_keeps_its_order_under_another_seed():
    first = fit(lambda _: prepared_batches(1), trial="resumed")
    rest = fit(lambda _: prepared_batches(seed=7), trial="resumed")
    assert first + rest == fit(lambda _: prepared_batches())


def test_a_run_that_stored_no_place_keeps_the_order_of_the_release():
    def train(_: Any) -> Any:
        if not session.get_checkpoint():
            return session.report({}, baton.State().replicated("epoch", [1]))
        loader = prepare_data_loader(DataLoader(range(SIZE), SIZE, shuffle=True))
        loader.sampler.set_epoch(1)
        return next(iter(loader)).tolist()

    fit(train, trial="old")
    generator = torch.Generator().manual_seed(1)
    assert fit(train, trial="old") == torch.randperm(SIZE, generator=generator).tolist()
