"""A small Keras model, and trials that train it under the working folder."""

import json
import signal
from collections.abc import Callable
from typing import Any

import keras
import numpy as np

import baton
import baton.keras
from baton import session

# In batches of 5, two ranks get 3 and 2 samples, and at the end 1 and none.
X = np.random.default_rng(0).normal(size=(11, 3)).astype("float32")
Y = X.sum(axis=1, keepdims=True)
DATA = baton.Dataset.zip({"x": baton.Dataset.from_array(X), "y": baton.Dataset.from_array(Y)})


def make_model(noisy: bool = True, width: int = 4) -> Any:
    layers = keras.layers
    noise = [layers.BatchNormalization(), layers.Dropout(0.3), layers.Dropout(0.3, seed=1)]
    hidden = [layers.Dense(width), *(noise if noisy else [])]
    model = keras.Sequential([keras.Input((3,)), *hidden, layers.Dense(1)])
    model.compile(keras.optimizers.Adam(0.05), "mse", metrics=["mae"])
    return model


def values(model: Any) -> list[bytes]:
    return [np.array(one.numpy()).tobytes() for one in model.weights + model.optimizer.variables]


def run(trial: str, train: Callable[[], object], ends: str = "finished", **settings: Any) -> Any:
    def seeded() -> None:
        # A resumed attempt must owe nothing to its seed.
        keras.utils.set_random_seed(session.get_world_rank() + 9 * bool(session.get_checkpoint()))
        train()

    settings = {"experiment": "keras", "datasets": {"train": DATA}, "trackers": []} | settings
    config = baton.RunConfig(trial=trial, **settings)
    result = baton.fit(config, seeded)
    assert result.status == ends, result.error
    return result


def journal(result: Any) -> list[dict[str, Any]]:
    lines = (result.trial_dir / "metrics.jsonl").read_text().splitlines()
    return [json.loads(line)["metrics"] for line in lines]


def saved(result: Any) -> list[Any]:
    return [baton.Checkpoint.open(p) for p in sorted(result.trial_dir.glob("checkpoints/check*"))]


class Fed:
    """A `train` that notes the samples it has trained on, and the model that it ends with."""

    def __init__(self, *callbacks: Any, noisy: bool = True, **options: Any) -> None:
        decay = keras.callbacks.LearningRateScheduler(lambda _, rate: rate * 0.9)
        self.options = {"global_size": 5, "epochs": 2, "verbose": 0} | options
        self.callbacks, self.noisy = [*callbacks, decay], noisy
        self.batches: list[list[int]] = []

    def data(self, batch: baton.Batch) -> Any:
        self.batches.append(batch.indices().tolist())
        return batch.column("x"), batch.column("y")

    def __call__(self) -> None:
        self.model, shard = make_model(self.noisy), session.get_dataset_shard()
        options = {"validation_data": (X[:7], Y[:7])} | self.options
        history = baton.keras.fit(self.model, shard, self.data, callbacks=self.callbacks, **options)
        self.history = history.history
        del self.batches[0]  # The sample that Keras builds on.


def at_step(step: int, action: Callable[[], object]) -> Any:
    count = iter(range(1, 1000))
    return keras.callbacks.LambdaCallback(
        on_train_batch_end=lambda batch, logs: next(count) == step and action()
    )


def preempt(*_: object) -> None:
    signal.raise_signal(signal.SIGUSR1)
    while not session.should_checkpoint():
        session.barrier()


def assert_a_stop_saves_and_passes_through_keras() -> None:
    whole, rest = Fed(), Fed()
    run("unstopped", whole)
    stopped = run("stopped", Fed(at_step(4, preempt)), ends="preempted")
    assert stopped.latest_checkpoint.metrics()["step"] == 4
    run("stopped", rest)
    assert values(rest.model) == values(whole.model)
    assert rest.history["loss"] == whole.history["loss"][1:]


class Gan(keras.Model):
    """It has two optimizers of its own, and a step whose logs are no metrics."""

    def __init__(self) -> None:
        super().__init__()
        self.maker, self.judge = keras.layers.Dense(1), keras.layers.Dense(1)
        self.maker.build((None, 3))
        self.judge.build((None, 1))
        self.built = True
        self.compile()
        self.maker_optimizer = keras.optimizers.Adam(0.05)
        self.others = {"judge": keras.optimizers.SGD(0.05, momentum=0.9)}
        self.distance = keras.losses.MeanSquaredError()

    def call(self, x: Any) -> Any:
        return self.judge(self.maker(x))

    def train_step(self, data: Any) -> dict[str, Any]:
        x, y = data
        parts = ((self.judge, self.others["judge"], y), (self.maker, self.maker_optimizer, -y))
        for layer, optimizer, target in parts:
            self.zero_grad()
            loss = self.distance(target, self(x))
            loss.backward()
            weights = layer.trainable_weights
            optimizer.apply([one.value.grad for one in weights], weights)
        return {"made": loss.detach()}
