"""baton.keras on one rank."""

import tempfile
import warnings
from pathlib import Path
from typing import Any

import keras
import numpy as np
import pytest

import baton
import baton.keras
from baton import session
from baton.keras import ReportCheckpointCallback
from support.keras_trials import (
    Fed,
    X,
    Y,
    assert_a_stop_saves_and_passes_through_keras,
    journal,
    make_model,
    preempt,
    run,
    saved,
    values,
)

STAGES = ("epoch", "train_batch", "test_batch", "predict_batch", "train", "test", "predict")
TRIGGERS = [f"{stage}_{end}" for stage in STAGES for end in ("begin", "end")]


@pytest.mark.parametrize("saves", [True, False], ids=["saves", "reports"])
@pytest.mark.parametrize("trigger", TRIGGERS)
def test_all_triggers_report_and_save(tmp_path, monkeypatch, trigger, saves):
    scratch = tempfile.mkdtemp(dir=tmp_path)
    monkeypatch.setattr(tempfile, "tempdir", scratch)
    model = make_model()

    def train() -> None:
        on = ([trigger], []) if saves else ([], trigger)
        options = {"batch_size": 5, "verbose": 0, "callbacks": [ReportCheckpointCallback(*on)]}
        model.fit(X, Y, epochs=2, validation_data=(X[:7], Y[:7]), **options)
        model.predict(X, **options)

    result = run("main", train)
    counts = {"train_batch": 6, "test_batch": 4, "predict_batch": 3, "epoch": 2, "test": 2}
    count = counts.get(trigger.rpartition("_")[0], 1)
    # The end of training saves what is unsaved.
    is_last = trigger in ("train_batch_end", "epoch_end", "train_end") or "test" in trigger
    extra = trigger != "train_end" and not (saves and is_last)
    assert len(journal(result)) == count + extra
    assert len(saved(result)) == (count + extra if saves else 1)
    assert not [path for path in Path(scratch).rglob("*") if path.is_file()]


def test_an_unknown_trigger_is_refused_with_the_known_ones():
    with pytest.raises(baton.Refusal, match="train_batch_end"):
        ReportCheckpointCallback("batch_end")


def test_metrics_are_chosen_and_renamed():
    def keys(name: str, **options: Any) -> list[set[str]]:
        result = run(name, Fed(ReportCheckpointCallback(**options), epochs=1))
        return [set(line) for line in journal(result)]

    everything = {"epoch", "step", "loss", "mae", "val_loss", "val_mae", "learning_rate"}
    assert keys("all") == [everything]
    assert keys("one", metrics="loss") == [{"loss"}]
    on = ["train_batch_end", "test_end"]
    assert keys("list", report_metrics_on=on, metrics=["val_mae"]) == [{"val_mae"}] * 2
    assert keys("renamed", metrics={"score": "val_loss"}) == [{"score"}]
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        assert keys("wrong", metrics="los") == [everything]
    assert sum("['los']" in str(one.message) for one in caught) == 1


def test_a_model_comes_back_from_its_checkpoint():
    fed = Fed()
    result = run("back", fed, checkpoints=baton.CheckpointConfig(export_best=True))
    assert "model/weights/dense_1/kernel" in [e.name for e in result.latest_checkpoint.entries()]
    loaded, existing = baton.keras.load_model(result.latest_checkpoint), make_model()
    baton.keras.restore_model(existing, result.latest_checkpoint)
    assert values(loaded) == values(existing) == values(fed.model)
    best = baton.keras.load_model(result.best_model)
    assert np.array_equal(best.predict(X, verbose=0), fed.model.predict(X, verbose=0))

    class Scale(keras.layers.Layer):
        def build(self, _: Any) -> None:
            self.factor = self.add_weight(shape=(), initializer="uniform", dtype="bfloat16")

        def call(self, x: Any) -> Any:
            return x * keras.ops.cast(self.factor, "float32")

    def checkpoint_of(trial: str, layer: Any) -> Any:
        model = keras.Sequential([keras.Input((3,)), layer])
        callbacks = [ReportCheckpointCallback("predict_end")]
        return run(
            trial, lambda: model.predict(X, verbose=0, callbacks=callbacks)
        ).latest_checkpoint

    scale = Scale()
    custom = checkpoint_of("custom", scale)
    with pytest.raises(baton.Refusal, match="Scale"):
        baton.keras.load_model(custom)
    assert baton.keras.load_model(custom, {"Scale": Scale}).get_weights() == scale.get_weights()
    code = checkpoint_of("code", keras.layers.Lambda(lambda x: x + 1))
    with pytest.raises(baton.Refusal, match="safe_mode"):
        baton.keras.load_model(code)


def test_a_model_that_does_not_fit_is_unchanged():
    checkpoint = run("other", Fed(epochs=1)).latest_checkpoint
    for model in (make_model(width=5), make_model(noisy=False)):
        model.optimizer.build(model.trainable_variables)
        before = values(model)
        with pytest.raises(baton.Refusal, match="model/weights/"):
            baton.keras.restore_model(model, checkpoint)
        assert values(model) == before


def test_a_resume_from_any_event_is_exact():
    whole = Fed(ReportCheckpointCallback(TRIGGERS))
    checkpoints = saved(run("whole", whole))
    assert [i for batch in whole.batches for i in batch].count(7) == 2
    for checkpoint in checkpoints[:17] + checkpoints[-2:]:  # Into the second epoch, and the end.
        rest = Fed()
        run(f"rest{checkpoint.iteration()}", rest, resume_from=checkpoint)
        assert rest.batches == whole.batches[checkpoint.metrics()["step"] :], checkpoint
        assert values(rest.model) == values(whole.model), checkpoint
        for key, series in rest.history.items():
            assert series == whole.history[key][-len(series) :], (checkpoint, key)
        assert len(rest.history.get("loss", [])) == 2 - (checkpoint.iteration() >= 15) - (
            checkpoint in checkpoints[-2:]
        )


def test_keras_own_fit_resumes_at_an_epoch():
    ends = []

    def train() -> None:
        model = make_model()
        callbacks = [ReportCheckpointCallback()]
        history = model.fit(X, Y, batch_size=5, epochs=3, verbose=0, callbacks=callbacks)
        ends.append((history.epoch, values(model)))

    run("own-rest", train, resume_from=saved(run("own", train))[0])
    assert [epochs for epochs, _ in ends] == [[0, 1, 2], [1, 2]]
    assert ends[0][1] == ends[1][1]


def test_a_stop_saves_and_passes_through_keras():
    assert_a_stop_saves_and_passes_through_keras()


def test_limits_extend_a_run_unless_it_was_stopped():
    whole, first, again, rest = Fed(), Fed(steps=4), Fed(steps=4), Fed()
    run("unlimited", whole)
    for fed in (first, again, rest):
        run("limited", fed)
    assert len(first.batches) == 4
    assert again.batches == []
    assert first.batches + rest.batches == whole.batches
    assert values(rest.model) == values(whole.model)
    assert rest.history["loss"] == whole.history["loss"][1:]

    early, later = Fed(keras.callbacks.EarlyStopping("loss", min_delta=99), epochs=5), Fed(epochs=5)
    run("early", early)
    run("early", later)
    assert len(early.batches) == 6
    assert later.batches == []
    assert values(later.model) == values(early.model)


def test_a_second_fit_resumes_in_its_own_call():
    ends = []

    def train() -> None:
        model = make_model()
        for optimizer in ("sgd", "adam"):
            model.compile(optimizer, "mse")
            model.fit(X, Y, epochs=2, verbose=0, callbacks=[ReportCheckpointCallback()])
        ends.append(values(model))

    for checkpoint in saved(run("phases", train))[:3]:
        run(f"phases{checkpoint.iteration()}", train, resume_from=checkpoint)
    assert ends == [ends[0]] * 4


def fit_once(model: Any) -> None:
    model.fit(X, Y, verbose=0, callbacks=[ReportCheckpointCallback()])


def score(model: Any, checkpoint_on: Any = (), *others: Any) -> Any:
    callbacks = [*others, ReportCheckpointCallback(checkpoint_on, "test_end")]
    return model.evaluate(X, Y, verbose=0, callbacks=callbacks)


def test_only_the_saved_model_is_restored():
    ends, scores = [], []

    def train() -> None:
        baseline, model = make_model(), make_model()
        before = [weight.tobytes() for weight in baseline.get_weights()]
        score(baseline, "test_end")
        if session.get_checkpoint():
            assert [weight.tobytes() for weight in baseline.get_weights()] == before
        scores.append(score(model))
        fit_once(model)
        scores.append(score(model))
        ends.append(values(model))

    count = len(saved(run("baseline", train)))
    assert len(saved(run("baseline", train))) == count  # The baseline is not saved over the model.
    assert ends[0] == ends[1]
    assert scores[1] == scores[2] == scores[3] != scores[0]

    def stop_in_a_baseline() -> None:
        fit_once(model := make_model())
        scores.append(score(model))
        score(make_model(), (), keras.callbacks.LambdaCallback(on_test_begin=preempt))

    checkpoint = run("late", stop_in_a_baseline, ends="preempted").latest_checkpoint
    run("only", lambda: scores.append(score(make_model())), resume_from=checkpoint)
    assert scores[-1] == scores[-2]


def test_a_skipped_fit_must_be_in_the_checkpoint():
    ends = []

    def distill() -> None:
        fit_once(make_model())
        fit_once(make_model())

    def save_another() -> None:
        fit_once(make_model())
        score(make_model(), "test_end")

    def extend() -> None:
        fit_once(base := make_model())
        whole = keras.Sequential([keras.Input((3,)), base, keras.layers.Dense(1)])
        whole.compile("sgd", "mse")
        fit_once(whole)
        ends.append(values(whole))

    for train in (distill, save_another):
        count = len(saved(run(train.__name__, train)))
        result = run(train.__name__, train, ends="refused")
        assert "call 1 of fit" in result.error
        assert "a trial of its own" in result.error
        assert len(saved(result)) == count
    run("extend", extend)
    run("extend", extend)
    assert ends[0] == ends[1]
