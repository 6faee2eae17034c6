"""The oldest MLflow server and SDKs that the manual names."""

import json

import pytest

from support.comet_server import comet_server
from support.mlflow import mlflow_server
from support.python import python_environment
from support.sdk_trackers import CometRun, WandbRun
from support.tracked import Tracked
from support.trial import read_run

LOSSES = [(n, 1 / n) for n in range(1, 21)]


@pytest.fixture(scope="module")
def oldest():
    return python_environment("oldest-trackers") / "bin"


@pytest.fixture(scope="module")
def software(oldest, request):
    """It is installed first, since `tracker_software` cuts the network off."""
    request.getfixturevalue("tracker_software")
    return oldest


def finished(storage, software, **env):
    trial = Tracked(storage, "none", {"BATON_PYTHON": software / "python", **env})
    assert trial.run(steps=20, odd=1, images=10).code == 0
    return trial


def test_mlflow_gets_shorter_values_and_plainer_keys_and_each_only_once(software, tmp_path):
    trial = finished(tmp_path, software)
    record = read_run(trial.trial_dir)
    record["params"]["prompt"] = "p" * 600
    (trial.trial_dir / "run.json").write_text(json.dumps(record))
    journal = trial.trial_dir / "metrics.jsonl"
    added = f'"metrics": {{"map@:50": 1, "iou:50": 2, "note": "{"n" * 6000}", '
    journal.write_text(journal.read_text().replace('"metrics": {', added, 2))

    with mlflow_server(software, tmp_path, f"sqlite:///{tmp_path}/mlflow.db") as server:
        trial.score(10, 1)
        trial.score(20, 2)
        for _ in range(2):
            outcome = trial.sync("mlflow", "--uri", server.uri)
            assert outcome.stderr == ""
            assert outcome.code == 0
        run = server.run_of(trial.trial_dir)
        assert run.history("train/loss") == LOSSES
        assert run.history("val") == [(10, 1), (20, 2)]
        (renamed,) = (key for key in run.latest if key.startswith("iou_50--"))
        assert run.history(renamed) == [(1, 2), (2, 2)]
        assert run.artifacts("images")
    assert run.info["status"] == "FINISHED"
    assert set(run.params) == {"lr", "model/layers", "optimizer", "prompt"}
    assert run.params["prompt"] == "p" * 497 + "..."
    assert run.tags["note"] == "n" * 4997 + "..."


def test_wandb_offline(software, tmp_path):
    trial = finished(tmp_path, software)
    trial.score(10, 1)
    assert trial.sync("wandb").code == 0
    run = WandbRun(trial.trial_dir)
    assert run.series("train/loss") == LOSSES
    assert (run.rows[-1]["baton_step"], run.rows[-1]["val"]) == (10, 1)


def test_comet_offline(software, tmp_path):
    trial = finished(tmp_path, software)
    assert trial.sync("comet").code == 0
    assert CometRun(trial.trial_dir / "comet").series("train/loss") == LOSSES


def test_comet_online_after_a_loss(software, tmp_path):
    with comet_server() as server:
        online = {"COMET_START_ONLINE": "true", "COMET_URL_OVERRIDE": server.url}
        trial = finished(tmp_path, software, COMET_API_KEY="NotARealKey", **online)
        server.refused_path = "experiment/metric"
        assert "could not send all reports" in trial.sync("comet").stderr
        server.refused_path = None
        assert trial.sync("comet").code == 0
    assert server.steps("train/loss") == list(range(1, 21))
