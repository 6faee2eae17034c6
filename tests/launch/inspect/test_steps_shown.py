"""Steps, branches and added scores, as the commands, the page and baton.history show them."""

import json
import shutil

import pytest

from support.command import baton, contents, error_line, rows, status
from support.made_up import write_trial
from support.page import Browser, parse_page
from support.python import Python
from support.trial import checkpoints, journal_length, read_run

PROGRAM = """
import os
import sys
import baton
from baton import session

trial, steps, every, source, dies_at = sys.argv[1:]
state = baton.State().replicated("model", [0])

def train():
    if checkpoint := session.get_checkpoint():
        checkpoint.restore(state)
    for batch in session.get_dataset_shard().batches(global_size=2, steps=int(steps)):
        step = batch.step() + 1
        if step == int(dies_at):
            session.wait_for_checkpoint()
            os._exit(1)
        if step % int(every) == 0:
            metrics = {"loss": (2 if source else 1) * 600 / step, "step": -step}
            session.report(metrics, state if step % (2 * int(every)) == 0 else None)

config = baton.RunConfig(
    trial=trial,
    trackers=[],
    datasets={"train": baton.Dataset.range(50)},
    params={"loss": trial},
    resume_from=source or None,
    checkpoints=baton.CheckpointConfig(keep=100, metric="loss"),
)
sys.exit(baton.fit(config, train).exit_code())
"""

HISTORY = """
import json, sys, warnings
import baton
with warnings.catch_warnings(record=True) as caught:
    table = baton.history(sys.argv[1])
print(json.dumps([table, [str(one.message) for one in caught]]).replace("NaN", '"NaN"'))
"""


def train(folder, trial, steps, every=50, source="", dies_at=0):
    python = Python(folder)
    outcome = python.run(PROGRAM, trial, steps, every, source, dies_at)
    assert outcome.code == (1 if dies_at else 0), outcome.output
    return python.trial_dir.with_name(trial)


def history(tmp_path, path):
    outcome = Python(tmp_path).run(HISTORY, path)
    assert outcome.code == 0, outcome.output
    return json.loads(outcome.stdout)


def add_score(trial, iteration, attempt, metrics):
    (trial / "scores").mkdir(exist_ok=True)
    (trial / f"scores/{iteration:06}-{attempt}-1-a.json").write_text(json.dumps(metrics))


def page_of(path):
    return parse_page(baton("report", path, "-o", "-").stdout)


def curves(page, key):
    """By the trial's name in the legend."""
    chart = next(one for one in page.all(".chart") if one.texts("figcaption") == [key])
    names = page.texts("button")
    return {names[at]: found for at, _, found in json.loads(chart.attributes["data-curves"])}


def forks(page):
    return [json.loads(one.attributes["data-fork"]) for one in page.all("button")]


@pytest.fixture(scope="module")
def original(tmp_path_factory):
    """A report every 50 steps. "main" dies after 350 and ends at 600; "branch" leaves it at 200."""
    folder = tmp_path_factory.mktemp("original")
    train(folder, "main", 600, dies_at=360)
    main = train(folder, "main", 600)
    train(folder, "branch", 400, source=checkpoints(main)[4])
    return main.parent


@pytest.fixture
def main(original, tmp_path):
    """In a storage that has been moved."""
    moved = shutil.copytree(original, tmp_path / "moved/script")
    record = moved / "branch/run.json"
    record.write_text(record.read_text().replace(str(original), "/gone/script"))
    return moved / "main"


def test_status_counts_in_steps_and_its_json_in_both(main):
    told = status(main)
    assert (told["step"], told["iteration"], told["parent"]) == (600, 12, None)
    assert told["metric_steps"] == {"loss": 600, "step": 600}
    assert told["metric_iterations"] == {"loss": 12, "step": 12}
    died, finished = told["attempts"]
    assert (died["end_step"], died["lost_steps"], died["lost_iterations"]) == (350, 50, 1)
    assert (finished["start_step"], finished["start_iteration"]) == (300, 6)

    shown = rows(baton("status", main))
    assert next(row for row in shown if row[:1] == ["progress"])[1].startswith("step 600, ")
    assert ["loss", "600", "1"] in shown
    assert [row[4:6] for row in shown[-2:]] == [["0", "350"], ["300", "600"]]
    assert shown[-2][7].endswith(", 50 steps")


def test_an_experiment_shows_steps_and_parents(main):
    write_trial(main.with_name("old"), metrics=[{"loss": 9}])
    assert [row[:4] for row in rows(baton("status", main.parent))[:4]] == [
        ["trial", "status", "step", "parent"],
        ["main", "finished", "600", "-"],
        ["branch", "finished", "400", "main at step 200"],
        ["old", "finished", "iteration 1", "-"],
    ]
    assert rows(baton("status", main.parent))[0].count("step") == 1
    source = "/gone/script/main/checkpoints/checkpoint_000004"
    assert ["parent", f"main at step 200 ({source})"] in rows(
        baton("status", main.with_name("branch"))
    )


def test_a_record_without_a_parent_has_it_from_its_settings(main):
    branch = main.with_name("branch")
    record = read_run(branch)
    del record["parent"]
    (branch / "run.json").write_text(json.dumps(record))
    parent = status(branch)["parent"]
    assert (parent["folder"], parent["iteration"]) == ("/gone/script/main", 4)
    assert forks(page_of(branch)) == [[1, 200], None]


def test_checkpoints_and_inspect_give_the_step(main):
    assert [row[:2] for row in rows(baton("checkpoints", main))[:3]] == [
        ["checkpoint", "step"],
        ["checkpoint_000002", "100"],
        ["checkpoint_000004", "200"],
    ]
    assert ["step", "300"] in rows(baton("inspect", checkpoints(main)[6]))


@pytest.mark.parametrize("name", ["300", "6", "checkpoint_000006"])
def test_rewind_takes_a_step_an_iteration_or_a_name(main, name):
    assert "at step 250. The nearest is at 200 or 300." in error_line(baton("rewind", main, 250))
    assert baton("rewind", main, name).code == 0
    assert max(checkpoints(main)) == 6
    assert status(main)["step"] == 300


def test_a_number_that_fits_two_checkpoints_is_refused(tmp_path):
    trial = train(tmp_path, "main", 12, every=2)
    before = contents(trial)
    both = "checkpoint_000002 (at step 4) or checkpoint_000004 (at step 8)"
    assert both in error_line(baton("rewind", trial, 4))
    assert contents(trial) == before
    assert baton("rewind", trial, "000004").code == 0
    assert status(trial)["step"] == 8


def test_the_page_goes_by_step_and_draws_a_parent_up_to_the_fork(main):
    page = page_of(main.parent)
    assert [step for step, _ in curves(page, "loss")["main"]] == [*range(50, 601, 50)]
    assert page.all("button")[0].attributes["data-resumes"] == "[300]"
    assert forks(page) == [None, [0, 200]]
    assert curves(page_of(main.with_name("branch")), "step") == {
        "branch": [[step, -step] for step in (250, 300, 350, 400)],
        "script/main": [[step, -step] for step in (50, 100, 150, 200)],
    }


def test_chromium_joins_a_branch_to_its_parent(main, tmp_path):
    assert baton("report", main.parent, "--metric", "loss").code == 0
    with Browser(tmp_path / "profile") as browser:
        branch, parent = browser.open(main.parent / "report.html").all(".chart")[0].all("g")

    def points(path):
        return path.attributes["d"].removeprefix("M").split()

    own, fork = branch.all(".line")
    assert points(fork) == [points(parent.all(".line")[0])[3], points(own)[0]]


@pytest.mark.parametrize("change", ["rewound", "removed", "replaced"])
def test_a_parent_that_no_longer_has_the_fork_is_named_but_not_drawn(main, change):
    if change == "rewound":
        assert baton("rewind", main, 100).code == 0
    else:
        shutil.rmtree(main)
    if change == "replaced":
        write_trial(main, metrics=[{"loss": 1}] * 9)
    page = page_of(main.with_name("branch"))
    assert forks(page) == [None]
    assert "A branch of main at step 200." in page.text


def test_a_parents_name_stays_text(main):
    record = main.with_name("branch") / "run.json"
    record.write_text(record.read_text().replace("script/main", "script/<img src=x>"))
    for path in (record.parent, main.parent):
        assert page_of(path).all("img") == []
        assert "<img src=x> at step 200" in page_of(path).text


def test_a_page_with_a_trial_that_has_no_steps_goes_by_iteration(main):
    write_trial(main.with_name("old"), metrics=[{"loss": 9}])
    page = page_of(main.parent)
    assert "By iteration" in page.text
    assert [at for at, _ in curves(page, "loss")["branch"]] == [5, 6, 7, 8]


@pytest.mark.parametrize(
    ("steps", "expected"),
    [([0, 5, 5], [[0, 1], [5, 3]]), ([0, 0, 0], [[1, 1], [2, 2], [3, 3]])],
    ids=["the later wins", "no step was taken"],
)
def test_reports_at_one_step(tmp_path, steps, expected):
    trial = write_trial(tmp_path / "t")
    lines = (
        {"iteration": i, "step": step, "time": i, "attempt": 1, "metrics": {"x": i}}
        for i, step in enumerate(steps, 1)
    )
    (trial / "metrics.jsonl").write_text("".join(json.dumps(one) + "\n" for one in lines))
    assert curves(page_of(trial), "x") == {"t": expected}


def test_added_scores_are_shown_and_ranked_at_their_checkpoints_step(main, tmp_path):
    add_score(main, 2, 1, {"val/loss": 0.25})
    add_score(main, 6, 1, {"val/loss": 0.75, "loss": 7})
    add_score(main, 8, 1, {"val/loss": 0})  # Of a report that the resume has taken back.
    add_score(main.with_name("branch"), 6, 1, {"val/loss": 0.5})

    told = status(main)
    assert told["metrics"] == {"loss": 1, "step": -600, "val/loss": 0.75}
    assert told["metric_steps"]["val/loss"] == 300
    ranked = status(main.parent, "--sort", "val/loss")
    assert [trial["trial"] for trial in ranked["trials"]] == ["branch", "main"]
    assert ranked["best_checkpoint"] == str(checkpoints(main)[2])
    page = page_of(main)
    assert curves(page, "val/loss") == {"main": [[100, 0.25], [300, 0.75]]}
    assert [300, 7] in curves(page, "loss")["main"]
    table, _ = history(tmp_path, main)
    assert table["val/loss"] == ["NaN", 0.25, *["NaN"] * 3, 0.75, *["NaN"] * 6]


def test_history_has_a_row_for_each_report(main, tmp_path):
    table, warned = history(tmp_path, main.parent)
    steps = [*range(250, 401, 50), *range(50, 601, 50)]
    trials = ["branch"] * 4 + ["main"] * 12
    assert warned == []
    assert len(table.pop("time")) == 16
    assert table == {
        "trial": trials,
        "step": steps,
        "iteration": [step // 50 for step in steps],
        "attempt": [1] * 10 + [2] * 6,
        "params/loss": trials,
        "loss": [(1200 if at < 4 else 600) / step for at, step in enumerate(steps)],
        "metrics/step": [-step for step in steps],
    }
    assert "params/loss" not in history(tmp_path, main)[0]


def test_history_keeps_every_key_and_names_damage(tmp_path):
    metrics = [{"time": 7, "metrics/time": 8, "said": "a"}, {}, {"x": "NaN", "time": 9}]
    trial = write_trial(tmp_path / "t", metrics=metrics)
    with (trial / "metrics.jsonl").open("a") as journal:
        journal.write('damaged\n{"iteration": 4, "ti')
    table, warned = history(tmp_path, trial)
    assert table["step"] == table["time"] == [1, 2, 3]
    assert table["metrics/time"] == [8, "NaN", "NaN"]
    assert table["metrics/metrics/time"] == [7, "NaN", 9]
    assert table["said"] == ["a", None, None]
    assert warned == [f"left out a damaged line of {trial}/metrics.jsonl"]
    (trial / "empty").mkdir()
    for path, why in {"missing": "no such folder", "t/empty": "has a run.json"}.items():
        assert why in Python(tmp_path).run(HISTORY, path).stderr


def test_history_reads_a_live_trial(tmp_path):
    (tmp_path / "job").mkdir()
    python = Python(tmp_path / "job")
    with python.start(PROGRAM, "main", 10**12, 1000, "", 0) as job:
        job.wait_until(lambda: journal_length(python.trial_dir) > 2)
        table, warned = history(tmp_path, python.trial_dir)
    assert len(table["step"]) > 2
    assert table["step"] == [1000 * (at + 1) for at in range(len(table["step"]))]
    assert warned == []
