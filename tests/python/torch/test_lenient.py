"""Restores into a model with a new head or another dtype."""

import copy

import pytest
import torch
from torch import nn

import baton
from baton import Checkpoint, session
from support.torch_state import assert_not_restored, assert_same, state_of


def network(classes=3, head="head", dtype=torch.float32):
    model = nn.Sequential()
    model.body = nn.Linear(4, 5)
    setattr(model, head, nn.Sequential(nn.Linear(5, classes), nn.BatchNorm1d(classes)))
    return model.to(dtype)


class OwnAdam(torch.optim.Adam):
    def state_dict(self):
        return super().state_dict()


def step(model, optimizer):
    model(torch.randn(8, 4).to(model.body.weight.dtype)).square().sum().backward()
    optimizer.step()
    optimizer.zero_grad()


def trained(kind=torch.optim.Adam):
    model = network()
    step(model, optimizer := kind(model.parameters()))
    return model, optimizer, Checkpoint.write("c", state_of(model=model, optimizer=optimizer))


@pytest.mark.parametrize("kind", [torch.optim.Adam, OwnAdam])
def test_a_new_head_and_its_optimizer_are_left_as_they_are(kind):
    old, _, checkpoint = trained(kind)
    model = network(classes=7)
    optimizer, head = kind(model.parameters()), copy.deepcopy(model.head.state_dict())
    assert_not_restored(checkpoint, "model", model=model)

    left_out = checkpoint.restore(state_of(model=model, optimizer=optimizer), strict=False)
    head["1.num_batches_tracked"] += 1  # It alone still fits.
    changed = sorted(head.keys() - {"1.num_batches_tracked"})
    assert left_out == [*(f"model/head.{key}" for key in changed), "optimizer"]
    assert_same(model.body.state_dict(), old.body.state_dict())
    assert_same(model.head.state_dict(), head)
    assert not optimizer.state
    step(model, optimizer)


def test_both_names_of_a_renamed_head_are_returned():
    old, _, checkpoint = trained()
    model = network(head="top")
    left_out = checkpoint.restore(state_of(model=model), strict=False)
    keys = sorted(old.head.state_dict())
    assert left_out == [f"model/{head}.{key}" for head in ("head", "top") for key in keys]
    assert_same(model.body.state_dict(), old.body.state_dict())


def test_what_fits_is_restored_as_if_strictly():
    old, old_optimizer, checkpoint = trained()
    model = network()
    optimizer = torch.optim.Adam(model.parameters())
    state = state_of(model=model, optimizer=optimizer)
    assert checkpoint.restore(state, strict=False, cast=True) == []
    assert_same(model.state_dict(), old.state_dict())
    assert_same(optimizer.state_dict(), old_optimizer.state_dict())


def test_a_buffer_that_may_grow_still_does():
    old, new = (torch.ao.quantization.PerChannelMinMaxObserver() for _ in range(2))
    old(torch.randn(3, 4))
    checkpoint = Checkpoint.write("c", state_of(model=old))
    assert checkpoint.restore(state_of(model=new), strict=False) == []
    assert_same(new.state_dict(), old.state_dict())


@pytest.mark.parametrize("kind", [torch.optim.Adam, OwnAdam])
@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float16, torch.float64])
def test_a_cast_gives_what_load_state_dict_does(dtype, kind):
    old, old_optimizer, checkpoint = trained(kind)
    model, expected = network(dtype=dtype), network(dtype=dtype)
    optimizer, expected_optimizer = kind(model.parameters()), kind(expected.parameters())
    expected.load_state_dict(old.state_dict())
    expected_optimizer.load_state_dict(old_optimizer.state_dict())
    assert_not_restored(checkpoint, "float32", model=model)

    assert checkpoint.restore(state_of(model=model, optimizer=optimizer), cast=True) == []
    assert_same(model.state_dict(), expected.state_dict())
    assert_same(optimizer.state_dict(), expected_optimizer.state_dict())
    step(model, optimizer)


@pytest.mark.parametrize("kind", ["e4m3fn", "e4m3fnuz", "e5m2", "e5m2fnuz", "e8m0fnu"])
def test_every_float8_is_read_as_its_value(kind):
    every = torch.arange(256, dtype=torch.uint8).view(getattr(torch, f"float8_{kind}"))
    read = Checkpoint.write("c", state_of(x=every)).read()["x"]
    torch.testing.assert_close(torch.tensor(read), every.float(), rtol=0, atol=0, equal_nan=True)


def test_complex_tensors_are_read_as_such():
    values = {"a": torch.randn(2, 3, dtype=torch.complex64), "b": torch.tensor(1j).cdouble()}
    read = Checkpoint.write("c", state_of(**values)).read()
    assert_same({name: torch.tensor(array) for name, array in read.items()}, values)


def test_only_a_branch_may_drop_an_optimizer_unasked():
    *_, start = trained()

    def training(classes, kind):
        def train():
            model = network(classes)
            state = state_of(model=model, optimizer=(optimizer := kind(model.parameters())))
            session.get_checkpoint().restore(state, strict=False)
            step(model, optimizer)
            session.report({}, state)
            raise KeyError("unfinished")

        return baton.fit(baton.RunConfig(trackers=[], resume_from=start.path()), train).error

    assert "unfinished" in training(7, torch.optim.SGD)
    assert "unfinished" in training(7, torch.optim.SGD)
    # All that SGD stored is its structure. To read that and find that it differs is no restore.
    assert 'has not restored "optimizer/' in training(7, torch.optim.Adam)
