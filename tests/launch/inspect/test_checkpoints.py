"""baton checkpoints, inspect and verify."""

import shutil

import pytest

from support.command import baton, contents, error_line, rows
from support.job import Job, run
from support.trainee import ENDLESS, Trainee
from support.trial import checkpoints, flip, series


@pytest.fixture(scope="module")
def original(tmp_path_factory):
    """A finished trial whose checkpoints have a file for each rank."""
    trainee = Trainee(tmp_path_factory.mktemp("original"))
    assert run(trainee.command(elements=200_000, steps=22), ranks=2).code == 0
    return trainee.trial_dir


@pytest.fixture
def trial(original, tmp_path):
    return shutil.copytree(original, tmp_path / "test/main")


def test_the_list_gives_scores_sizes_and_reasons(tmp_path):
    trainee = Trainee(tmp_path)
    assert run(trainee.command(keep=2, metric="score", save_every=1)).code == 0
    scores = dict(enumerate(series(trainee.trial_dir, "score"), start=1))
    first, second, *_ = sorted(scores, key=lambda at: (scores[at], at), reverse=True)
    reasons = {first: "best", second: "number 2 of the best 2", 20: "latest"}
    assert len(reasons) == 3

    assert rows(baton("checkpoints", trainee.trial_dir))[1:] == [
        [
            path.name,
            str(at),
            f"{scores[at]:g}",
            f"{(path / 'state.h5').stat().st_size / 1024:.1f} KiB",
            reasons[at],
        ]
        for at, path in checkpoints(trainee.trial_dir).items()
    ]


def test_the_list_shows_those_that_are_unreadable_or_set_aside(trial):
    flip(checkpoints(trial)[20] / "state.h5")
    assert run(Trainee(trial.parents[1]).command(elements=200_000, steps=15), ranks=2).code == 0
    (checkpoints(trial)[5] / "state.h5").unlink()

    assert {row[0]: row[-1] for row in rows(baton("checkpoints", trial))[1:]} == {
        "checkpoint_000005": f"unreadable: {checkpoints(trial)[5]}/state.h5 is missing",
        "checkpoint_000010": "all are kept",
        "checkpoint_000015": "latest",
        "damaged_checkpoint_000020": "set aside: it failed to verify",
    }


def test_inspect_shows_each_entry_once(trial):
    shown = rows(baton("inspect", checkpoints(trial)[10]))
    assert ["iteration", "10"] in shown
    assert ["written by", "attempt 1, on 2 ranks"] in shown
    assert shown[-4:-1] == [
        ["drawn", "uint64", "[]", "16 B", "per_rank"],
        ["model/weights", "uint64", "[200000]", "1.5 MiB", "replicated"],
        ["moments", "uint64", "[200000]", "1.5 MiB", "sharded"],
    ]
    assert shown[-1][:2] == ["noise", "random_engine"]
    assert rows(baton("inspect", checkpoints(trial)[10] / "state.h5")) == shown
    assert ["iteration", "20"] in rows(baton("inspect", trial))


def test_inspect_lists_a_programs_own_files(tmp_path):
    trainee = Trainee(tmp_path)
    assert run(trainee.command(files=tmp_path / "work", steps=3)).code == 0
    assert rows(baton("inspect", trainee.trial_dir))[-2:] == [
        ["files/common", "5 B"],
        ["files/ranks/0", "3 B"],
    ]


def test_a_good_run_verifies_at_every_level(trial):
    for path, count in ((checkpoints(trial)[5], 1), (trial, 4), (trial.parent, 4)):
        outcome = baton("verify", path)
        assert (outcome.code, outcome.stderr) == (0, "")
        assert outcome.stdout.splitlines()[-1].startswith(f"{count} good checkpoint")


@pytest.mark.parametrize("name", ["state.h5", "rank-00001.h5"])
@pytest.mark.parametrize(
    "harm",
    [flip, lambda path: path.unlink(), lambda path: path.write_bytes(b"")],
    ids=["flipped", "missing", "emptied"],
)
def test_verify_names_the_damaged_file_and_changes_nothing(trial, name, harm):
    file = checkpoints(trial)[10] / name
    harm(file)
    before = contents(trial)
    for path in (file.parent, trial, trial.parent):
        outcome = baton("verify", path)
        (damage,) = (text for verdict, text in rows(outcome) if verdict != "ok")
        assert damage.startswith(f"{file} ")
        assert outcome.code == 1
    assert "has 1 fault, and 3 good checkpoints" in outcome.stderr
    assert contents(trial) == before


@pytest.mark.parametrize(
    ("name", "edit", "message"),
    [
        ("run.json", lambda lines: lines[:3], "run.json is damaged"),
        (
            "metrics.jsonl",
            lambda lines: lines[:3] + lines[2:],
            "has iteration 3 after 3, at line 4",
        ),
        ("metrics.jsonl", lambda lines: [*lines[:3], "\0\n"], "is damaged at line 4"),
        ("metrics.jsonl", lambda lines: lines[:21], "ends at iteration 21, before 22"),
    ],
)
def test_verify_checks_the_record_and_the_journal(trial, name, edit, message):
    file = trial / name
    file.write_text("".join(edit(file.read_text().splitlines(keepends=True))))
    outcome = baton("verify", trial)
    assert outcome.code == 1
    assert message in outcome.stdout


def test_a_journal_that_an_editor_has_saved_is_no_damage(trial):
    journal = trial / "metrics.jsonl"
    journal.write_bytes(b"\xef\xbb\xbf" + journal.read_bytes().replace(b"\n", b"\r\n\r\n").rstrip())
    assert baton("verify", trial).code == 0


def test_a_misnamed_checkpoint_and_a_dangling_link_are_damage(trial):
    checkpoints(trial)[5].rename(trial / "checkpoints/checkpoint_000006")
    (trial / "checkpoints/checkpoint_000007").symlink_to(trial / "gone")
    assert [row[0] for row in rows(baton("verify", trial))][:3] == ["damaged", "damaged", "ok"]


def test_what_a_crash_leaves_at_the_journals_end_is_no_damage(tmp_path):
    trainee = Trainee(tmp_path)
    run(trainee.command(at=8, do="durable_then_SIGKILL"))
    with (trainee.trial_dir / "metrics.jsonl").open("a") as journal:
        journal.write('{"iteration": 8, "ti')
    assert baton("verify", trainee.trial_dir).code == 0


def test_a_checkpoint_that_is_pruned_under_a_reader_is_not_damaged(tmp_path):
    trainee = Trainee(tmp_path)
    command = trainee.command(steps=ENDLESS, keep=2, save_every=1, elements=200_000)
    with Job(command, ranks=2, timeout=120) as job:

        def meets_a_pruning():
            outcomes = [
                baton(word, trainee.trial_dir) for word in ("checkpoints", "inspect", "verify")
            ]
            assert [(each.code, each.stderr) for each in outcomes] == [(0, "")] * 3
            assert "unreadable" not in outcomes[0].stdout
            return "pruned " in outcomes[-1].stdout

        job.wait_until(lambda: checkpoints(trainee.trial_dir))
        job.wait_until(meets_a_pruning)


def test_the_wrong_level_says_what_to_name(trial):
    assert f"such as {trial}." in error_line(baton("checkpoints", trial.parent))
    assert "is a checkpoint" in error_line(baton("status", checkpoints(trial)[5]))
