"""Each command says of an address what it says of a downloaded copy."""

import pytest

from support.command import baton, error_line, rows, status
from support.job import run
from support.page import parse_page
from support.paths import program
from support.python import Python
from support.s3_trainee import SPLIT, TIMEOUT


def test_those_that_read(trainee, tmp_path):
    assert trainee.run(ranks=2, steps=12, metric="falling", **SPLIT).code == 0
    copy = trainee.download().storage
    before = trainee.storage.objects()

    for words, name in [
        (["status", "--json"], "test/main"),
        (["status", "--json"], "test"),
        (["checkpoints"], "test/main"),
        (["inspect"], "test/main/checkpoints/checkpoint_000005"),
        (["verify"], "test"),
    ]:
        remote, local = baton(*words, trainee.storage / name), baton(*words, copy / name)
        assert (remote.code, remote.stderr) == (0, "")
        assert remote.stdout == local.stdout.replace(str(copy), str(trainee.storage))

    for trial, file in (trainee.trial, "remote"), (copy / "test/main", "local"):
        assert baton("export", "--best", trial, "-o", tmp_path / file).code == 0
    assert (tmp_path / "remote").read_bytes() == (tmp_path / "local").read_bytes()
    target = trainee.storage / "model.safetensors"
    assert str(target) in error_line(
        baton("export", copy / "test/main", "-o", target, cwd=tmp_path)
    )
    assert str(trainee.storage / "absent") in error_line(
        baton("status", trainee.storage / "absent")
    )
    assert trainee.storage.objects() == before


def test_history_reads_a_trial_and_an_experiment(trainee, tmp_path):
    trainee.seed(steps=3)
    script = "import sys, baton; print([baton.history(one)['step'] for one in sys.argv[1:]])"
    outcome = Python(tmp_path).run(script, trainee.trial, trainee.storage / "test")
    assert outcome.stdout == "[[1, 2, 3], [1, 2, 3]]\n"


def test_status_reads_the_journal_of_a_killed_job(trainee):
    assert trainee.run(at=13, do="durable_then_SIGKILL").code != 0
    report = status(trainee.trial)
    assert (report["status"], report["iteration"] >= 10) == ("dead", True)
    assert report["latest_checkpoint"] == str(trainee.trial / "checkpoints/checkpoint_000010")
    assert "is not running" in error_line(baton("stop", trainee.trial), code=1)


def test_a_rewound_trial_loses_nothing_and_goes_on_as_if_unbroken(trainee):
    trainee.seed(steps=10)
    journal = (trainee.trial / "metrics.jsonl").read()
    newest = (trainee.trial / "checkpoints/checkpoint_000010/state.h5").read()

    assert baton("rewind", trainee.trial, 5).code == 0
    assert trainee.trial.checkpoints() == [5]
    assert (trainee.trial / "checkpoints/rewound_checkpoint_000010/state.h5").read() == newest
    moved = (trainee.trial / "logs/metrics-attempt-1-from-6.jsonl").read()
    assert (trainee.trial / "metrics.jsonl").read() + moved == journal
    assert rows(baton("checkpoints", trainee.trial))[-1][-1] == "set aside by baton rewind"
    trainee.assert_finishes_as_if_unbroken(steps=10)
    assert trainee.starts() == [0, 5]


@pytest.fixture
def illustrated(storage, tmp_path):
    """A finished trial with images, and no tracker."""
    options = [f"storage={storage}", "trial=main", "steps=20", "save_every=20", "images=20"]
    env = {"TMPDIR": tmp_path, "BATON_TRACKERS": "none"}
    assert run([program("tracked"), *options], env=env, timeout=TIMEOUT).code == 0
    return storage / "test/main"


def test_a_report_has_the_images_and_a_sync_is_remembered(illustrated, tmp_path):
    assert baton("report", illustrated, cwd=tmp_path).code == 0
    assert baton("report", illustrated.download(tmp_path / "test/main")).code == 0
    remote, local = (
        [image.attributes["src"] for image in parse_page(page.read_text()).all("img")]
        for page in (tmp_path / "report.html", tmp_path / "test/main/report.html")
    )
    assert (len(remote), remote) == (2, local)

    assert "sent 20 reports" in baton("sync", illustrated, "--to", "tensorboard").stdout
    events = (illustrated / "tensorboard").objects()
    assert any(b"train/loss" in (illustrated / "tensorboard" / name).read() for name in events)
    assert "sent 0 reports" in baton("sync", illustrated, "--to", "tensorboard").stdout


def test_the_last_scores_reach_the_trackers_of_a_finished_run(illustrated):
    assert baton("sync", illustrated, "--to", "tensorboard").code == 0
    words = [f"trial={illustrated}", "iteration=20", "key=late", "value=1", "send=1"]
    outcome = run([program("scorer"), *words], timeout=TIMEOUT)
    assert (outcome.code, outcome.stderr) == (0, "")
    folder = illustrated / "tensorboard/scores"
    assert [(folder / name).read().count(b"late") for name in folder.objects()] == [1]
