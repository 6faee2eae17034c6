"""What users, their sites and their storage do to a trial's folder."""

import errno
import shutil
import signal
import subprocess

import pytest

from support.command import baton, contents, status
from support.faults import FREEZE, fault, saving
from support.job import Job, run
from support.python import Python
from support.trainee import Trainee
from support.trial import checkpoints, journal_length, read_journal

NO_TRACKERS = {"BATON_TRACKERS": "none"}


def pausing(trainee, at, **options):
    """A job that freezes before report `at`, with its earlier saves done."""
    return Job(trainee.command(at=at, rank=-1, do="durable_then_SIGSTOP", **options), ranks=2)


def go_on(job):
    job.signal_rank(0, signal.SIGCONT)
    return job.wait()


def test_a_lasting_read_error_is_no_damage_and_a_passing_one_is_sat_out(
    trainee, unbroken, tmp_path
):
    assert trainee.run(steps=10).code == 0
    before = contents(trainee.trial_dir)
    outage = tmp_path / "outage"
    outage.touch()
    broken = fault("read", "*/checkpoint_000010/rank-00002.h5", errno.EIO, only_while=outage)

    failed = trainee.run(broken)
    assert failed.code == 1
    assert "rank-00002.h5: Input/output error. Nothing was changed" in failed.stderr
    assert contents(trainee.trial_dir) == before

    with Job([*broken, *trainee.command(elements=140_000)], ranks=3) as job:
        job.wait_until(lambda: job.output.count("fault: read") > 8)
        outage.unlink()
        assert "from checkpoint_000010" in job.wait().stderr
    assert trainee.end_state() == unbroken(20).end_state()


@pytest.mark.parametrize("purged", ["*", "rank-00001.h5"])
def test_a_purged_checkpoint_displaces_no_other(tmp_path, purged):
    options = {"elements": 140_000, "save_every": 1, "keep": 2, "metric": "falling", "steps": 8}
    trainee = Trainee(tmp_path)
    with pausing(trainee, 5, **options) as job:
        job.wait_until(lambda: job.is_stopped(0))
        for best in (1, 2):
            for file in checkpoints(trainee.trial_dir)[best].glob(purged):
                file.unlink()
        outcome = go_on(job)
    assert outcome.code == 0
    # The third was pruned only if that came before the purge.
    assert list(checkpoints(trainee.trial_dir)) in ([1, 2, 3, 4, 8], [1, 2, 4, 5, 8])
    assert outcome.stderr.count("does not count") == 2


def test_another_trials_checkpoint_is_neither_resumed_nor_counted(tmp_path):
    ours, other = Trainee(tmp_path), Trainee(tmp_path, "other")
    assert run(other.command(steps=30)).code == run(ours.command(steps=5)).code == 0
    for iteration in (10, 30):
        foreign = checkpoints(other.trial_dir)[iteration]
        shutil.copytree(foreign, ours.trial_dir / "checkpoints" / foreign.name)

    verdict = baton("verify", ours.trial_dir)
    assert (verdict.code, verdict.stdout.count("resume_from")) == (1, 2)
    assert status(ours.trial_dir)["latest_checkpoint"].endswith("checkpoint_000005")
    outcome = run(ours.command(steps=15, keep=1))
    assert "from checkpoint_000005" in outcome.stderr
    assert "checkpoint_000030 is another trial's" in outcome.stderr
    assert "result finished latest 15" in outcome.stdout
    assert sorted(path.name for path in ours.trial_dir.glob("checkpoints/*")) == [
        "checkpoint_000015",
        "checkpoint_000030",
        "leftover_checkpoint_000010",
    ]

    (ours.trial_dir / "run.json").rename(tmp_path / "run.json")
    unknown = run(ours.command())
    assert (unknown.code, "resume_from" in unknown.stderr) == (2, True)

    (tmp_path / "run.json").rename(ours.trial_dir / "run.json")
    shutil.rmtree(checkpoints(ours.trial_dir)[15])
    alone = run(ours.command())
    assert (alone.code, "resume_from" in alone.stderr) == (2, True)


def test_a_checkpoint_that_is_copied_into_a_new_trial_needs_resume_from(tmp_path):
    new, other = Trainee(tmp_path), Trainee(tmp_path, "other")
    assert run(other.command(steps=5)).code == 0
    shutil.copytree(other.trial_dir / "checkpoints", new.trial_dir / "checkpoints")
    refused = run(new.command())
    assert (refused.code, "resume_from" in refused.stderr) == (2, True)
    assert run(new.command(resume_from=checkpoints(new.trial_dir)[5], keep=1)).code == 0
    assert list(checkpoints(new.trial_dir)) == [5, 20]


def test_a_trials_own_checkpoint_counts_when_copied_back_or_moved_with_it(tmp_path):
    trainee, moved = Trainee(tmp_path), Trainee(tmp_path, "moved")
    assert run(trainee.command(steps=10)).code == 0
    latest = checkpoints(trainee.trial_dir)[10]
    shutil.copytree(latest.rename(tmp_path / "backup"), latest)
    trainee.trial_dir.rename(moved.trial_dir)
    assert "from checkpoint_000010" in run(moved.command()).stderr


def test_a_save_succeeds_after_the_checkpoints_folder_was_removed(tmp_path):
    trainee = Trainee(tmp_path)
    with pausing(trainee, 8, elements=140_000) as job:
        job.wait_until(lambda: job.is_stopped(0))
        shutil.rmtree(trainee.trial_dir / "checkpoints")
        assert go_on(job).code == 0
    assert list(checkpoints(trainee.trial_dir)) == [10, 15, 20]


@pytest.mark.parametrize(("call", "rank"), [("sync", 1), ("rename", 0)])
def test_a_save_that_is_removed_as_it_is_written_is_made_again(tmp_path, call, rank):
    trainee = Trainee(tmp_path)
    armed = tmp_path / "armed"
    armed.touch()
    freezing = fault(call, saving(10), FREEZE, rank, only_while=armed)
    with Job([*freezing, *trainee.command(elements=140_000, steps=10)], ranks=2) as job:
        job.wait_until(lambda: job.is_stopped(rank))
        armed.unlink()
        job.wait_until(lambda: list(trainee.trial_dir.glob("checkpoints/.saving*/rank-00000.h5")))
        shutil.rmtree(trainee.trial_dir / "checkpoints")
        job.signal_rank(rank, signal.SIGCONT)
        assert job.wait().code == 0
    trainee.assert_is_as_if_unbroken(ranks=2, elements=140_000, steps=10)


@pytest.mark.parametrize(
    ("edit", "first"),
    [("sed -i s/samples/seen/", 1), ("rm", 1), ("sed -i 1,3d", 4), ("truncate -s 0", 8)],
)
def test_reports_reach_the_journal_after_it_was_edited(tmp_path, edit, first):
    trainee = Trainee(tmp_path)
    with pausing(trainee, 8) as job:
        job.wait_until(lambda: job.is_stopped(0))
        subprocess.run([*edit.split(), trainee.trial_dir / "metrics.jsonl"], check=True)
        assert go_on(job).code == 0
    lines = read_journal(trainee.trial_dir)
    assert [line["iteration"] for line in lines] == list(range(first, 21))
    assert ("seen" in lines[0]["metrics"]) == ("seen" in edit)


@pytest.mark.parametrize("kept", [0, 3])
def test_a_journal_that_is_shortened_between_quick_reports_has_no_hole(tmp_path, kept):
    script = f"""
    import baton

    def train():
        journal = baton.session.get_trial_dir() / "metrics.jsonl"
        for step in range(1, 201):
            baton.session.report({{}})
            if step == 100:
                journal.write_text("".join(journal.read_text().splitlines(True)[:{kept}]))

    baton.fit(baton.RunConfig(trackers=[]), train)
    """
    python = Python(tmp_path)
    assert python.run(script).code == 0
    iterations = [line["iteration"] for line in read_journal(python.trial_dir)]
    assert iterations == [*range(1, kept + 1), *range(101, 201)]


def test_a_rename_that_reports_an_error_after_it_succeeded_counts(trainee, unbroken):
    outcome = trainee.run(fault("renamed", "*/runs/*", errno.ENOENT), keep=1)
    assert outcome.code == 0
    assert "fault: renamed" in outcome.stderr
    assert "[baton" not in outcome.stderr
    assert trainee.end_state() == unbroken(20).end_state()


@pytest.mark.parametrize(
    ("flags", "action"), [("-a", "resume"), ("-a", "rewind"), ("-al", "resume")]
)
def test_a_copy_of_a_live_trial_is_free(tmp_path, flags, action):
    live, copy = Trainee(tmp_path), Trainee(tmp_path, "copy")
    with Job(live.command(at=8, do="sleep"), env=NO_TRACKERS) as job:
        live.wait_for_step_7(job)
        subprocess.run(["cp", flags, live.trial_dir, copy.trial_dir], check=True)
        if action == "rewind":
            assert baton("rewind", copy.trial_dir, 5).code == 0
        assert "result finished latest 20" in run(copy.command()).stdout
        assert job.is_running()
    assert journal_length(live.trial_dir) == 7


def test_another_path_to_a_live_trial_is_not(tmp_path):
    live = Trainee(tmp_path / "runs")
    with Job(live.command(at=8, do="sleep")) as job:
        live.wait_for_step_7(job)
        (tmp_path / "link").symlink_to(live.storage)
        assert "is in use" in baton("rewind", Trainee(tmp_path / "link").trial_dir, 5).stderr
