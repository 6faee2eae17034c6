"""The step that the journal gives each report, and the parent that a branch keeps."""

import json
import shutil

import pytest

from support.job import run
from support.python import Python
from support.trainee import Trainee
from support.trial import checkpoints, read_journal, read_run

PROGRAM = """
import sys
import baton
from baton import session

names, steps = sys.argv[1].split(), int(sys.argv[2])
state = baton.State().replicated("model", [0])

def train():
    if checkpoint := session.get_checkpoint():
        checkpoint.restore(state)
    else:
        session.report({"before": 1})
    streams = [session.get_dataset_shard(one).batches(global_size=2, steps=steps) for one in names]
    for batches in zip(*streams):
        if batches[0].step() % 5 == 4:
            session.report({"loss": 1})
            session.report({"score": 1}, state)
    if not names:
        session.report({"loss": 1}, state)

datasets = {one: baton.Dataset.range(50) for one in names}
sys.exit(baton.fit(baton.RunConfig(trackers=[], datasets=datasets), train).exit_code())
"""


def steps_of(trial):
    return [line.get("step") for line in read_journal(trial)]


def spans_of(trial):
    return [(one.get("start_step"), one.get("end_step")) for one in read_run(trial)["attempts"]]


@pytest.mark.parametrize(
    ("attempts", "expected"),
    [
        ([("", 0)], [None, None]),
        ([("a", 10)], [0, 5, 5, 10, 10]),
        ([("a b", 10)], [0, 10, 10, 20, 20]),
        ([("a", 5), ("a", 10)], [0, 5, 5, 10, 10]),
        ([("a", 5), ("b", 5), ("", 0)], [0, 5, 5, 10, 10, 10]),
        ([("", 0), ("a", 5)], [None] * 4),
    ],
    ids=["none", "one", "two", "resumed", "replaced", "begun-without"],
)
def test_a_report_has_the_steps_of_all_streams(tmp_path, attempts, expected):
    python = Python(tmp_path)
    for names, steps in attempts:
        assert python.run(PROGRAM, names, steps).code == 0
    assert steps_of(python.trial_dir) == expected


@pytest.mark.parametrize("options", [{}, {"protect": "fence"}], ids=["checkpoint", "point"])
def test_a_broken_run_has_the_steps_of_an_unbroken_one(tmp_path, options):
    trainee = Trainee(tmp_path)
    action = "throw" if options else "durable_then_SIGKILL"
    assert run(trainee.command(at=9, do=action, early=1, **options)).code != 0
    assert run(trainee.command(**options)).code == 0
    assert steps_of(trainee.trial_dir) == [*range(1, 21)]
    assert spans_of(trainee.trial_dir) == [(0, 8), (8 if options else 5, 20)]


def test_a_journal_without_steps_goes_on_without(tmp_path):
    trainee = Trainee(tmp_path)
    assert run(trainee.command(steps=5)).code == 0
    lines = read_journal(trainee.trial_dir)
    for line in lines:
        del line["step"]
    text = "".join(json.dumps(line) + "\n" for line in lines)
    (trainee.trial_dir / "metrics.jsonl").write_text(text)
    assert run(trainee.command(steps=10)).code == 0
    assert steps_of(trainee.trial_dir) == [None] * 10
    assert spans_of(trainee.trial_dir)[1] == (None, None)


def test_a_branch_keeps_its_parent_when_that_is_gone(tmp_path):
    parent, branch = Trainee(tmp_path), Trainee(tmp_path, "branch")
    assert run(parent.command()).code == 0
    source = checkpoints(parent.trial_dir)[10]
    expected = {
        "id": read_run(parent.trial_dir)["id"],
        "folder": str(parent.trial_dir),
        "checkpoint": str(source),
        "iteration": 10,
        "attempt": 1,
        "step": 10,
    }
    assert "parent" not in read_run(parent.trial_dir)
    assert run(branch.command(resume_from=source, steps=15)).code == 0
    shutil.rmtree(parent.trial_dir)
    assert run(branch.command()).code == 0
    assert read_run(branch.trial_dir)["parent"] == expected
    assert steps_of(branch.trial_dir) == [*range(11, 21)]


@pytest.mark.parametrize("limit", [5, 10])
def test_a_branch_with_no_batch_left_is_refused_until_its_limit_is_raised(tmp_path, limit):
    parent, branch = Trainee(tmp_path), Trainee(tmp_path, "branch")
    assert run(parent.command()).code == 0
    source = checkpoints(parent.trial_dir)[10]
    for _ in range(2):
        outcome = run(branch.command(resume_from=source, steps=limit))
        assert outcome.code == 2
        assert "would be its parent's. It goes on from step 10" in outcome.stderr
    for _ in range(2):
        assert run(branch.command(resume_from=source, steps=15)).code == 0
    assert steps_of(branch.trial_dir) == [*range(11, 16)]


def test_a_branch_may_only_evaluate_or_pass_a_loop_that_its_parent_has_ended(tmp_path):
    script = """
        import baton
        from baton import session

        def run(trial, limits, parent=None, reports=2, rate=2):
            def train():
                if checkpoint := session.get_checkpoint():
                    checkpoint.discard("model")
                for name, steps in limits.items():
                    for _ in session.get_dataset_shard(name).batches(global_size=1, steps=steps):
                        pass
                for _ in range(reports):
                    session.report({}, baton.State().replicated("model", [0]))

            datasets = dict.fromkeys("ab", baton.Dataset.range(9))
            config = baton.RunConfig(
                trial=trial, datasets=datasets, resume_from=parent, params={"rate": rate}
            )
            result = baton.fit(config, train)
            print(result.exit_code())
            return result.latest_checkpoint

        parent = run("parent", {"a": 2, "b": 2}, rate=1)
        run("replays", {"a": 2, "b": 2}, parent, rate=1)
        run("evaluates", {}, parent)
        run("goes-on", {"a": 2, "b": 3}, parent)
        run("trains-with-no-stream", {"a": 2, "b": 2}, parent, reports=3)
        run("idles", {"a": 2, "b": 2}, parent)
    """
    assert Python(tmp_path).run(script).stdout.split() == [*"00000", "2"]


def test_a_run_that_only_scans_goes_by_iteration(tmp_path):
    script = """
        import baton

        def train():
            for batch in baton.session.get_dataset_shard().scan(10):
                baton.session.report({"loss": 1})

        baton.fit(baton.RunConfig(datasets={"a": baton.Dataset.range(30)}), train)
    """
    python = Python(tmp_path)
    assert python.run(script).code == 0
    assert steps_of(python.trial_dir) == [0, None, None]


def test_reports_before_the_stream_do_not_cost_the_run_its_steps(tmp_path):
    script = """
        import baton

        def train():
            for split in ("val", "test"):
                baton.session.report({"split": split, "baseline": 1})
            stream = baton.session.get_dataset_shard().batches(global_size=10, steps=10)
            for step, _ in enumerate(stream, 1):
                if step % 5 == 0:
                    baton.session.report({"loss": 1})

        baton.fit(baton.RunConfig(datasets={"a": baton.Dataset.range(300)}), train)
    """
    python = Python(tmp_path)
    assert python.run(script).code == 0
    assert steps_of(python.trial_dir) == [0, None, 5, 10]
