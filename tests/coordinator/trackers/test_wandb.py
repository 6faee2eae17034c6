"""What the real W&B SDK writes offline, and what it sends to a stand-in server."""

import json
import math
import os
import shutil
import signal
import subprocess
from pathlib import Path

import pytest

from support.command import contents
from support.job import Job
from support.sdk_trackers import (
    WandbRun,
    all_bytes,
    has_been_sent,
    side_process,
    stand_in_sdk,
    wait_for_end,
)
from support.tracked import Tracked, step_of
from support.trial import journal_length, read_run
from support.wandb_server import wandb_server

pytestmark = pytest.mark.usefixtures("tracker_software")

KEY = "0123456789abcdef" * 2 + "5ec2e700"
ENV = {"WANDB_API_KEY": KEY, "BATON_TRACKER_TIMEOUT": "100s"}


@pytest.fixture(scope="module")
def resumed(tracker_software, tmp_path_factory):
    """Checkpoint at 100, SIGKILL of the rank at 150, and a resume to 200 with another param."""
    storage = tmp_path_factory.mktemp("wandb")
    names = {"project": "vision", "entity": "team", "run_name": "<first>"}
    trial = Tracked(storage, "wandb", ENV, odd=1, wide=5000, images=50, **names)
    with trial.start(pause_at=150, gate=storage / "gate", kill_at=150) as job:
        job.wait_until(lambda: has_been_sent(trial.trial_dir, "wandb", 100))
        side = side_process(job)
        (storage / "gate").touch()
        assert job.wait().code == -signal.SIGKILL
        wait_for_end(side)
    trial.after_kill = WandbRun(trial.trial_dir)
    trial.outcome = trial.run(attempt=2, lr=0.01)
    assert trial.outcome.code == 0
    trial.stored = WandbRun(trial.trial_dir)
    return trial


def test_the_side_process_of_a_killed_rank_stores_what_the_checkpoint_covers(resumed):
    assert resumed.after_kill.series("attempt") == [(n, 1) for n in range(1, 101)]
    assert (resumed.after_kill.summary["baton_status"], resumed.after_kill.exit_code) == (
        "failed",
        1,
    )


def test_a_resumed_run_is_one_file_with_one_value_a_step(resumed):
    run = resumed.stored
    assert run.series("train/loss") == [(n, 1 / n) for n in range(1, 201)]
    assert run.series("iteration") == [(n, n) for n in range(1, 201)]
    assert run.series("attempt") == [(n, 1 if n <= 100 else 2) for n in range(1, 201)]
    assert (run.summary["baton_status"], run.exit_code) == ("finished", 0)
    assert (
        run.run["run_id"] == resumed.after_kill.run["run_id"] == read_run(resumed.trial_dir)["id"]
    )


def test_it_has_the_names_the_latest_params_and_the_step_metric(resumed):
    run = resumed.stored
    assert [run.run[key] for key in ("project", "entity", "display_name")] == [
        "vision",
        "team",
        "<first>",
    ]
    assert run.config.items() >= {"lr": 0.01, "model/layers": 3, "optimizer": "adam"}.items()
    assert [m["step_metric"] for m in run.all("metric") if "glob_name" in m] == ["baton_step"]


def test_no_odd_value_or_key_is_lost(resumed):
    row = resumed.stored.rows[2]
    assert math.isnan(row["odd/nan"])
    assert (row["odd/plus"], row["odd/minus"], row["odd/flag"]) == (math.inf, -math.inf, 1)
    assert row["odd/text"] == "<b>*phase*</b> 3"
    for key in (
        "acc@1",
        "f1[macro]",
        "/lead",
        "a/../b",
        "größe",
        "k" * 300,
        "user/_step",
        "user/iteration",
    ):
        assert row[key] == 3
    assert resumed.stored.rows[4].items() >= {f"wide/{i}": i for i in range(5000)}.items()


def test_images_and_tables_are_whole_and_inside_the_trial(resumed):
    run = resumed.stored
    files = run.file.with_name("files")
    originals = {path.read_bytes() for path in resumed.trial_dir.glob("media/**/*.png")}
    for row in (run.rows[49], run.rows[199]):
        assert (files / row["sample", "path"]).read_bytes() in originals
        table = json.loads((files / row["predictions", "path"]).read_text())
        assert (table["columns"], len(table["data"])) == (["truth", "reconstruction"], 3)
    assert len(run.all("artifact")) == 4
    for artifact in run.all("artifact"):
        staged = [Path(entry["local_path"]) for entry in artifact["manifest"]["contents"]]
        assert all(path.is_relative_to(resumed.trial_dir) for path in staged)
        assert sum(path.read_bytes() in originals for path in staged) == len(staged) - 1 > 0


def test_nothing_describes_the_side_process_or_holds_the_key(resumed):
    run = resumed.stored
    assert run.all("stats") + run.all("output_raw") == []
    assert [path.name for path in run.file.with_name("files").iterdir()] == ["media"]
    assert resumed.outcome.stdout == ""
    assert resumed.outcome.stderr.count("\n") == 1  # That it resumes.
    assert not any(KEY.encode() in data for data in all_bytes(resumed.trial_dir))


def test_the_vendors_command_finds_one_run(resumed, tracker_software):
    command = [tracker_software / "wandb", "sync", "--dry-run", resumed.trial_dir / "wandb"]
    done = subprocess.run(command, capture_output=True, text=True, timeout=200, check=True)
    assert "Would sync 1 run(s)" in done.stderr


def test_a_sync_with_nothing_new_changes_no_file_and_imports_no_sdk(resumed, tmp_path):
    before = contents(resumed.trial_dir)
    broken = stand_in_sdk(tmp_path, "wandb", "raise SystemExit")
    outcome = Tracked(resumed.options["storage"], "wandb", broken).sync("wandb")
    assert (outcome.code, outcome.stdout) == (0, "wandb: sent 0 reports, and is at iteration 200\n")
    assert contents(resumed.trial_dir) == before


def test_a_sync_completes_a_run_whose_side_process_was_killed_too(tmp_path):
    trial = Tracked(tmp_path, "wandb", ENV, step_metric="iteration_was")
    assert trial.run(steps=100).code == 0
    with trial.start(steps=300, pause_at=250, gate=tmp_path / "never") as job:
        job.wait_until(lambda: has_been_sent(trial.trial_dir, "wandb", 200))
        side = side_process(job)
        job.signal(signal.SIGSTOP)
        os.kill(side, signal.SIGKILL)
    assert WandbRun(trial.trial_dir).series("iteration") == [(n, n) for n in range(1, 101)]

    assert trial.sync("wandb").stdout.startswith("wandb: sent 100 reports")
    run = WandbRun(trial.trial_dir)
    assert run.series("iteration") == [(n, n) for n in range(1, 201)]
    assert (run.run["project"], run.run["display_name"]) == ("test", "main")
    assert [m["step_metric"] for m in run.all("metric") if "glob_name" in m] == ["iteration_was"]
    assert list(trial.trial_dir.rglob("*.wandb")) == [run.file]


def test_online_it_goes_on_from_the_servers_last_step(tmp_path):
    with wandb_server() as server:
        online = ENV | {"WANDB_MODE": "online", "WANDB_BASE_URL": server.url}
        trial = Tracked(tmp_path, "none", online)
        assert trial.run(steps=100).code == 0
        server.refuses = True
        assert trial.sync("wandb").code == 2
        server.refuses = False
        assert trial.sync("wandb").code == 0

        # As after a SIGKILL, the server has more than the record knows of.
        (record,) = trial.trial_dir.glob("trackers/wandb/held-*.json")
        record.unlink()
        assert trial.run(steps=200).code == 0
        assert trial.sync("wandb").code == 0
    assert [(row["_step"], row["iteration"]) for row in server.rows] == [
        (n, n) for n in range(1, 201)
    ]
    assert not any(KEY.encode() in data for data in all_bytes(tmp_path))


def finished_online(storage, server):
    trial = Tracked(storage, "none", ENV | {"WANDB_MODE": "online", "WANDB_BASE_URL": server.url})
    assert trial.run(steps=20).code == 0
    return trial


def test_reports_that_the_sdk_dropped_fail_the_sync_and_the_next_sends_them(tmp_path):
    with wandb_server() as server:
        trial = finished_online(tmp_path, server)
        server.stream_status = 400
        outcome = trial.sync("wandb")
        assert outcome.code == 1
        assert "has dropped reports" in outcome.stderr
        server.stream_status = 200
        assert trial.sync("wandb").code == 0
    assert [row["_step"] for row in server.rows] == list(range(1, 21))


def test_a_sync_sends_what_the_server_lacks_although_it_was_recorded_as_sent(tmp_path):
    with wandb_server() as server:
        trial = finished_online(tmp_path, server)
        assert trial.sync("wandb").code == 0
        del server.rows[15:]
        server.summary = "{}"
        assert "sent 5 reports" in trial.sync("wandb").stdout
    assert [row["_step"] for row in server.rows] == list(range(1, 21))


def test_a_deleted_run_is_sent_again_under_a_new_id_which_it_keeps(tmp_path):
    with wandb_server() as server:
        trial = finished_online(tmp_path, server)
        assert trial.sync("wandb").code == 0
        server.delete_run()
        trial.env["WANDB_INIT_TIMEOUT"] = 10  # The SDK tries the old id for this long.
        assert "sent 20 reports" in trial.sync("wandb").stdout
        assert "sent 0 reports" in trial.sync("wandb").stdout
    assert server.run_id == read_run(trial.trial_dir)["id"] + "-2"
    assert [row["_step"] for row in server.rows] == list(range(1, 21))


def test_a_preempted_run_is_marked_so(tmp_path):
    trial = Tracked(tmp_path, "none")
    with trial.start(steps=10**6, step_ms=1) as job:
        job.wait_until(lambda: journal_length(trial.trial_dir))
        job.signal(signal.SIGUSR1)
        assert job.wait().code == 75
    assert trial.sync("wandb").code == 0
    run = WandbRun(trial.trial_dir)
    assert (run.summary["baton_status"], len(run.all("preempting"))) == ("preempted", 1)
    assert len(run.rows) == journal_length(trial.trial_dir)


def test_a_copy_gets_a_run_of_its_own_and_a_moved_trial_keeps_its_run(tmp_path):
    original, copy, moved = (Tracked(tmp_path, "wandb", ENV, trial=name) for name in "abc")
    assert original.run(steps=100).code == 0
    first_id = read_run(original.trial_dir)["id"]
    shutil.copytree(original.trial_dir, copy.trial_dir, ignore=shutil.ignore_patterns("offline-*"))
    assert f"is a copy of {original.trial_dir}" in copy.run(attempt=2).stderr
    run = WandbRun(copy.trial_dir)
    assert (run.run["run_id"] == first_id, run.run["display_name"]) == (False, "b")
    assert run.series("attempt") == [(n, 1 if n <= 100 else 2) for n in range(1, 201)]
    assert "sent 0 reports" in copy.sync("wandb").stdout

    original.trial_dir.rename(moved.trial_dir)
    original.trial_dir.symlink_to(moved.trial_dir)
    assert moved.sync("wandb").output == "wandb: sent 0 reports, and is at iteration 100\n"
    assert WandbRun(moved.trial_dir).run["run_id"] == first_id


def test_afresh_and_another_project_keep_the_other_names(tmp_path):
    trial = Tracked(tmp_path, "wandb", ENV, entity="team", step_metric="iteration_was")
    assert trial.run(steps=1).code == 0
    shutil.rmtree(trial.trial_dir / "wandb")
    assert trial.sync("wandb", "--afresh", "--project", "other").code == 0
    run = WandbRun(trial.trial_dir)
    assert (run.run["project"], run.run["entity"]) == ("other", "team")
    assert [m["step_metric"] for m in run.all("metric") if "glob_name" in m] == ["iteration_was"]


def test_a_healthy_run_is_not_left_marked_as_failed(tmp_path):
    trial = Tracked(tmp_path, "none")
    with trial.start(pause_at=150, gate=tmp_path / "never") as job:
        job.wait_until(lambda: journal_length(trial.trial_dir) == 150)
        with Job(trial.sync_command("wandb", "--follow"), env=trial.env) as follower:
            follower.wait_until(lambda: has_been_sent(trial.trial_dir, "wandb", 100))
            follower.signal(signal.SIGINT)
            job.wait_until(lambda: list(trial.trial_dir.glob("wandb/offline-*")))
            # The end of this block kills the side process, which must have finished by then.
            (record,) = trial.trial_dir.glob("trackers/wandb/held-*.json")
            job.wait_until(lambda: json.loads(record.read_text())["renames"] == {})
        run = WandbRun(trial.trial_dir)
        assert (run.summary["baton_status"], run.exit_code, len(run.rows)) == ("running", 0, 100)

        # As when the job was silent for a while.
        record.write_text(record.read_text().replace('"running"', '"failed"'))
        assert trial.sync("wandb").code == 0
        held = json.loads(record.read_text())
        assert (held["description"]["status"], held["parts"]) == ("running", 2)


def steps_and_scores(rows):
    assert [row["_step"] for row in rows] == list(range(1, len(rows) + 1))
    return [
        [(row["baton_step"], row[key]) for row in rows if key in row]
        for key in ("iteration_was", "val")
    ]


def test_offline_scores_go_where_the_job_wrote_and_survive_the_next_rewriting(tmp_path):
    trial = Tracked(tmp_path, "wandb", ENV)
    trial.run_with_steps(10)
    assert trial.sync("wandb", "--project", "vision", "--step-metric", "attempt").code == 0
    trial.score(10, 0.5)
    assert trial.send_scores(WANDB_MODE="", WANDB_PROJECT="other", WANDB_DIR=tmp_path) == ""
    trial.run_with_steps(20)
    assert "sent 10 reports" in trial.sync("wandb").stdout

    run = WandbRun(trial.trial_dir)
    assert steps_and_scores(run.rows) == [[(step_of(n), n) for n in range(1, 21)], [(150, 0.5)]]
    assert run.run["project"] == "vision"
    assert [m["step_metric"] for m in run.all("metric") if m.get("name") == "val"] == ["baton_step"]
    assert not (tmp_path / "wandb").exists()


def test_online_scores_arrive_once_and_cost_no_report(tmp_path):
    with wandb_server() as server:
        online = ENV | {"WANDB_MODE": "online", "WANDB_BASE_URL": server.url}
        trial = Tracked(tmp_path, "none", online)
        trial.run_with_steps(20)
        trial.score(20, 2)
        assert trial.sync("wandb").code == 0
        trial.score(10, 1)
        assert "baton sync" in trial.send_scores(WANDB_MODE="offline")
        server.stream_status = 400
        assert "has dropped reports" in trial.send_scores()
        server.stream_status = 200
        trial.run_with_steps(30)
        assert trial.send_scores() == ""
        reports = [(step_of(n), n) for n in range(1, 41)]
        assert steps_and_scores(server.rows) == [reports[:30], [(300, 2), (150, 1)]]

        (record,) = trial.trial_dir.glob("trackers/wandb/held-*.json")
        record.unlink()
        trial.run_with_steps(40)
        assert trial.sync("wandb").code == 0
        assert steps_and_scores(server.rows)[0] == reports


def test_a_run_that_was_drawn_against_its_iteration_stays_so(tmp_path):
    trial = Tracked(tmp_path, "none")
    assert trial.run(steps=2).code == 0
    names = trial.trial_dir / "trackers/wandb/names.json"
    names.parent.mkdir(parents=True)
    names.write_text('{"project": "test", "entity": "", "step_metric": "iteration"}')
    assert trial.sync("wandb").code == 0
    run = WandbRun(trial.trial_dir)
    assert [m["step_metric"] for m in run.all("metric") if "glob_name" in m] == ["iteration"]
