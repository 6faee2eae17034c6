"""The keep rules, the export of the best model and the simulation, in whole jobs."""

import re
import shutil

import h5py
import numpy as np
import pytest

from support.command import baton, contents, rows
from support.job import run
from support.trainee import Trainee
from support.trial import checkpoints, flip, read_state, series, strict_json


def train(trainee, rules, ranks=1, log_level="info", **options):
    env = {f"BATON_CHECKPOINTS_{key.upper()}": value for key, value in rules.items()}
    return run(trainee.command(**options), ranks=ranks, env=env | {"BATON_LOG_LEVEL": log_level})


def actions(outcome):
    return re.findall(r"\[rank 0\] ((?:saved|pruned|exported) checkpoint_.*)", outcome.stderr)


def reasons(trainee):
    return {row[0]: row[-1] for row in rows(baton("checkpoints", trainee.trial_dir))[1:]}


def exported_iteration(trainee):
    with h5py.File(trainee.trial_dir / "best_model/state.h5", "r") as file:
        return file["iteration"][()]


def test_the_last_and_the_archive_are_kept_across_a_restart(tmp_path):
    trainee = Trainee(tmp_path)
    for steps in (13, 33):
        rules = {"keep_last": 2, "archive_every": 10}
        assert train(trainee, rules, steps=steps, save_every=3).code == 0
    assert reasons(trainee) == {
        "checkpoint_000009": "archive",
        "checkpoint_000018": "archive",
        "checkpoint_000030": "one of the last 2, archive",
        "checkpoint_000033": "latest",
    }


def test_keep_all_outweighs_the_other_rules(tmp_path):
    trainee = Trainee(tmp_path)
    assert train(trainee, {"keep": "all", "keep_last": 1}).code == 0
    assert list(reasons(trainee).values()) == [*["all are kept"] * 3, "latest"]


def test_every_rank_gets_the_earliest_good_checkpoint_and_the_best_model(tmp_path):
    trainee = Trainee(tmp_path)
    rules = {"earliest_good_tolerance": "40%", "export_best": "true"}
    outcome = train(trainee, rules, ranks=2, metric="score", save_every=1)
    scores = dict(enumerate(series(trainee.trial_dir, "score"), start=1))
    best = max(scores, key=lambda at: (scores[at], at))
    good = min(at for at in scores if scores[at] >= 0.6 * scores[best])
    assert good < best
    assert outcome.stdout.count(f"earliest good {good}\n") == 2
    assert outcome.stdout.count(f"best model {best}\n") == 2
    why = reasons(trainee)
    assert why[f"checkpoint_{good:06}"] == "earliest good"
    assert why["best_model"] == f"the model of checkpoint_{best:06}"


def test_h5py_reads_an_export_of_split_arrays_from_its_one_file(tmp_path):
    trainee = Trainee(tmp_path)
    assert train(trainee, {"export_best": 1}, ranks=2, elements=4_300_000, steps=5).code == 0
    source = checkpoints(trainee.trial_dir)[5]
    with h5py.File(source / "state.h5", "r") as file:
        assert file["state/model/weights"].is_virtual

    folder = trainee.trial_dir / "best_model"
    assert [path.name for path in folder.iterdir()] == ["state.h5"]
    np.testing.assert_equal(
        read_state(folder), {"model/weights": read_state(source)["model/weights"]}
    )
    with h5py.File(folder / "state.h5", "r") as file:
        assert strict_json(file["params"][()]) == {"lr": 0.1}
        assert strict_json(file["positions"][()])["train"]["step"] == 5


def test_no_trial_resumes_from_an_export(tmp_path):
    trainee = Trainee(tmp_path)
    assert train(trainee, {"export_best": 1}).code == 0
    outcome = train(Trainee(tmp_path, "other"), {}, resume_from=trainee.trial_dir / "best_model")
    assert outcome.code == 2
    assert "best_model: it is an export of the model alone" in outcome.stderr


def test_a_damaged_export_is_found_and_the_next_start_replaces_it(tmp_path):
    trainee = Trainee(tmp_path)
    assert train(trainee, {"export_best": 1}).code == 0
    flip(trainee.trial_dir / "best_model/state.h5")
    outcome = baton("verify", trainee.trial_dir)
    assert outcome.code == 1
    assert "best_model/state.h5 is damaged" in outcome.stdout
    assert train(trainee, {"export_best": 1}).code == 0
    assert baton("verify", trainee.trial_dir).code == 0


def test_a_damaged_checkpoint_is_not_exported_and_a_lost_one_keeps_its_export(tmp_path):
    trainee = Trainee(tmp_path)
    options = {"metric": "score", "save_every": 1}
    assert train(trainee, {"export_best": 1}, **options).code == 0
    best = exported_iteration(trainee)
    assert best < 20
    source = checkpoints(trainee.trial_dir)[best]

    aside = source.rename(tmp_path / "aside")
    assert train(trainee, {"export_best": 1}, **options).code == 0
    assert exported_iteration(trainee) == best

    aside.rename(source)
    shutil.rmtree(trainee.trial_dir / "best_model")
    flip(source / "state.h5")
    outcome = train(trainee, {"export_best": 1}, **options)
    assert (outcome.code, outcome.stderr.count("so it is not exported")) == (0, 1)
    assert not list(trainee.trial_dir.glob("best_model/*"))


def test_the_export_outlasts_the_loss_of_the_latest_checkpoint(tmp_path):
    trainee = Trainee(tmp_path)
    assert train(trainee, {"export_best": 1}, steps=21, at=21, do="throw").code == 1
    shutil.rmtree(checkpoints(trainee.trial_dir)[20])
    assert train(trainee, {"export_best": 1}, steps=15).code == 0
    assert exported_iteration(trainee) == 20


def test_the_export_follows_a_rewind(tmp_path):
    trainee = Trainee(tmp_path)
    assert train(trainee, {"export_best": 1}).code == 0
    assert "holds the model of checkpoint_000020" in baton("rewind", trainee.trial_dir, 10).stdout
    assert train(trainee, {"export_best": 1}, steps=10).code == 0
    assert exported_iteration(trainee) == 10


def test_checkpoints_with_no_model_warn_once(tmp_path):
    outcome = train(Trainee(tmp_path), {"export_best": 1}, files=tmp_path / "files", steps=3)
    assert (outcome.code, outcome.stderr.count('no State entry under "model/"')) == (0, 1)


def test_a_simulation_changes_nothing_and_logs_what_the_real_run_then_does(tmp_path):
    trainee = Trainee(tmp_path)
    rules = {"keep": 2, "archive_every": 8, "export_best": 1}
    options = {"ranks": 2, "metric": "score", "save_every": 1, "elements": 140_000}
    assert train(trainee, rules, steps=3, **options).code == 0
    flip(checkpoints(trainee.trial_dir)[3] / "rank-00001.h5")

    def picture():
        return contents(tmp_path), {path: path.stat().st_mtime_ns for path in tmp_path.rglob("*")}

    before = picture()
    simulated = train(trainee, rules | {"simulate": 1}, **options)
    assert simulated.code == 0
    assert picture() == before

    real = train(trainee, rules, log_level="debug", **options)
    assert actions(simulated) == actions(real)
    assert {line.split()[0] for line in actions(real)} == {"saved", "pruned", "exported"}


@pytest.mark.parametrize(
    ("options", "code"), [({}, 0), ({"at": 7, "do": "throw"}, 1), ({"at": 7, "do": "SIGUSR1"}, 75)]
)
def test_a_simulation_creates_no_folder_however_it_ends(tmp_path, options, code):
    outcome = train(Trainee(tmp_path / "runs"), {"simulate": 1}, ranks=2, **options)
    assert (outcome.code, actions(outcome)[0]) == (code, "saved checkpoint_000005")
    assert not list(tmp_path.iterdir())


def test_a_simulation_leaves_the_programs_own_files_in_place(tmp_path):
    outcome = train(Trainee(tmp_path / "runs"), {"simulate": 1}, files=tmp_path / "own", steps=1)
    assert actions(outcome) == ["saved checkpoint_000001"]
    assert (tmp_path / "own/0/common").exists()
    assert not (tmp_path / "runs").exists()


@pytest.mark.parametrize(
    ("rules", "cause"),
    [
        ({"keep_last": 0}, '0 is not "none" or a whole number of at least 1'),
        ({"archive_every": "1h"}, '"1h" is not "none" or a whole number'),
        ({"earliest_good_tolerance": 5}, "is 5, but must be at least 0 and below 1"),
        ({"earliest_good_tolerance": "nan"}, "is nan, but must be at least 0 and below 1"),
        ({"earliest_good_tolerance": "0,5%"}, "a percentage such as 0.5%"),
        ({"earliest_good_tolerance": 0.01}, "checkpoints.metric is empty"),
        ({"simulate": "maybe"}, '"maybe" is not one of "false", "true"'),
        ({"file_per_node": "maybe"}, '"maybe" is not one of "auto", "true", "false"'),
    ],
)
def test_a_bad_rule_is_refused(tmp_path, rules, cause):
    outcome = train(Trainee(tmp_path), rules)
    assert outcome.code == 2
    assert cause in outcome.stderr
    assert not list(tmp_path.iterdir())
