"""baton status, on real runs and on folders written to the documented format."""

import json
import shutil
import signal
import time

import pytest

from support.command import baton, contents, error_line, rows, status
from support.job import Job, run
from support.made_up import attempt, write_trial
from support.paths import program
from support.python import Python
from support.trainee import Trainee
from support.trial import checkpoints, journal_length, read_journal, read_run


def training_seconds(lines):
    times = {}
    for line in lines:
        times.setdefault(line["attempt"], []).append(line["time"])
    return sum(each[-1] - each[0] for each in times.values())


def test_a_finished_trial_has_every_documented_key(tmp_path):
    trainee = Trainee(tmp_path)
    assert run(trainee.command(metric="score")).code == 0
    journal, record = read_journal(trainee.trial_dir), read_run(trainee.trial_dir)
    saved = checkpoints(trainee.trial_dir)
    best = max(saved, key=lambda iteration: journal[iteration - 1]["metrics"]["score"])
    wall = record["attempts"][0]["ended"] - record["attempts"][0]["started"]
    del record["attempts"][0]["points"]  # The token on its recovery points is not shown.

    assert status(trainee.trial_dir) == {
        "status": "finished",
        "error": "",
        "trial": "main",
        "path": str(trainee.trial_dir),
        "id": record["id"],
        "iteration": 20,
        "step": 20,
        "parent": None,
        "bytes": sum(path.stat().st_size for path in contents(trainee.trial_dir)),
        "params": {"lr": 0.1},
        "metrics": journal[-1]["metrics"],
        "metric_iterations": {"samples": 20, "score": 20},
        "metric_steps": {"samples": 20, "score": 20},
        "latest_checkpoint": str(saved[20]),
        "best_checkpoint": str(saved[best]),
        "attempts": record["attempts"],
        "goodput": pytest.approx(training_seconds(journal) / wall),
        "wall_seconds": pytest.approx(wall),
    }
    shown = rows(baton("status", ".", cwd=trainee.trial_dir))
    assert ["status", "finished"] in shown
    score = journal[best - 1]["metrics"]["score"]
    assert ["best checkpoint", f"{saved[best]} (highest score: {score:g})"] in shown


def test_the_table_of_attempts_leaves_a_traceback_out(tmp_path):
    python = Python(tmp_path)
    python.run("import baton; baton.fit(baton.RunConfig(trackers=[]), lambda: 1 / 0)")
    reason = rows(baton("status", python.trial_dir))[-1][-1]
    assert reason.endswith("ZeroDivisionError: division by zero")
    assert "Traceback" not in reason


@pytest.mark.parametrize(
    ("action", "expected", "reason"),
    [
        ("SIGUSR1", "preempted", "stopped by SIGUSR1"),
        ("throw", "failed", "the loss exploded"),
        ("SIGKILL", "dead", "it left no word"),
    ],
)
def test_it_says_how_an_attempt_ended(tmp_path, action, expected, reason):
    trainee = Trainee(tmp_path)
    assert run(trainee.command(at=8, do=action)).code != 0

    report = status(trainee.trial_dir)
    assert report["status"] == report["attempts"][0]["status"] == expected
    assert bool(report["error"]) == (expected != "preempted")
    assert report["iteration"] == journal_length(trainee.trial_dir)
    last = rows(baton("status", trainee.trial_dir))[-1]
    assert last[-2] == expected
    assert reason in last[-1]


def test_a_refused_attempt_is_shown_as_refused(tmp_path):
    trainee = Trainee(tmp_path)
    assert run(trainee.command(at=8, do="SIGUSR1")).code == 75
    assert run(trainee.command(elements=7)).code == 2
    report = status(trainee.trial_dir)
    assert report["status"] == "refused"
    assert "model/weights" in report["error"]


def test_a_live_trial_is_running_until_it_is_killed_and_looking_changes_nothing(tmp_path):
    trainee = Trainee(tmp_path)
    with Job(trainee.command(at=8, rank=-1, do="sleep"), ranks=2) as job:
        job.wait_until(
            lambda: journal_length(trainee.trial_dir) == 7 and checkpoints(trainee.trial_dir)
        )
        before = contents(tmp_path)
        report = status(trainee.trial_dir)
        assert (report["status"], report["iteration"]) == ("running", 7)
        assert (report["attempts"][0]["ended"], report["attempts"][0]["end_iteration"]) == (None, 7)
        assert f"process {job.rank_pid(0)} on" in baton("status", trainee.trial_dir).stdout
        for command in ("checkpoints", "inspect", "verify"):
            # MPI could not start with this.
            assert baton(command, trainee.trial_dir, env={"OMPI_MCA_pml": "none"}).code == 0
        job.signal_rank(0, signal.SIGKILL)
        job.wait()
    assert status(trainee.trial_dir)["status"] == "dead"
    assert contents(tmp_path) == before


def test_goodput_leaves_out_work_that_is_rolled_back_or_will_be(tmp_path):
    trainee = Trainee(tmp_path)
    for options, kept in (({"at": 9, "do": "durable_then_SIGKILL"}, 5), ({}, 20)):
        run(trainee.command(step_ms=10, **options))
        report = status(trainee.trial_dir)
        journal = read_journal(trainee.trial_dir)
        wall = report["attempts"][-1]["ended"] - report["attempts"][0]["started"]
        assert len(journal) == max(kept, 8)
        assert report["goodput"] == pytest.approx(training_seconds(journal[:kept]) / wall)


def test_a_million_reports_are_not_read_whole(tmp_path):
    count = 1_000_000
    attempts = [attempt(n + 1, n * count, (n + 1) * count) for n in range(4)]
    trial = write_trial(tmp_path / "e/t", attempts=attempts)
    with (trial / "metrics.jsonl").open("w") as journal:
        for i in range(count):
            n, step = divmod(i, count // 4)
            metrics = {0: '"old": 1', count - 500: '"eval/accuracy": 0.9'}.get(i, '"loss": 2')
            start = f'"iteration": {i + 1}, "time": {n * count + step}, "attempt": {n + 1}'
            journal.write(
                f'{{{start}, "metrics": {{{metrics}}}}}\n' if i != count // 2 + 9 else "\n"
            )
        journal.write('{"iteration": 1000001, "ti')

    report = status(trial)
    assert report["goodput"] == (count - 4) / (4 * count)
    assert report["metrics"] == {"loss": 2, "eval/accuracy": 0.9}
    assert report["metric_iterations"] == {"loss": count, "eval/accuracy": count - 499}
    # A shell's count of bytes read takes in its children's.
    script = '"$0" status "$1" >/dev/null; grep rchar /proc/$$/io'
    counted = run(["sh", "-c", script, program("baton"), trial])
    assert 2**20 < int(counted.stdout.split()[1]) < 2**21


def test_metrics_reach_back_to_the_checkpoints(tmp_path):
    trainee = Trainee(tmp_path)
    assert run(trainee.command()).code == 0
    with (trainee.trial_dir / "metrics.jsonl").open("a") as journal:
        line = {"iteration": 21, "time": 0, "attempt": 1, "metrics": {"long": "x" * 2**20}}
        journal.write(json.dumps(line) + "\n")
    assert status(trainee.trial_dir)["metric_iterations"] == {
        "long": 21,
        "score": 20,
        "samples": 20,
    }


@pytest.mark.parametrize(
    ("words", "expected"),
    [
        ([], ["2", "3", "4", "5", "6", "10"]),
        (["--sort", "loss", "--order", "max"], ["6", "10", "4", "2", "3", "5"]),
        (["--sort", "loss"], ["4", "10", "6", "2", "3", "5"]),
    ],
)
def test_trials_sort_either_way_with_nan_and_missing_last(tmp_path, words, expected):
    losses = {"2": "NaN", "3": None, "4": -1, "5": "text", "6": "Infinity", "10": 0.5}
    for name, loss in losses.items():
        metrics = [{"loss": loss}, {"other": 1}] if loss else []
        write_trial(tmp_path / name, metrics=metrics, params={"seed": int(name), "lr": 0.1})

    assert [trial["trial"] for trial in status(tmp_path, *words)["trials"]] == expected
    table = rows(baton("status", tmp_path, *words))
    assert table[0][:4] == ["trial", "status", "iteration", "seed"]
    assert [row[0] for row in table[1:7]] == [row[3] for row in table[1:7]] == expected
    assert ["shared params", "lr=0.1"] in table


def test_an_unknown_metric_suggests_the_near_one(tmp_path):
    write_trial(tmp_path / "a", metrics=[{"eval/loss": 1}])
    assert 'mean "eval/loss"?' in error_line(baton("status", tmp_path, "--sort", "eval/los"))


def test_an_experiment_names_its_best_checkpoint_despite_a_broken_trial(tmp_path):
    scores = {}
    for name, every in (("a", 3), ("b", 4), ("c", 7)):
        trainee = Trainee(tmp_path, name)
        assert run(trainee.command(save_every=every, metric="score", lr=every)).code == 0
        journal = read_journal(trainee.trial_dir)
        for iteration, path in checkpoints(trainee.trial_dir).items():
            scores[str(path)] = journal[iteration - 1]["metrics"]["score"]
    experiment = tmp_path / "test"
    shutil.copytree(experiment / "a", experiment / "broken")
    (experiment / "broken/run.json").write_text("{")
    (experiment / "plots").mkdir()

    report = status(experiment)
    assert (report["metric"], report["order"]) == ("score", "max")
    assert scores[report["best_checkpoint"]] == max(scores.values())
    assert scores[status(experiment, "--order", "min")["best_checkpoint"]] == min(scores.values())
    assert [trial["status"] for trial in report["trials"]] == ["finished"] * 3 + ["unreadable"]
    shown = baton("status", experiment)
    assert report["best_checkpoint"] in shown.stdout
    assert "broken/run.json" in shown.stderr


def test_500_trials_are_all_read_with_few_file_descriptors(tmp_path):
    worse, best = Trainee(tmp_path, "worse"), Trainee(tmp_path, "best")
    assert run(worse.command(steps=1, save_every=1, metric="score")).code == 0
    assert run(best.command(metric="score")).code == 0
    experiment = tmp_path / "test"
    expected = status(experiment)["best_checkpoint"].replace("/best/", "/250/")
    assert "/250/" in expected
    best.trial_dir.rename(experiment / "250")
    for number in {*range(499)} - {250}:
        shutil.copytree(worse.trial_dir, experiment / str(number))

    for limit in (256, 16):
        limited = ["prlimit", f"--nofile={limit}", program("baton")]
        outcome = run([*limited, "status", "--json", experiment])
        assert outcome.stderr == ""
        report = json.loads(outcome.stdout)
        assert report["best_checkpoint"] == expected
        assert sum(bool(trial["latest_checkpoint"]) for trial in report["trials"]) == 500
        assert run([*limited, "report", experiment]).stderr == ""


def test_a_ranking_names_each_trial_that_it_cannot_read_whole(tmp_path):
    trainee = Trainee(tmp_path)
    assert run(trainee.command(metric="score")).code == 0
    experiment = tmp_path / "test"
    (checkpoints(trainee.trial_dir)[20] / "state.h5").unlink()
    (experiment / "unmounted").symlink_to(tmp_path / "other-disk/trial")
    (experiment / "loop").symlink_to("loop")

    listed = {trial["trial"]: trial["status"] for trial in status(experiment)["trials"]}
    assert listed == {"main": "finished", "loop": "unreadable", "unmounted": "unreadable"}
    page = baton("report", experiment, "-o", "-").stdout
    for text in (baton("status", experiment).stderr, page):
        assert "main is ranked without 1 unreadable checkpoint" in text
        assert f"{experiment}/unmounted" in text
        assert f"{experiment}/loop" in text
    verified = baton("verify", experiment).stdout
    assert f"{experiment}/unmounted" in verified
    assert f"{experiment}/loop" in verified


def test_a_trial_whose_first_job_has_yet_to_record_itself_is_running(tmp_path):
    trainee = Trainee(tmp_path)
    with Job(trainee.command(at=1, do="sleep")) as job:
        job.wait_until((trainee.trial_dir / "run.json").exists)
        (trainee.trial_dir / "run.json").unlink()
        report = status(trainee.trial_dir)
        assert (report["status"], report["attempts"]) == ("running", [])
        assert ["status", "running"] in rows(baton("status", trainee.trial_dir))


def test_silent_owners_on_other_hosts_are_waited_for_together(tmp_path):
    owner = {"host": "far", "machine": "far", "pid": 1, "process_start": 1, "launcher": 1}
    owner |= {"job": "", "since": 0, "heartbeat": time.time() - 30}
    for number in range(100):
        trial = write_trial(tmp_path / str(number), attempts=[attempt(1, 0, 0, "running")])
        (trial / ".owner-1").write_text(json.dumps(owner))
    # One after another they would take 700 s, far past the limit on a command.
    assert [trial["status"] for trial in status(tmp_path)["trials"]] == ["dead"] * 100


def test_users_text_stays_text(tmp_path):
    nasty = "\x1b[2J\x9b\r\n{}%s"
    failed = attempt(1, 0, 1, "failed") | {"reason": nasty}
    trial = tmp_path / nasty
    write_trial(trial, metrics=[{nasty: nasty}], params={nasty: nasty}, attempts=[failed])
    write_trial(tmp_path / "\udcff")

    for words in ([trial], [tmp_path], [trial, "--json"], [tmp_path, "--json"], [trial / nasty]):
        output = baton("status", *words).output
        assert "[2J" in output
        assert not set(output) & set("\x1b\x9b")
        assert "\n{}" not in output
    report = status(trial)
    assert (report["trial"], report["error"], report["metrics"]) == (nasty, nasty, {nasty: nasty})


def test_wide_characters_keep_the_columns_straight(tmp_path):
    write_trial(tmp_path / "日本語é")
    write_trial(tmp_path / "a")
    lines = baton("status", tmp_path).stdout.splitlines()
    assert lines[1].startswith("a        finished")
    assert lines[2].startswith("日本語é  finished")


@pytest.mark.parametrize(
    "command", ["status", "stop", "checkpoints", "inspect", "verify", "rewind"]
)
def test_a_path_that_is_no_run_gives_one_line(tmp_path, command):
    write_trial(tmp_path / "runs/e/t")
    (tmp_path / "empty").mkdir()
    before = contents(tmp_path)
    for path, why in {
        "missing": "no such folder",
        "": "no such folder",
        "empty": "<storage>/<experiment>/<trial>",
        "runs": "such as runs/e.",
        "runs/e/t/run.json": "not a folder",
    }.items():
        line = error_line(baton(command, path, *[5] * (command == "rewind"), cwd=tmp_path))
        assert f"{path} is no run" in line
        assert why in line
    assert contents(tmp_path) == before
