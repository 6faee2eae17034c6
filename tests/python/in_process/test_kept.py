"""Which checkpoints a run keeps with the settings that a new user gives."""

import numpy as np
import pytest

import baton
from baton import session
from support.command import baton as command
from support.trial import checkpoints, read_run

SCORES = [5, 1, 9, 2, 8, 6]


def kept(result):
    return list(checkpoints(result.trial_dir))


def saving(key, scores=SCORES):
    def train():
        state = baton.State().replicated("model/w", np.zeros(1))
        if checkpoint := session.get_checkpoint():
            checkpoint.restore(state)
        for score in scores:
            session.report({key: score}, state)

    return train


@pytest.mark.parametrize(
    ("metric", "best", "survivors"),
    [
        ("loss", 2, [2, 4, 6]),
        ("train/loss/epoch", 2, [2, 4, 6]),
        ("valPerplexity", 2, [2, 4, 6]),
        ("eval/macro_f1", 3, [3, 5, 6]),
        ("neg_log_loss", None, [2, 3, 4, 5, 6]),
        ("1-accuracy", None, [2, 3, 4, 5, 6]),
        ("score", None, [2, 3, 4, 5, 6]),
    ],
)
def test_the_order_follows_from_the_metrics_name(fit, metric, best, survivors):
    result = fit(saving(metric), checkpoints=baton.CheckpointConfig(keep=2, metric=metric))
    assert kept(result) == survivors
    assert result.latest_checkpoint.iteration() == 6
    for one in (result, baton.Result.open(result.trial_dir)):
        assert (one.best_checkpoint and one.best_checkpoint.iteration()) == best


def test_an_export_of_the_best_needs_an_order():
    rules = baton.CheckpointConfig(metric="score", export_best=True)
    result = baton.fit(baton.RunConfig(checkpoints=rules), saving("score"))
    assert result.status == "refused"
    assert "checkpoints.order" in result.error


def test_a_misspelt_metric_prunes_and_exports_nothing(fit):
    rules = baton.CheckpointConfig(keep=1, metric="val_loss", export_best=True)
    result = fit(saving("val/loss"), checkpoints=rules)
    assert kept(result) == [1, 2, 3, 4, 5, 6]
    assert result.best_checkpoint is None
    assert result.best_model is None


@pytest.mark.parametrize("score_first", [True, False])
def test_the_score_of_the_next_or_last_report_counts_at_the_same_step(fit, score_first):
    def train():
        state = baton.State().replicated("model/w", np.zeros(1))
        for batch in session.get_dataset_shard().batches(global_size=1):
            reports = [({"loss": SCORES[batch.step()]}, None), ({}, state)]
            for report in reports if score_first else reversed(reports):
                session.report(*report)

    result = fit(
        train,
        datasets={"train": baton.Dataset.range(6)},
        checkpoints=baton.CheckpointConfig(keep=2, metric="loss", export_best=True),
    )
    assert kept(result) == ([4, 8, 12] if score_first else [3, 7, 11])
    assert len(list((result.trial_dir / "checkpoints").iterdir())) == 3
    assert baton.Result.open(result.trial_dir).best_checkpoint.metrics() == {"loss": 1}
    assert result.best_model.iteration() == kept(result)[0]


@pytest.mark.parametrize("dtype", ["f2", "f4", "f8"])
def test_a_diverged_run_keeps_its_last_finite_checkpoint(fit, dtype):
    def train():
        weights, mask = np.ones(5, dtype), np.full(3, -np.inf)
        state = baton.State().replicated("w", weights).replicated("mask", mask)
        for step in range(1, 13):
            weights[2] = np.nan if step >= 8 else step
            session.report({}, state)

    result = fit(train, checkpoints=baton.CheckpointConfig(keep=3))
    assert kept(result) == [7, 10, 11, 12]
    assert result.best_checkpoint.iteration() == 7
    assert "diverged" in command("status", result.trial_dir).stdout


def test_an_entry_may_bring_its_own_infinities_later_but_a_model_no_nans(fit):
    def train(weight=1.0):
        state = baton.State().replicated("model/w", np.full(2, weight))
        session.report({}, state)
        session.report({}, state.replicated("mask", np.full(2, -np.inf)))

    assert fit(train).best_checkpoint.iteration() == 2
    assert fit(lambda: train(np.nan), trial="ruined").best_checkpoint is None


def test_a_remembered_order_is_not_applied_to_another_metric(fit, monkeypatch):
    monkeypatch.setenv("BATON_CHECKPOINTS_ORDER", "min")
    fit(saving("err", [1]), checkpoints=baton.CheckpointConfig(keep=1, metric="err"))
    monkeypatch.delenv("BATON_CHECKPOINTS_ORDER")
    result = fit(saving("accuracy"), checkpoints=baton.CheckpointConfig(keep=1, metric="accuracy"))
    assert result.best_checkpoint.metrics() == {"accuracy": 9}


def test_a_rule_from_outside_stays_until_it_is_set_again(fit, monkeypatch):
    rules = baton.CheckpointConfig(keep=2)
    monkeypatch.setenv("BATON_CHECKPOINTS_ARCHIVE_EVERY", "2")
    fit(saving("x"), checkpoints=rules)
    monkeypatch.delenv("BATON_CHECKPOINTS_ARCHIVE_EVERY")
    fit(saving("x"), checkpoints=rules)
    result = fit(saving("x", [1]), checkpoints=rules)
    assert kept(result) == [2, 4, 6, 8, 10, 12, 13]
    assert read_run(result.trial_dir)["settings"]["checkpoints/archive_every"] == 2
    monkeypatch.setenv("BATON_CHECKPOINTS_ARCHIVE_EVERY", "none")
    assert kept(fit(saving("x", [1]), checkpoints=rules)) == [13, 14]


def test_a_lower_keep_prunes_before_train_starts(fit):
    def fail():
        saving("x")()
        raise OSError("the disk is full")

    trial_dir = baton.fit(baton.RunConfig(storage=".", experiment="test"), fail).trial_dir
    seen = []
    fit(lambda: seen.extend(checkpoints(trial_dir)), checkpoints=baton.CheckpointConfig(keep=1))
    assert seen == [6]


@pytest.mark.parametrize("steps", [190, 30])
def test_a_streams_last_batch_is_saved(fit, steps):
    def train():
        for batch in session.get_dataset_shard().batches(global_size=1, steps=steps):
            saves = batch.ends_epoch() or session.should_checkpoint()
            session.report({}, baton.State() if saves else None)
        assert not session.should_checkpoint()

    result = fit(train, datasets={"train": baton.Dataset.range(100)})
    assert kept(result) == ([100, 190] if steps == 190 else [30])


@pytest.mark.parametrize(("settings", "seconds"), [({}, 1800), ({"interval": None}, 0)])
def test_the_interval_is_half_an_hour_unless_it_is_none(fit, settings, seconds):
    result = fit(saving("x", [1]), checkpoints=baton.CheckpointConfig(**settings))
    assert read_run(result.trial_dir)["settings"]["checkpoints/interval"] == seconds


@pytest.mark.parametrize("move", [False, True])
def test_a_reported_folder_is_left_as_it_is_unless_it_is_to_move(fit, tmp_path, move):
    out = tmp_path / "out"
    out.mkdir()
    (out / "tokenizer").write_text("words")

    def train():
        for step in range(4):
            (out / "model").write_text(str(step))
            session.report({}, baton.Checkpoint.from_directory(out, move=move))

    result = fit(train, checkpoints=baton.CheckpointConfig(keep=2))
    assert sorted(path.name for path in out.iterdir()) == ([] if move else ["model", "tokenizer"])
    assert [(one.as_directory() / "model").read_text() for one in result.best_checkpoints] == [
        "3",
        "2",
    ]


def test_export_replaces_only_its_own_files_and_takes_rank_0s_entries(fit, tmp_path):
    state = baton.State().per_rank("model/w", np.ones(2, "f4"))
    trial_dir = fit(lambda: session.report({}, state)).trial_dir
    file = tmp_path / "model.safetensors"
    theirs = b"\x08" + bytes(7) + b"{}      "
    file.write_bytes(theirs)
    assert "--force" in command("export", trial_dir, "-o", file).stderr
    assert file.read_bytes() == theirs
    assert command("export", trial_dir, "-o", file, "--force").code == 0
    assert command("export", trial_dir, "-o", file).code == 0
    assert file.read_bytes().endswith(np.ones(2, "f4").tobytes())
