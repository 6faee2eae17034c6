"""A run that is stopped anywhere ends as an unbroken one."""

import itertools
from pathlib import Path
from typing import Any

import keras
import numpy as np
import pytest
import torch
from keras import callbacks as builtin

import baton
import baton.keras
from baton import session
from baton.keras import ReportCheckpointCallback
from support.keras_trials import Gan, X, Y, at_step, make_model, preempt, run, saved, values

EVERYWHERE = [
    f"{stage}_{end}"
    for stage in ("epoch", "train_batch", "test", "train")
    for end in ("begin", "end")
] + ["test_batch_end"]
VALIDATION = {"validation_data": (X[:4], -Y[:4])}  # It gets worse as training gets better.


def fed(model: Any, **options: Any) -> Any:
    shard = session.get_dataset_shard()
    return baton.keras.fit(model, shard, ("x", "y"), global_size=6, verbose=0, **options)


def own(model: Any, **options: Any) -> Any:
    return model.fit(X, Y, batch_size=6, verbose=0, **options)


both_fits = pytest.mark.parametrize("fit", [fed, own])


def weights(model: Any) -> list[bytes]:
    return [one.tobytes() for one in model.get_weights()]


def assert_all_resumes_agree(train: Any, on: Any = EVERYWHERE) -> Any:
    """`train` takes the callback, and returns its model, its History and anything else."""
    ends = []

    def once(trial: str, triggers: Any, **settings: Any) -> Any:
        callback = ReportCheckpointCallback(triggers)
        return run(trial, lambda: ends.append(train(callback)), **settings)

    result = once("whole", on)
    model, history, *rest = ends[0]
    for checkpoint in saved(result):
        once(f"rest{checkpoint.iteration()}", "train_end", resume_from=checkpoint)
        resumed, later, *others = ends[-1]
        assert weights(resumed) == weights(model), checkpoint
        assert others == rest, checkpoint
        for key, series in later.history.items():
            assert series == history.history[key][-len(series) :], (checkpoint, key)
    return result, ends[0]


def test_own_fit_that_is_stopped_after_three_of_four_steps_takes_four():
    models = []

    def train(*callbacks: Any) -> None:
        models.append(make_model())
        listed = [*callbacks, ReportCheckpointCallback()]
        models[-1].fit(X, Y, batch_size=3, verbose=0, callbacks=listed)

    run("whole", train)
    run("stopped", lambda: train(at_step(3, preempt)), ends="preempted")
    run("stopped", train)
    assert int(models[2].optimizer.iterations.numpy()) == 4
    assert values(models[2]) == values(models[0])


class Noisy(keras.utils.PyDataset):
    def __len__(self) -> int:
        return 3

    def __getitem__(self, at: int) -> Any:
        return X[at::3] + np.float32(np.random.rand()), Y[at::3]


def endless() -> Any:
    return ((X[at::3], Y[at::3]) for at in itertools.cycle(range(3)))


def loader() -> Any:
    samples = torch.utils.data.TensorDataset(torch.tensor(X), torch.tensor(Y))
    return torch.utils.data.DataLoader(samples, batch_size=3, shuffle=True)


SOURCES = {
    "arrays": lambda: {"x": X, "y": Y, "batch_size": 6, **VALIDATION},
    "batches": lambda: {"x": X, "y": Y, "batch_size": 6, "shuffle": "batch"},
    "dataset": lambda: {"x": Noisy(), **VALIDATION},
    "generator": lambda: {"x": endless(), "steps_per_epoch": 2},
    "long_pass": lambda: {"x": loader(), "steps_per_epoch": 2, "epochs": 3, **VALIDATION},
}


@pytest.mark.parametrize("source", SOURCES)
def test_own_fit_resumes_at_any_trigger(source):
    def train(callback: Any) -> Any:
        model, options = make_model(), {"epochs": 2} | SOURCES[source]()
        return model, model.fit(**options, verbose=0, callbacks=[callback]), values(model)

    assert_all_resumes_agree(train)


def test_own_fit_does_not_skip_in_a_stream_that_resumes_itself():
    def train(callback: Any) -> Any:
        stream = session.get_dataset_shard().batches(global_size=3, steps=baton.endless)
        batches = ((batch.column("x"), batch.column("y")) for batch in stream)
        model = make_model()
        return model, model.fit(batches, steps_per_epoch=4, verbose=0, callbacks=callback)

    ends = []
    run("whole", lambda: ends.append(train([ReportCheckpointCallback()])))
    run("rest", lambda: train([at_step(3, preempt), ReportCheckpointCallback()]), ends="preempted")
    run("rest", lambda: ends.append(train([ReportCheckpointCallback()])))
    assert values(ends[0][0]) == values(ends[1][0])


@both_fits
def test_callbacks_remember(fit):
    def train(callback: Any) -> Any:
        model = make_model(noisy=False)
        early = builtin.EarlyStopping(patience=3, min_delta=99, restore_best_weights=True)
        plateau = builtin.ReduceLROnPlateau(patience=2, min_delta=99)
        # Baton's goes last, wherever it is in the list.
        history = fit(model, epochs=9, callbacks=[callback, early, plateau], **VALIDATION)
        return model, history, values(model), early.best, early.stopped_epoch, plateau.wait

    result, (model, history, *_) = assert_all_resumes_agree(train, ["epoch_end", "test_begin"])
    assert history.history["learning_rate"] == pytest.approx([0.05, 0.05, 0.05, 0.005])
    assert weights(baton.keras.load_model(result.latest_checkpoint)) == weights(model)
    assert weights(baton.keras.load_model(saved(result)[1])) == weights(model)


@both_fits
def test_the_files_of_callbacks_survive(fit):
    def train(name: str, *more: Any) -> None:
        best = builtin.ModelCheckpoint(f"{name}.keras", "loss", mode="max", save_best_only=True)
        files = [best, builtin.CSVLogger(f"{name}.csv"), builtin.BackupAndRestore(f"{name}-backup")]
        listed = [*files, *more, ReportCheckpointCallback()]
        fit(make_model(noisy=False), epochs=4, callbacks=listed)

    run("whole", lambda: train("whole"))
    run("rest", lambda: train("rest", at_step(5, preempt)), ends="preempted")
    for _ in range(2):
        run("rest", lambda: train("rest"))
        assert Path("rest.csv").read_bytes() == Path("whole.csv").read_bytes()
        whole, rest = (keras.saving.load_model(f"{name}.keras") for name in ("whole", "rest"))
        assert weights(rest) == weights(whole)


class Zeroing(builtin.Callback):
    """Validates other weights, and ends with others."""

    def on_test_begin(self, logs: Any = None) -> None:
        self.kept = self.model.get_weights()
        self.model.set_weights([0 * one for one in self.kept])

    def on_test_end(self, logs: Any = None) -> None:
        self.model.set_weights(self.kept)

    def on_train_end(self, logs: Any = None) -> None:
        self.model.set_weights([one / 2 for one in self.model.get_weights()])


SWAPS = {
    "ema": list,
    "swap": lambda: [builtin.SwapEMAWeights()],
    "swap_on_epoch": lambda: [builtin.SwapEMAWeights(swap_on_epoch=True)],
    "custom": lambda: [Zeroing()],
}


def averaged(fit: Any, swap: str, callback: Any, epochs: int = 2) -> Any:
    model = make_model(noisy=False)
    model.compile(keras.optimizers.SGD(0.05, use_ema=True, ema_momentum=0.5), "mse")
    return model, fit(model, epochs=epochs, callbacks=[*SWAPS[swap](), callback], **VALIDATION)


@pytest.mark.parametrize("swap", SWAPS)
def test_the_checkpoint_is_the_model_that_fit_left(swap):
    on = ["epoch_end", "test_batch_end"]
    result, (model, _) = assert_all_resumes_agree(lambda one: averaged(fed, swap, one), on)
    assert weights(baton.keras.load_model(result.latest_checkpoint)) == weights(model)


@both_fits
def test_more_epochs_go_on_from_the_weights_that_were_trained(fit):
    ends = []

    def train(epochs: int) -> None:
        model, _ = averaged(fit, "custom", ReportCheckpointCallback(), epochs)
        model.evaluate(X, Y, verbose=0, callbacks=[ReportCheckpointCallback("test_end")])
        ends.append(values(model))

    for trial, epochs in (("whole", 3), ("longer", 2), ("longer", 2), ("longer", 3)):
        run(trial, lambda: train(epochs))  # noqa: B023
    assert ends[1] == ends[2]
    assert ends[0] == ends[3]


@both_fits
def test_a_callback_that_stops_training_loses_nothing(fit):
    def train(callback: Any) -> Any:
        model = make_model()

        def stop(batch: int, logs: Any) -> None:
            model.stop_training = int(model.optimizer.iterations.numpy()) == 3

        early = builtin.EarlyStopping("loss", restore_best_weights=True)
        listed = [callback, early, builtin.LambdaCallback(on_train_batch_end=stop)]
        return model, fit(model, epochs=5, callbacks=listed, **VALIDATION), early.best

    result, (model, *_) = assert_all_resumes_agree(train, ["train_batch_end", "epoch_end"])
    assert values(baton.keras.load_model(result.latest_checkpoint)) == values(model)


def test_a_run_that_diverged_is_rewound_with_a_lower_rate():
    models = []

    def train(rate: float) -> None:
        models.append(make_model(noisy=False))
        models[-1].compile(keras.optimizers.SGD(rate), "mse")
        listed = [builtin.TerminateOnNaN(), ReportCheckpointCallback(["train_begin", "epoch_end"])]
        fed(models[-1], epochs=9, callbacks=listed)

    result = run("diverged", lambda: train(1e9))
    assert result.latest_checkpoint.metrics()["step"] == models[0].optimizer.iterations.numpy() < 18
    run("rewound", lambda: train(0.01), resume_from=saved(result)[0])
    assert models[1].optimizer.iterations.numpy() == 18
    assert all(np.isfinite(one).all() for one in models[1].get_weights())


def test_every_optimizer_is_saved():
    def train(callback: Any) -> Any:
        model = Gan()
        return model, own(model, epochs=2, callbacks=[callback])

    result, _ = assert_all_resumes_agree(train, "train_batch_end")
    names = {entry.name for entry in result.latest_checkpoint.entries()}
    assert {"optimizers/maker_optimizer/2", "optimizers/others/judge/2"} <= names


def test_an_optimizer_of_torch_is_saved():
    class Model(keras.Sequential):
        def train_step(self, data: Any) -> Any:
            self.zero_grad()
            ((self(data[0]) - data[1]) ** 2).mean().backward()
            self.stepper.step()
            return {}

    def train(callback: Any) -> Any:
        model = Model([keras.Input((3,)), keras.layers.Dense(1)])
        model.compile()
        model.stepper = torch.optim.Adam(model.parameters(), 0.05)
        return model, own(model, epochs=2, callbacks=[callback])

    assert_all_resumes_agree(train, "epoch_end")


def test_layers_renew_what_they_derive():
    def build() -> Any:
        layer = keras.layers.Normalization(dtype="mixed_bfloat16")
        return keras.Sequential([keras.Input((3,)), layer])

    model, other = build(), build()
    model.layers[0].adapt(X + 5)
    listed = [ReportCheckpointCallback("predict_end")]
    checkpoint = run("adapted", lambda: model.predict(X, verbose=0, callbacks=listed))
    baton.keras.restore_model(other, checkpoint.latest_checkpoint)
    for one in (other, baton.keras.load_model(checkpoint.latest_checkpoint)):
        assert np.array_equal(one.predict(X, verbose=0), model.predict(X, verbose=0))
