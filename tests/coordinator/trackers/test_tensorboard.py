"""What a real TensorBoard shows of a trial, through each of its loaders."""

import html
import math
import shutil
import signal
from collections.abc import Callable, Iterator
from pathlib import Path

import pytest

from support.command import baton
from support.job import run
from support.paths import program
from support.tensorboard import TensorBoard, tensorboards
from support.tracked import Tracked, step_of
from support.trial import journal_length, read_journal

Show = Callable[..., Iterator[TensorBoard]]


@pytest.fixture(scope="module")
def logdir(tmp_path_factory: pytest.TempPathFactory) -> Path:
    return tmp_path_factory.mktemp("logdir")


@pytest.fixture(scope="module")
def servers(tracker_software: Path, logdir: Path) -> Iterator[dict[str, TensorBoard]]:
    with tensorboards(tracker_software, logdir) as started:
        yield started


@pytest.fixture
def show(servers: dict[str, TensorBoard], logdir: Path, tmp_path: Path) -> Show:
    """Gives each server once it has loaded a copy of the trial's files, as a run that is new."""

    def loaded(trial_dir: Path, name: str) -> Iterator[TensorBoard]:
        shutil.copytree(trial_dir / "tensorboard", tmp_path / "copy")
        (tmp_path / "copy").rename(logdir / name)
        for server in servers.values():
            server.wait_until(lambda server=server: "baton/status" in server.tags("text", name))
            yield server

    return loaded


def block(text: str) -> str:
    return f"<pre><code>{html.escape(text, quote=False)}\n</code></pre>"


def attempts(*lengths: int) -> list[tuple[int, float]]:
    """The series "attempt", if each attempt's share of the run has that length."""
    values = [attempt for attempt, length in enumerate(lengths, 1) for _ in range(length)]
    return list(enumerate(values, 1))


def files(trial_dir: Path) -> dict[str, tuple[int, bytes]]:
    paths = (trial_dir / "tensorboard").iterdir()
    return {path.name: (path.stat().st_mtime_ns, path.read_bytes()) for path in paths}


def killed_at_150(trial: Tracked) -> None:
    assert trial.run(kill_at=150).code == -signal.SIGKILL
    assert trial.sync("tensorboard").code == 0  # The kill may have come before the last writes.


def test_a_killed_and_resumed_run_is_one_run_with_one_value_a_step(tmp_path: Path, show: Show):
    trial = Tracked(tmp_path, "tensorboard")
    killed_at_150(trial)
    for server in show(trial.trial_dir, "killed"):
        assert server.scalars("killed", "attempt") == attempts(150)

    assert trial.run(attempt=2, lr=0.5).code == 0
    for server in show(trial.trial_dir, "resumed"):
        assert [name for name in server.runs() if name.startswith("resumed")] == ["resumed"]
        assert server.scalars("resumed", "attempt") == attempts(100, 100)
        assert server.scalars("resumed", "only_in_1") == attempts(100)
        losses = [value for _, value in server.scalars("resumed", "train/loss")]
        assert losses == pytest.approx([1 / step for step in range(1, 201)])
        steps = [step for step, _ in server.scalars("resumed", "eval/accuracy")]
        assert steps == list(range(10, 201, 10))
        assert server.texts("resumed", "baton/status") == [(200, block("finished"))]

        session = server.session("resumed")
        assert session["hparams"] == {"lr": 0.5, "model/layers": 3, "optimizer": "adam"}
        assert session["status"] == "STATUS_SUCCESS"
        last = {metric["name"]["tag"]: metric["value"] for metric in session["metricValues"]}
        assert last["eval/accuracy"] == pytest.approx(0.2)


def test_a_server_that_runs_all_along_follows_the_rollback(
    tmp_path: Path, logdir: Path, servers: dict[str, TensorBoard]
):
    trial = Tracked(logdir / "live", "tensorboard")
    name = "live/test/main/tensorboard"

    def wait_for(*lengths: int) -> None:
        for server in servers.values():
            server.wait_until(lambda s=server: s.scalars(name, "attempt") == attempts(*lengths))

    with trial.start(pause_at=150, gate=tmp_path / "never") as job:
        wait_for(150)
        job.signal(signal.SIGKILL)
    assert trial.run(attempt=2, throw_at=230, steps=300).code == 1
    wait_for(100, 130)
    for server in servers.values():
        server.wait_until(lambda server=server: "baton/status" in server.tags("text", name))
    assert trial.run(attempt=3, steps=300).code == 0
    wait_for(100, 100, 100)
    # The fast loader forgets a step only of a tag that is logged again.
    assert servers["python"].scalars(name, "only_in_1") == attempts(100)


def test_a_failure_shows_with_its_cause(tmp_path: Path, show: Show):
    trial = Tracked(tmp_path, "tensorboard")
    assert trial.run(throw_at=7).code == 1
    for server in show(trial.trial_dir, "failed"):
        ((step, text),) = server.texts("failed", "baton/status")
        assert step == 7
        assert "failed: " in text
        assert "the loss exploded" in text
        assert server.session("failed")["status"] == "STATUS_FAILURE"


def test_series_text_images_and_awkward_params(tmp_path: Path, show: Show):
    assert run([program("annotated"), tmp_path]).code == 0
    trial_dir = tmp_path / "test/main"
    for server in show(trial_dir, "annotated"):
        assert server.scalars("annotated", "train/loss") == [(step, 1) for step in range(1, 7)]
        assert server.scalars("annotated", "train/loss/window")[-1] == (6, 2)
        assert server.scalars("annotated", "train/loss/epoch") == [(6, 3)]

        phases = [(1, block("warm")), (3, block("decay")), (5, block("warm"))]
        assert server.texts("annotated", "phase/text") == phases
        sample = block("```\n# <b>*a*</b> &amp;\n````\n![b](c)")
        assert server.texts("annotated", "sample/text") == [(1, sample)]

        assert server.scalars("annotated", "mixed") == [(step, step) for step in (1, 3, 4, 5, 6)]
        assert server.texts("annotated", "mixed/text") == [(2, block("none"))]
        for key in ("mixed", "table"):
            stored = [
                (line["iteration"], (trial_dir / line["media"][key]["file"]).read_bytes())
                for line in read_journal(trial_dir)
                if "media" in line
            ]
            assert len(stored) == 2
            assert server.images("annotated", f"{key}/image") == stored

        assert server.session("annotated")["hparams"] == {
            "seed": str(2**63 - 1),
            "clip": "Infinity",
            "dropout": 0,
            "augment": False,
            "note": "",
        }


def test_deleted_images_cost_one_warning_and_no_metric(tmp_path: Path, show: Show):
    assert run([program("annotated"), tmp_path]).code == 0
    trial_dir = tmp_path / "test/main"
    shutil.rmtree(trial_dir / "media")
    shutil.rmtree(trial_dir / "tensorboard")
    outcome = baton("sync", trial_dir, "--to", "tensorboard")
    assert outcome.code == 0
    assert outcome.stderr.count("images that cannot be read") == 1
    for server in show(trial_dir, "bare"):
        assert len(server.scalars("bare", "mixed")) == 5


@pytest.mark.parametrize("damage", ["deleted", "torn"])
def test_sync_rebuilds_what_is_lost(tmp_path: Path, show: Show, damage: str):
    trial = Tracked(tmp_path, "tensorboard")
    assert trial.run().code == 0
    folder = trial.trial_dir / "tensorboard"
    if damage == "deleted":
        shutil.rmtree(folder)
    else:
        for path in folder.iterdir():
            path.write_bytes(path.read_bytes()[: path.stat().st_size // 2])

    assert trial.sync("tensorboard").code == 0
    for server in show(trial.trial_dir, damage):
        assert server.scalars(damage, "attempt") == attempts(200)
        assert server.texts(damage, "baton/status") == [(200, block("finished"))]
        assert server.session(damage)["hparams"]["lr"] == 0.1


def test_with_nothing_new_no_file_changes(tmp_path: Path):
    trial = Tracked(tmp_path, "tensorboard")
    killed_at_150(trial)
    before = files(trial.trial_dir)
    assert trial.sync("tensorboard").code == 0
    assert files(trial.trial_dir) == before

    assert trial.run().code == 0
    before = files(trial.trial_dir)
    assert trial.sync("tensorboard").code == 0
    assert trial.run().code == 0
    assert files(trial.trial_dir) == before


def test_odd_values_and_keys_and_5000_metrics_lose_nothing(tmp_path: Path, show: Show):
    trial = Tracked(tmp_path, "tensorboard", steps=6, odd=1, wide=5000)
    assert trial.run().code == 0
    for server in show(trial.trial_dir, "odd"):
        assert server.scalars("odd", "attempt") == attempts(6)
        assert [math.isnan(value) for _, value in server.scalars("odd", "odd/nan")] == [True] * 3
        for key, value in {"plus": math.inf, "minus": -math.inf, "flag": 1}.items():
            assert server.scalars("odd", f"odd/{key}") == [(2, value), (3, value), (4, value)]
        for key in ("acc@1", "acc#1", "f1[macro]", "/lead", "a//b", "a/../b", "größe", "k" * 300):
            assert server.scalars("odd", key) == [(2, 2), (3, 3), (4, 4)]
        assert server.tags("scalars", "odd") >= {f"wide/{index}" for index in range(5000)}
        assert server.scalars("odd", "wide/4999") == [(5, 4999)]


def test_reports_that_share_a_step_survive_a_resume_and_a_rewind(tmp_path: Path, show: Show):
    trial = Tracked(tmp_path, "tensorboard")
    trial.run_with_steps(20)
    assert trial.sync("tensorboard").code == 0
    assert baton("rewind", trial.trial_dir, "checkpoint_000010").code == 0
    trial.run_with_steps(20, attempt=2)
    assert "sent 10 reports" in trial.sync("tensorboard").stdout
    assert "sent 0 reports" in trial.sync("tensorboard").stdout

    for server in show(trial.trial_dir, "steps"):
        points = [(step_of(n), n) for n in range(1, 21)]
        shown = points if server.loader == "python" else list(dict(points).items())
        assert server.scalars("steps", "iteration_was") == shown
        assert server.scalars("steps", "only_in_1")[-1] == (150, 1)
        assert server.scalars("steps", "only_in_2")[0] == (150, 1)
        assert server.scalars("steps", "eval/accuracy")[0] == (150, pytest.approx(0.01))
        assert server.texts("steps", "baton/status") == [(300, block("finished"))]


def test_scores_come_in_any_order_and_a_rewind_takes_them_back(
    logdir: Path, servers: dict[str, TensorBoard], show: Show
):
    trial = Tracked(logdir / "scored", "tensorboard")
    name = "scored/test/main/tensorboard"
    trial.run_with_steps(40)
    assert trial.sync("tensorboard").code == 0

    def wait_for(run: str, *iterations: int) -> None:
        points = [(step_of(n), -n) for n in iterations]
        for server in servers.values():
            server.wait_until(lambda s=server: s.scalars(f"{run}/scores", "attempt") == points)

    for iteration, so_far in [(20, [20]), (40, [20, 40]), (10, [10, 20, 40])]:
        trial.score(iteration, -iteration, "attempt")  # The job reports this key too.
        assert trial.send_scores() == ""
        wait_for(name, *so_far)
    for server in servers.values():
        server.wait_until(lambda server=server: "baton/status" in server.tags("text", name))
        assert set(server.scalars(name, "attempt")) == {(step_of(n), 1) for n in range(1, 41)}
    assert "at iteration 40 with 3 added scores" in trial.sync("tensorboard").stdout

    assert baton("rewind", trial.trial_dir, "checkpoint_000020").code == 0
    trial.run_with_steps(40, attempt=2)
    assert "at iteration 40 with 2 added scores" in trial.sync("tensorboard").stdout
    wait_for(name, 10, 20)
    for _ in show(trial.trial_dir, "rewound"):
        wait_for("rewound", 10, 20)


def test_the_job_sends_scores_as_they_come_and_a_torn_file_is_mended(tmp_path: Path, show: Show):
    trial = Tracked(tmp_path, "tensorboard")
    folder = trial.trial_dir / "tensorboard/scores"
    with trial.start(pause_at=150, gate=tmp_path / "gate") as job:
        job.wait_until(lambda: journal_length(trial.trial_dir) == 150)
        trial.score(100, 0.5)
        job.wait_until(folder.exists)
        (tmp_path / "gate").touch()
        assert job.wait().code == 0
    (file,) = folder.iterdir()
    whole = file.read_bytes()
    assert trial.send_scores() == ""
    assert [path.read_bytes() for path in folder.iterdir()] == [whole]

    file.write_bytes(whole[:-3])
    assert trial.send_scores() == ""
    for server in show(trial.trial_dir, "mended"):
        server.wait_until(lambda s=server: s.scalars("mended/scores", "val") == [(100, 0.5)])
