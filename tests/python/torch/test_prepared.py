"""prepare_model and prepare_data_loader."""

from typing import Any

import torch
from torch.utils.data import DataLoader

from baton.torch import (
    prepare_data_loader,
    prepare_model,
)
from baton.torch._prepare import OnDevice
from support.torch_data import SIZE, fit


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
