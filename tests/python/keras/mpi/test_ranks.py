"""baton.keras on two ranks."""

import keras
import numpy as np

import baton
import baton.keras
from baton import session
from baton.keras import ReportCheckpointCallback
from support.keras_trials import X, Y, assert_a_stop_saves_and_passes_through_keras, make_model, run


def test_ranks_train_as_one_would():
    def train() -> None:
        shard = session.get_dataset_shard()
        model, alone = make_model(noisy=False), make_model(noisy=False)
        for one in (model, alone):  # Adam would hide a wrong scale.
            one.compile(keras.optimizers.SGD(0.05), "mse", metrics=["mae"])
        alone.set_weights([session.broadcast(weight) for weight in model.get_weights()])
        options = {"epochs": 2, "shuffle": False, "verbose": 0}
        expected = alone.fit(X, Y, batch_size=5, validation_data=(X, Y), **options).history
        history = baton.keras.fit(
            model, shard, ("x", "y"), global_size=5, validation_data=shard, **options
        ).history
        assert history.keys() == expected.keys()
        for key in expected:
            np.testing.assert_allclose(history[key], expected[key], rtol=1e-4)
        scores = baton.keras.evaluate(model, shard, ("x", "y"), global_size=5, verbose=0)
        assert scores["mae"] == history["val_mae"][-1]
        outputs = baton.keras.predict(model, shard, "x", global_size=5, verbose=0)
        np.testing.assert_allclose(outputs, alone.predict(X, verbose=0), atol=1e-4)

    run("parallel", train)


def test_a_stop_saves_and_passes_through_keras():
    assert_a_stop_saves_and_passes_through_keras()


def test_weights_that_differ_are_not_saved():
    def train() -> None:
        make_model().fit(X, Y, verbose=0, callbacks=[ReportCheckpointCallback()])

    result = run("apart", train, ends="refused")
    assert '"model/weights/dense/kernel": it differs between ranks 0 and 1' in result.error
    assert result.latest_checkpoint is None


def test_ranks_share_the_file_of_a_model_checkpoint():
    def train() -> None:
        path = session.get_trial_dir() / "last.weights.h5"
        saver = keras.callbacks.ModelCheckpoint(path, save_weights_only=True, save_freq=1)
        model, other, shard = make_model(), make_model(), session.get_dataset_shard()
        baton.keras.fit(
            model, shard, ("x", "y"), global_size=2, epochs=3, callbacks=[saver], verbose=0
        )
        other.load_weights(path)
        assert all(map(np.array_equal, other.get_weights(), model.get_weights()))
        assert not list(path.parent.glob(".rank*"))

    run("shared", train)
