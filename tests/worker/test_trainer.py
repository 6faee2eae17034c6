"""The Trainer's triggers, hooks and reducers, through tests/programs/trainer_cases.cpp."""

import numpy as np
import pytest
from sklearn.metrics import accuracy_score, f1_score, matthews_corrcoef

from support.job import run
from support.paths import program
from support.trial import checkpoints, read_journal, read_run, read_state, series, strict_json

STAGES = ["epoch", "train_batch", "test_batch", "predict_batch", "train", "test", "predict"]
TRIGGERS = [f"{stage}_{end}" for stage in STAGES for end in ("begin", "end")]
TO_THE_END = 100


def launch(storage, ranks, stops, triggers=TRIGGERS):
    command = [program("trainer_cases"), "triggers", storage, stops, *triggers]
    assert run(command, ranks=ranks, timeout=300).code == 0


def trace(storage, trigger):
    return [strict_json(line) for line in (storage / f"{trigger}.jsonl").read_bytes().splitlines()]


def events(storage, trigger):
    return [line for line in trace(storage, trigger) if line["hook"] != "setup_end"]


def reports(storage, trigger):
    return [line["metrics"] for line in read_journal(storage / "test" / trigger)]


def logs_of(line):
    return {key.removeprefix("logs/"): line[key] for key in line if key.startswith("logs/")}


@pytest.fixture(scope="module")
def unbroken(tmp_path_factory):
    storage = tmp_path_factory.mktemp("unbroken")
    launch(storage, ranks=1, stops=0)
    return storage


@pytest.fixture(scope="module")
def broken(tmp_path_factory):
    """Stopped at every checkpoint: first on 3 ranks, and then on 2."""
    storage = tmp_path_factory.mktemp("broken")
    launch(storage, ranks=3, stops=1)
    launch(storage, ranks=2, stops=TO_THE_END)
    return storage


def around(stage, *inside):
    return [f"{stage}_begin", *inside, f"{stage}_end"]


def test_hooks_run_in_this_order(unbroken):
    step = around("train_batch")
    prediction = around("predict", *around("predict_batch") * 2)

    def evaluation(batches):
        return around("test", *around("test_batch") * batches)

    # "probe" has 1 batch, after every second step. "valid" has 2, after every epoch of 3 steps.
    first = around("epoch", *step * 2, *evaluation(1), *step, *evaluation(2), *prediction)
    second = around("epoch", *step, *evaluation(1), *step * 2, *evaluation(3), *prediction)
    assert [line["hook"] for line in trace(unbroken, "epoch_end")] == [
        "setup_end",
        *around("train", *first, "log", "save", *second, "log", "save"),
    ]


def test_hooks_see_the_position(unbroken):
    def seen(hook, *keys):
        lines = trace(unbroken, "epoch_end")
        return [tuple(line[key] for key in keys) for line in lines if line["hook"] == hook]

    assert seen("epoch_begin", "epoch", "step", "step_in_epoch") == [(0, 0, 0), (1, 3, 0)]
    assert seen("epoch_end", "epoch", "step", "step_in_epoch") == [(0, 3, 3), (1, 6, 3)]
    assert seen("test_batch_end", "step", "dataset", "batch") == [
        *[(2, "probe", 1), (3, "valid", 1), (3, "valid", 2), (4, "probe", 1)],
        *[(6, "valid", 1), (6, "valid", 2), (6, "probe", 1)],
    ]


def test_the_history_has_each_step_that_ended_an_epoch_or_an_evaluation(unbroken):
    last = trace(unbroken, "epoch_end")[-1]
    assert [last.get(f"history/{i}/step") for i in range(5)] == [2, 3, 4, 6, None]
    assert last["history/1/train/indices/epoch"] == sum(range(10))
    assert last["history/1/valid/indices"] == sum(range(6))
    assert last["history/1/new/indices"] == sum(range(5))
    assert "history/1/probe/indices" not in last


@pytest.mark.parametrize("trigger", TRIGGERS)
def test_a_trigger_reports_its_logs_and_saves(unbroken, trigger):
    lines = events(unbroken, trigger)
    hooks = [line["hook"] for line in lines]
    fired = [i for i, hook in enumerate(hooks) if hook == trigger]
    assert fired
    assert all(hooks[i + 1 : i + 3] == ["log", "save"] for i in fired)

    # Only the run's end adds a checkpoint of its own, of work that none has yet.
    saved_after = [i - 2 for i, hook in enumerate(hooks) if hook == "save"]
    assert saved_after in (fired, [*fired, hooks.index("train_end")])
    assert reports(unbroken, trigger) == [logs_of(lines[i]) for i in saved_after]
    saved = checkpoints(unbroken / "test" / trigger)
    assert list(saved) == list(range(1, len(saved_after) + 1))
    assert read_state(saved[max(saved)])["model/line/weight"] == lines[-1]["logs/valid/loss"]


@pytest.mark.parametrize("trigger", TRIGGERS)
def test_a_stop_at_each_checkpoint_of_a_trigger_changes_nothing(unbroken, broken, trigger):
    stops = sum(line["hook"] == trigger for line in events(unbroken, trigger))
    attempts = read_run(broken / "test" / trigger)["attempts"]
    assert [attempt["status"] for attempt in attempts] == ["preempted"] * stops + ["finished"]
    assert [attempt["world_size"] for attempt in attempts] == [3] + [2] * stops
    assert sum(line["hook"] == "setup_end" for line in trace(broken, trigger)) == stops + 1

    # A line has the position, a callback's state, the logs with their windows, and the history.
    assert events(broken, trigger) == events(unbroken, trigger)
    assert reports(broken, trigger) == reports(unbroken, trigger)
    ours, theirs = (checkpoints(storage / "test" / trigger) for storage in (broken, unbroken))
    assert list(ours) == list(theirs)
    for iteration, path in ours.items():
        np.testing.assert_equal(read_state(path), read_state(theirs[iteration]))


@pytest.mark.parametrize("ranks", [1, 3])
def test_reducers_match_scikit_learn(tmp_path, ranks):
    random = np.random.default_rng(1)
    truth = random.integers(2, size=95)  # The last batches leave some of 3 ranks with nothing.
    guesses = np.where(random.random(truth.size) < 0.3, 1 - truth, truth)
    digits = ["".join(map(str, values)) for values in (truth, guesses)]
    assert run([program("trainer_cases"), "reducers", tmp_path, *digits], ranks=ranks).code == 0

    def check(key, score, spans):
        expected = [score(truth[begin:end], guesses[begin:end]) for begin, end in spans]
        found = series(tmp_path / "test/main", key)[: len(spans)]
        assert found == pytest.approx(expected, rel=1e-12), key

    scores = {"f1": f1_score, "scores/matthews": matthews_corrcoef, "accuracy": accuracy_score}
    ends = range(20, 101, 20)
    for name, score in scores.items():
        check(f"train/{name}", score, [(end - 20, end) for end in ends])
        check(f"train/{name}/window", score, [(max(end - 40, 0), end) for end in ends])
        check(f"train/{name}/epoch", score, [(0, 95)])
        check(f"valid/{name}", score, [(0, 95)])
