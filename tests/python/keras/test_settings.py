"""What the program says now beats what it said then."""

from typing import Any

import keras
import pytest
import torch
from keras.optimizers import SGD, LossScaleOptimizer, schedules

import baton.keras
from baton import session
from baton.keras import ReportCheckpointCallback, _device
from support.keras_trials import X, Y, make_model, run, saved


def rates_of(trial: str, optimizer: Any, schedule: Any = None, start: Any = None, **options: Any):
    """The rate of each step, in epochs of two, and a checkpoint after each."""
    rates = []

    def train() -> None:
        model = make_model(noisy=False)
        model.compile(optimizer, "mse")
        options.get("prepare", lambda _: None)(model)
        note = keras.callbacks.LambdaCallback(
            on_train_batch_begin=lambda batch, logs: rates.append(float(optimizer.learning_rate))
        )
        listed = [keras.callbacks.LearningRateScheduler(schedule)] if schedule else []
        listed += [note, ReportCheckpointCallback("train_batch_end")]
        model.fit(X, Y, batch_size=6, epochs=options.get("epochs", 2), verbose=0, callbacks=listed)

    checkpoints = saved(run(trial, train, resume_from=start))
    return pytest.approx(rates), checkpoints


def halve(_: int, rate: float) -> float:
    return rate / 2


def evaluate(model: Any) -> None:
    model.evaluate(X, Y, verbose=0, callbacks=[ReportCheckpointCallback()])


def restore(model: Any) -> None:
    baton.keras.restore_model(model, session.get_checkpoint())


@pytest.mark.parametrize("make", [SGD, lambda rate: LossScaleOptimizer(SGD(rate))])
def test_a_branch_takes_the_new_rate(make):
    _, (first, *_) = rates_of("plain", make(0.1))
    assert rates_of("lower", make(0.01), start=first)[0] == [0.01] * 3

    _, (first, *_) = rates_of("halved", make(0.08), halve)
    assert rates_of("same", make(0.08), halve, first)[0] == [0.04, 0.02, 0.02]
    assert rates_of("own", make(0.08), halve, first, prepare=restore)[0] == [0.04, 0.02, 0.02]
    rates, (second, *_) = rates_of("tenth", make(0.008), halve, first, prepare=evaluate)
    assert rates == [0.004, 0.002, 0.002]
    assert rates_of("again", make(0.008), halve, second)[0] == [0.002, 0.002]


def test_a_schedule_of_the_epoch_decides():
    _, (first, *_) = rates_of("first", SGD(0.1), lambda _: 0.05)
    assert rates_of("unused", SGD(0.01), lambda _: 0.05, first)[0] == [0.05] * 3
    assert rates_of("other", SGD(0.1), lambda _: 0.02, first)[0] == [0.02] * 3


def test_a_longer_schedule_goes_on_from_its_step():
    _, checkpoints = rates_of("cosine", SGD(schedules.CosineDecay(0.1, 4)))
    longer = schedules.CosineDecay(0.1, 8)
    rates, _ = rates_of("cosine", SGD(longer), epochs=4)
    assert rates == [float(longer(step)) for step in range(4, 8)]

    rates, (constant, *_) = rates_of("constant", SGD(0.01), start=checkpoints[0])
    assert rates == [0.01] * 3
    assert rates_of("back", SGD(longer), start=constant)[0] == [float(longer(s)) for s in (2, 3)]


def test_a_rate_that_is_derived_between_two_fits_is_no_change():
    ends = []

    def train() -> None:
        model = make_model()
        for _ in range(2):
            listed = [keras.callbacks.LearningRateScheduler(halve), ReportCheckpointCallback()]
            model.fit(X, Y, epochs=2, verbose=0, callbacks=listed)
            model.optimizer.learning_rate = float(model.optimizer.learning_rate.numpy()) / 10
        ends.append(model.optimizer.learning_rate.numpy())

    for checkpoint in saved(run("phases", train)):
        run(f"phases{checkpoint.iteration()}", train, resume_from=checkpoint)
    assert len(set(map(float, ends))) == 1


@pytest.mark.parametrize(
    ("device", "count", "chosen"), [("cuda", 2, [1]), ("cuda:0", 2, []), ("cuda", 1, [])]
)
def test_each_rank_takes_its_own_gpu(monkeypatch, device, count, chosen):
    calls = []
    monkeypatch.setenv("OMPI_COMM_WORLD_LOCAL_RANK", "3")
    monkeypatch.setattr(torch.cuda, "device_count", lambda: count)
    monkeypatch.setattr(torch.cuda, "is_initialized", lambda: False)
    monkeypatch.setattr(torch.cuda, "set_device", calls.append)
    with keras.device(device):
        _device.choose_gpu()
    assert calls == chosen
