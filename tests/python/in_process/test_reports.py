"""Settings, metrics, directory checkpoints, images, trackers and results."""

import math
import tempfile
import types
from datetime import timedelta
from pathlib import Path

import numpy as np
import pytest

import baton
from baton import session
from support.job import run
from support.paths import program
from support.png import read_png
from support.trial import read_journal, read_run

GIVEN = {
    "plain": {"whole": 3, "real": 0.25, "flag": True, "text": "é", "huge": 2**70},
    "numpy": [np.float32(0.5), np.int64(4), np.False_, np.array(2.0), np.array([7])],
    "path": Path("a/b"),
    "mapping": types.MappingProxyType({1: (5, 6)}),
    "left out": None,
}
FLAT = {
    "plain/whole": 3,
    "plain/real": 0.25,
    "plain/flag": True,
    "plain/text": "é",
    "plain/huge": 2.0**70,
    "numpy/0": 0.5,
    "numpy/1": 4,
    "numpy/2": False,
    "numpy/3": 2.0,
    "numpy/4": 7,
    "path": "a/b",
    "mapping/1/0": 5,
    "mapping/1/1": 6,
}


def test_metrics_and_params_of_each_kind_flatten_and_keep_their_types(fit):
    returned = []
    result = fit(lambda: returned.append(session.report(GIVEN)), params=GIVEN)
    assert repr(returned[0]) == repr(result.metrics) == repr(dict(sorted(FLAT.items())))
    assert read_journal(result.trial_dir)[0]["metrics"] == FLAT
    assert read_run(result.trial_dir)["params"] == FLAT


def test_a_metric_that_is_no_number_is_named_and_reports_nothing(fit):
    def train():
        for bad in (np.zeros(2), 1j, object(), b"bytes", np.complex64(1)):
            with pytest.raises(baton.Refusal, match='"eval/x" is a'):
                session.report({"eval": {"x": bad}})
        with pytest.raises(baton.Refusal, match="are a dict, not a float"):
            session.report(0.5)
        with pytest.raises(baton.Refusal, match="not a dict"):
            session.report({}, {"weights": 1})
        assert math.isnan(session.report({"x": math.nan})["x"])

    assert [line["metrics"] for line in read_journal(fit(train).trial_dir)] == [{"x": "NaN"}]


@pytest.mark.parametrize(
    ("name", "value"),
    [
        *[("storage", 3), ("trial", 3), ("seed", -1), ("time_limit", "4h"), ("resume_from", 1)],
        *[("checkpoints", {"keep": 1}), ("datasets", None), ("may_change", None)],
        *[("trackers", None), ("trackers", ["mlflow"]), ("params", 3)],
        *[("keep", 1.5), ("order", "best"), ("interval", "1m")],
    ],
)
def test_a_setting_of_the_wrong_type_is_named(fit, tmp_path, name, value):
    settings = {name: value}
    if name in ("keep", "order", "interval"):
        settings = {"checkpoints": baton.CheckpointConfig(**settings)}
    with pytest.raises(baton.Refusal, match=name):
        fit(print, **settings)
    assert not list(tmp_path.iterdir())


def test_a_setting_with_a_wrong_value_refuses_the_run(tmp_path):
    config = baton.RunConfig(storage=tmp_path, checkpoints=baton.CheckpointConfig(keep=-1))
    result = baton.fit(config, print)
    assert (result.status, result.exit_code()) == (baton.Status.refused, 2)
    assert "keep" in result.error
    with pytest.raises(AttributeError, match="storag"):
        config.storag = "a typo"


def test_the_result_ranks_checkpoints_and_can_be_read_later(fit):
    def train():
        for loss in (3, 1, 2, 4):
            session.report({"loss": loss}, baton.State().replicated("x", [loss]))

    rules = baton.CheckpointConfig(keep=2, metric="loss", order="min", interval=timedelta(hours=1))
    result = fit(train, checkpoints=rules)
    for one in (result, baton.Result.open(result.trial_dir)):
        assert (one.status, one.error, one.metrics) == ("finished", "", {"loss": 4})
        assert [c.metrics()["loss"] for c in one.best_checkpoints][:2] == [1, 2]
        assert one.best_checkpoint == one.best_checkpoints[0] != one.latest_checkpoint

    def go_on():
        session.report({"from": session.get_checkpoint().iteration()})

    assert fit(go_on, trial="next", resume_from=result.best_checkpoint).metrics == {"from": 2}


def test_rays_way_with_directories_saves_and_resumes(fit):
    def train():
        text = ""
        if checkpoint := session.get_checkpoint():
            with checkpoint.as_directory() as folder:
                text = Path(folder, "model.txt").read_text()
        for _ in range(2):
            text += str(session.get_context().get_world_size())
            with tempfile.TemporaryDirectory() as folder:
                Path(folder, "model.txt").write_text(text)
                session.report({"n": len(text)}, checkpoint=baton.Checkpoint.from_directory(folder))

    fit(train)
    assert (fit(train).latest_checkpoint.as_directory() / "model.txt").read_text() == "1111"


class Recorder(baton.trackers.Tracker):
    def __init__(self):
        self.reports = []

    def name(self):
        return "recorder"

    def open(self, run, cursor):
        self.run = run

    def log(self, reports):
        self.reports += reports

    def close(self, result):
        self.status = result.status


def test_a_tracker_gets_each_score_once_and_never_among_its_reports(fit, tmp_path):
    class Scored(Recorder):
        def log_scores(self, scores):
            taken.extend((score.step, score.metrics) for score in scores)

    def train():
        state = baton.State().replicated("x", [1])
        if checkpoint := session.get_checkpoint():
            checkpoint.restore(state)
        session.report({"loss": 0.5}, state)

    taken = []
    scored, plain = Scored(), Recorder()
    plain.name = lambda: "plain"
    fit(train, trial="main", trackers=[scored, plain])
    scorer = [program("scorer"), f"trial={tmp_path}/test/main", "key=eval_x"]
    for iteration, attempt in [(1, 1), (1, 7)]:  # No attempt 7 saved that checkpoint.
        assert run([*scorer, f"iteration={iteration}", f"attempt={attempt}", "value=2"]).code == 0
    for _ in range(2):
        fit(train, trial="main", trackers=[scored, plain])
    assert taken == [(1, {"eval/x": 2})]
    for tracker in (scored, plain):
        assert [(one.iteration, one.step) for one in tracker.reports] == [(1, 1), (2, 2), (3, 3)]


def test_a_trackers_pace_may_be_text_and_an_unknown_one_is_refused(fit):
    tracker = Recorder()
    tracker.pace = lambda: "live"
    fit(lambda: session.report({"loss": 0.5}), trackers=[tracker])
    assert len(tracker.reports) == 1
    tracker.pace = lambda: "slow"
    with pytest.raises(baton.Refusal, match="\"recorder\" has the pace 'slow'"):
        fit(lambda: None, trackers=[tracker])


def test_a_tracker_in_python_gets_the_run_its_reports_and_its_images(fit):
    pixels = np.arange(30, dtype=np.uint8).reshape(2, 5, 3)

    def train():
        session.log_image("bytes", pixels[::-1])
        planes = pixels.transpose(2, 0, 1) / 255
        session.log_image("floats", baton.Image(planes, channels="first"))
        session.log_table("table", ["a", "b"], [[pixels, pixels[:, :, 0]]])
        with pytest.raises(baton.Refusal, match="not of int64"):
            session.log_image("wrong", pixels.astype(int))
        session.report({"loss": 0.5})

    tracker = Recorder()
    fit(train, trackers=[tracker], params={"lr": 0.1})
    (report,) = tracker.reports
    assert (tracker.run.params, tracker.status) == ({"lr": 0.1}, "finished")
    assert (report.iteration, report.metrics) == (1, {"loss": 0.5})
    images = {image.key: image for image in report.images}
    np.testing.assert_equal(read_png(images["bytes"].file), pixels[::-1])
    np.testing.assert_equal(read_png(images["floats"].file), pixels)
    np.testing.assert_equal(read_png(images["table"].rows[0][1]), pixels[:, :, :1])


def test_a_tracker_that_raises_is_named_and_the_run_finishes(fit, capfd):
    class Broken(Recorder):
        def log(self, reports):
            raise OSError("no route")

    fit(lambda: session.report({"x": 1}), trackers=[Broken()], tracker_timeout=0.5)
    assert "OSError: no route" in capfd.readouterr().err
