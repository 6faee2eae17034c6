"""The archives that the real Comet SDK writes offline."""

import os
import signal
from pathlib import Path

import pytest

from support.comet_server import comet_server
from support.command import contents
from support.sdk_trackers import (
    CometRun,
    all_bytes,
    has_been_sent,
    side_process,
    stand_in_sdk,
    wait_for_end,
)
from support.tracked import Tracked, step_of
from support.trial import read_run

pytestmark = pytest.mark.usefixtures("tracker_software")

KEY = "NotARealCometKey012345678"
ENV = {"COMET_API_KEY": KEY, "BATON_TRACKER_TIMEOUT": "100s"}


@pytest.fixture(scope="module")
def resumed(tracker_software, tmp_path_factory):
    """Checkpoint at 100, SIGKILL of the rank at 150, and a resume to 200 with another param."""
    storage = tmp_path_factory.mktemp("comet")
    names = {"project": "vision", "workspace": "team", "run_name": "<first>"}
    folder = storage / "archives"
    trial = Tracked(
        storage, "comet", ENV, odd=1, wide=5000, images=50, offline_folder=folder, **names
    )
    with trial.start(pause_at=150, gate=storage / "gate", kill_at=150) as job:
        job.wait_until(lambda: has_been_sent(trial.trial_dir, "comet", 100))
        side = side_process(job)
        (storage / "gate").touch()
        assert job.wait().code == -signal.SIGKILL
        # The next attempt starts while the side process is still ending.
        trial.outcome = trial.run(attempt=2, lr=0.01)
        wait_for_end(side)
    assert trial.outcome.code == 0
    trial.stored = CometRun(folder)
    return trial


def test_a_resumed_run_is_one_experiment_with_one_value_a_step(resumed):
    run = resumed.stored
    assert run.series("train/loss") == [(n, 1 / n) for n in range(1, 201)]
    assert run.series("attempt") == [(n, 1 if n <= 100 else 2) for n in range(1, 201)]
    expected = {
        "offline_id": read_run(resumed.trial_dir)["id"],
        "resume_strategy": "get_or_create",
        "user_provided_experiment_key": True,
        "project_name": "vision",
        "workspace": "team",
        "customer_error_reported": False,
    }
    assert [{key: about[key] for key in expected} for about in run.experiments] == [expected] * 2


def test_it_has_the_name_the_status_and_the_latest_params(resumed):
    run = resumed.stored
    assert (run.others["Name"], run.others["baton_status"]) == ("<first>", "finished")
    assert run.params == {"lr": 0.01, "model/layers": 3, "optimizer": "adam"}


def test_no_odd_value_or_key_is_lost(resumed):
    metrics = resumed.stored.all("metric")
    third, fifth = (
        {m["metricName"]: m["metricValue"] for m in metrics if m["step"] == n} for n in (3, 5)
    )
    values = [third[f"odd/{key}"] for key in ("nan", "plus", "minus", "flag", "text")]
    assert values == ["NaN", "Infinity", "-Infinity", 1, "<b>*phase*</b> 3"]
    (long_key,) = (key for key in third if key.startswith("k" * 90))
    for key in ("acc@1", "f1[macro]", "/lead", "a/../b", "größe", "_step", "iteration", long_key):
        assert third[key] == 3
    assert fifth.items() >= {f"wide/{i}": i for i in range(5000)}.items()


def test_images_and_tables_are_in_the_archives(resumed):
    run = resumed.stored
    uploads = [message["payload"] for message in run.messages if message["type"] == "file_upload"]
    found = [(u["additional_params"]["step"], u["additional_params"]["figName"]) for u in uploads]
    assert sorted(found) == [
        (n, key) for n in (50, 100, 150, 200) for key in ("predictions", "sample")
    ]
    originals = {path.read_bytes() for path in resumed.trial_dir.glob("media/**/*.png")}
    assert all(run.files[Path(upload["file_path"]).name] in originals for upload in uploads)


def test_nothing_describes_the_side_process_or_holds_the_key(resumed):
    kinds = {message["type"] for message in resumed.stored.messages}
    assert kinds <= {"metric_msg", "parameter_msg", "log_other", "file_upload"}
    assert resumed.outcome.stdout == ""
    assert resumed.outcome.stderr.count("\n") == 1  # That it resumes.
    assert not any(KEY.encode() in data for data in all_bytes(resumed.options["storage"]))


def test_a_sync_with_nothing_new_changes_no_file_and_imports_no_sdk(resumed, tmp_path):
    storage = resumed.options["storage"]
    before = contents(storage)
    outcome = Tracked(
        storage, "comet", stand_in_sdk(tmp_path, "comet_ml", "raise SystemExit")
    ).sync("comet")
    assert (outcome.code, outcome.stdout) == (0, "comet: sent 0 reports, and is at iteration 200\n")
    assert contents(storage) == before


def test_a_sync_completes_a_run_whose_side_process_was_killed_too(tmp_path):
    trial = Tracked(tmp_path, "comet", ENV)
    with trial.start(pause_at=150, gate=tmp_path / "never") as job:
        job.wait_until(lambda: has_been_sent(trial.trial_dir, "comet", 100))
        side = side_process(job)
        job.signal(signal.SIGSTOP)
        os.kill(side, signal.SIGKILL)
    assert CometRun(trial.trial_dir / "comet").archives == []

    # It is long enough for `comet upload` to thin out, were it one archive.
    assert Tracked(tmp_path, "none").run(steps=15100, save_every=15100).code == 0
    assert trial.sync("comet").code == 0
    run = CometRun(trial.trial_dir / "comet")
    assert run.series("iteration_was") == [(n, n) for n in range(1, 15101)]
    assert [about["project_name"] for about in run.experiments] == ["test", "test"]
    assert sorted((trial.trial_dir / "comet").iterdir()) == run.archives


def test_online_without_a_key_is_refused_with_advice(tmp_path):
    trial = Tracked(tmp_path, "none", {"COMET_START_ONLINE": "true"})
    assert trial.run(steps=1).code == 0
    outcome = trial.sync("comet")
    assert outcome.code == 2
    assert "set COMET_API_KEY" in outcome.stderr


def finished_online(storage, server, **options):
    online = {"COMET_START_ONLINE": "true", "COMET_URL_OVERRIDE": server.url}
    trial = Tracked(storage, "none", ENV | online)
    assert trial.run(steps=20, **options).code == 0
    return trial


def test_reports_that_the_sdk_dropped_fail_the_sync_and_the_next_sends_them(tmp_path):
    with comet_server() as server:
        trial = finished_online(tmp_path, server)
        server.refused_path = "experiment/metric"
        outcome = trial.sync("comet")
        assert outcome.code == 1
        assert "could not send all reports" in outcome.stderr
        server.refused_path = None
        assert "sent 20 reports" in trial.sync("comet").stdout
        assert "sent 0 reports" in trial.sync("comet").stdout
    assert server.steps("train/loss") == list(range(1, 21))


def test_an_image_that_the_server_keeps_refusing_is_given_up(tmp_path):
    with comet_server() as server:
        trial = finished_online(tmp_path, server, images=20)
        server.refused_path = "upload"
        assert "could not send all images" in trial.sync("comet").stderr
        # The SDK's own retries take half a minute each time.
        (record,) = trial.trial_dir.glob("trackers/comet/held-*.json")
        record.write_text(record.read_text().replace('"refusals": 1', '"refusals": 3'))
        assert trial.sync("comet").code == 0


def test_an_online_sync_and_afresh_keep_the_offline_folder_and_the_project(tmp_path):
    trial = Tracked(tmp_path, "comet", ENV, project="vision", offline_folder=tmp_path / "zips")
    assert trial.run(steps=1).code == 0
    no_sdk = stand_in_sdk(tmp_path / "sdk", "comet_ml", "raise OSError('no network')")
    online = Tracked(tmp_path, "none", no_sdk | {"COMET_START_ONLINE": "true"})
    assert "no network" in online.sync("comet").stderr
    assert trial.sync("comet", "--afresh").code == 0
    run = CometRun(tmp_path / "zips")
    assert [about["project_name"] for about in run.experiments] == ["vision", "vision"]


def test_reports_that_share_a_step_and_late_scores_arrive_once(tmp_path):
    trial = Tracked(tmp_path, "comet")
    trial.run_with_steps(10)
    assert trial.sync("comet", "--offline-folder", tmp_path / "zips").code == 0
    trial.run_with_steps(20)
    trial.score(20, 2, attempt=2)
    assert trial.send_scores() == ""
    trial.score(10, 1)
    assert trial.send_scores() == ""
    assert "sent 0 reports" in trial.sync("comet").stdout

    run = CometRun(tmp_path / "zips")
    assert run.series("iteration_was") == [(step_of(n), n) for n in range(1, 21)]
    assert run.series("val") == [(300, 2), (150, 1)]
    assert (len(run.archives), run.others["baton_status"]) == (3, "finished")
