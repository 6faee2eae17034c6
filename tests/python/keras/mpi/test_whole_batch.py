"""Two ranks take the step that one would, and measure what it would."""

from typing import Any

import keras
import numpy as np
import pytest
from keras import layers, losses, ops

import baton
import baton.keras
from baton import session
from support.keras_trials import Gan, X, Y, make_model, run, saved

LENGTHS = np.array([4, 1, 4, 1, 2, 3, 1, 1, 4, 4, 2])
TOKENS = np.where(np.arange(4) < LENGTHS[:, None], 1 + np.arange(44).reshape(11, 4) % 5, 0)
TARGETS = np.abs(np.random.default_rng(1).normal(size=(11, 4, 1))).astype("float32")
WEIGHTS = np.arange(1, 12, dtype="float32")


class Largest(keras.metrics.Metric):
    def __init__(self) -> None:
        super().__init__(name="largest")
        self.value = self.add_variable((), "zeros")

    def update_state(self, y_true: Any, y_pred: Any = 0, sample_weight: Any = None) -> None:
        self.value.assign(ops.maximum(self.value, ops.max(ops.abs(y_true - y_pred))))

    def result(self) -> Any:
        return self.value.value.clone()


class Tracking(keras.Sequential):
    """Gives its metrics one number for each batch."""

    def __init__(self, *args: Any) -> None:
        super().__init__(*args)
        self.mean, self.largest = keras.metrics.Mean("mean"), Largest()

    def compute_loss(self, x: Any, y: Any, y_pred: Any, *args: Any, **kwargs: Any) -> Any:
        loss = super().compute_loss(x, y, y_pred, *args, **kwargs)
        self.mean.update_state(loss)
        self.largest.update_state(ops.max(ops.abs(y_pred)))
        return loss


def spread(y: Any, predicted: Any) -> Any:
    return (
        ops.std(y - predicted + ops.arange(len(y))[:, None]) if len(y) > 1 else ops.sum(predicted)
    )


def dense(loss: Any, kind: Any = keras.Sequential, **options: Any) -> Any:
    model = kind([keras.Input((3,)), layers.Dense(1, "sigmoid", kernel_regularizer="l2")])
    model.compile(keras.optimizers.SGD(0.05), loss, **options)
    return model


def masked(loss: Any) -> Any:
    embedding = layers.Embedding(6, 3, mask_zero=True)
    model = keras.Sequential([keras.Input((4,), dtype="int32"), embedding, layers.Dense(1)])
    model.compile(keras.optimizers.SGD(0.05), loss, metrics=["mae"])
    return model


CASES = {
    "masked": (lambda: masked("mse"), TOKENS, TARGETS),
    "masked_custom": (lambda: masked(lambda y, p: ops.mean((y - p) ** 2, -1)), TOKENS, TARGETS),
    "sum": (lambda: dense(losses.MeanSquaredError(reduction="sum")), X, Y),
    "weights": (lambda: dense(losses.Huber(reduction="mean_with_sample_weight")), X, Y, WEIGHTS),
    "dice": (lambda: dense(losses.Dice()), X, np.float32(Y > 0)),
    "spread": (lambda: dense(spread, metrics=[spread, Largest(), "mae"]), X, Y),
    "numbers": (lambda: dense("mse", Tracking), X, Y),
    "gan": (Gan, X, Y),
}


@pytest.mark.parametrize("case", CASES)
def test_ranks_step_and_measure_as_one_would(case):
    make, *arrays = CASES[case]

    def train() -> None:
        shard, model, alone = session.get_dataset_shard(), make(), make()
        alone.set_weights([session.broadcast(weight) for weight in model.get_weights()])
        options = {"epochs": 2, "shuffle": False, "verbose": 0}
        is_scored = case != "gan"
        expected = alone.fit(
            **dict(zip(("x", "y", "sample_weight"), arrays, strict=False)),
            batch_size=5,
            validation_data=tuple(arrays) if is_scored else None,
            **options,
        ).history
        history = baton.keras.fit(
            model,
            shard,
            lambda batch: tuple(one[batch.indices()] for one in arrays),
            global_size=5,
            validation_data=shard if is_scored else None,
            **options,
        ).history
        for ours, theirs in zip(model.get_weights(), alone.get_weights(), strict=True):
            np.testing.assert_allclose(ours, theirs, rtol=1e-4, atol=1e-6)
        for key in expected if is_scored else ():
            np.testing.assert_allclose(history[key], expected[key], rtol=1e-4, err_msg=key)

    run(case, train)


def test_a_callback_of_rank_0_alone_is_saved():
    ends = []

    def train() -> None:
        early = keras.callbacks.EarlyStopping("loss", 99, patience=2, restore_best_weights=True)
        listed = [early] if session.get_world_rank() == 0 else []
        model, shard = make_model(), session.get_dataset_shard()
        options = {"global_size": 6, "epochs": 9, "verbose": 0}
        baton.keras.fit(model, shard, ("x", "y"), callbacks=listed, **options)
        ends.append([weight.tobytes() for weight in model.get_weights()])

    checkpoints = saved(run("early", train))
    run("rest", train, resume_from=checkpoints[1])
    first = baton.keras.load_model(checkpoints[0])
    assert ends == [[weight.tobytes() for weight in first.get_weights()]] * 2
