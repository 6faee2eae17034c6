"""The progress display, in files and on a real terminal, which tmux provides."""

import os
import re
import shlex
import shutil
import subprocess
import time

import pytest

from support.job import run
from support.paths import SOURCE_DIR, program

TIME = r"[\d.]+(us|ms|s)"
# Step N has the loss N, so the two epochs' means are 5.5 and 15.5.
FIRST_SUMMARY = "epoch 1/2 done  train/accuracy 0.5000  train/loss 5.500  valid/accuracy 0.7500"
SECOND_SUMMARY = "epoch 2/2 done  train/accuracy 0.5000  train/loss 15.50  valid/accuracy 0.7500"
BAR = re.compile(r"\d+/\d+  .*\[[#.]+\]|[#.]{3}\]|eta \d|elapsed|epoch \d+/\d+ \d+/")
LAUNCHERS = ["alone", "mpirun", "baton"]


def job(storage, launcher="alone", **options):
    start = {
        "alone": [],
        "mpirun": [SOURCE_DIR / "tests/tools/on-ranks", 2, "--"],
        "baton": [program("baton"), "run", "-n", 2, "--"],
    }[launcher]
    return [*start, program("progress_job"), storage, *(f"{k}={v}" for k, v in options.items())]


def lines_of(storage, **options):
    outcome = run(job(storage, **options))
    assert outcome.code == (75 if "stop_at" in options else 0)
    return outcome.stdout.splitlines()


class Terminal:
    """One window of a tmux server of its own."""

    def __init__(self, folder):
        self.folder = folder

    def tmux(self, *words):
        kept = {k: v for k, v in os.environ.items() if not k.startswith(("BATON_", "SLURM_"))}
        command = ["tmux", "-f", os.devnull, "-S", "tmux-socket", *map(str, words)]
        return subprocess.run(
            command,
            cwd=self.folder,
            env=kept,
            capture_output=True,
            text=True,
            timeout=60,
            check=True,
        ).stdout

    def start(self, command, columns=100, redirect=""):
        words = shlex.join(map(str, command))
        line = f"echo '$'; {words} {redirect}; printf 'exit %s' $?; exec cat"
        self.tmux("new-session", "-d", "-x", columns, "-y", 40, "sh", "-c", line)

    def wait_for(self, pattern):
        """The rows below the prompt, once the screen matches."""
        deadline = time.monotonic() + 60
        while not re.search(pattern, screen := self.tmux("capture-pane", "-p"), re.MULTILINE):
            assert time.monotonic() < deadline, f"no {pattern} in:\n{screen}"
            time.sleep(0.05)
        return screen.rstrip().splitlines()[1:]


@pytest.fixture
def terminal(tmp_path):
    if not shutil.which("tmux"):
        pytest.skip("tmux is not installed")
    window = Terminal(tmp_path)
    yield window
    window.tmux("kill-server")


def test_a_file_gets_the_first_step_and_a_summary_of_each_epoch(tmp_path):
    first, *summaries = lines_of(tmp_path)
    assert re.fullmatch(
        rf"epoch 1/2 1/10  loss 1.000  accuracy 0.5000  lr 0.01  {TIME}/step"
        rf"  elapsed {TIME}  eta {TIME}",
        first,
    )
    for line, start in zip(summaries, [FIRST_SUMMARY, SECOND_SUMMARY], strict=True):
        assert re.fullmatch(rf"{start}  lr 0.01  {TIME}/step  took {TIME}", line)


def test_with_no_interval_every_step_and_batch_has_a_line(tmp_path):
    positions = [line.split("  ")[0] for line in lines_of(tmp_path, epochs=1, line_ms=0)]
    assert positions == [
        *(f"epoch 1/1 {n}/10" for n in range(1, 11)),
        *(f"valid {n}/4" for n in range(1, 5)),
        "epoch 1/1 done",
    ]


def test_a_resume_goes_on_in_the_middle_of_the_epoch(tmp_path):
    lines_of(tmp_path, stop_at=13, step_ms=20)
    first, summary = lines_of(tmp_path)
    found = re.match(r"epoch 2/2 (\d+)/10  loss (\d+)", first)
    assert 4 <= int(found[1]) == int(found[2]) - 10
    assert summary.startswith(SECOND_SUMMARY)
    assert summary.endswith("since the resume")


def test_an_endless_run_has_no_total_and_no_eta(tmp_path):
    lines = lines_of(tmp_path, epochs=0, stop_at=15, line_ms=0)
    steps = [line for line in lines if line.startswith("epoch")]
    assert steps[11].startswith("epoch 2 1/10  loss 11.00")
    assert not any("eta" in line for line in steps)


def test_a_limit_in_steps_shortens_the_last_epoch(tmp_path):
    lines = lines_of(tmp_path, steps=13, evaluate_every=12, line_ms=0)
    assert any(line.startswith("epoch 2/2 3/3  ") for line in lines)
    assert "evaluated at step 12  valid/accuracy 0.7500" in lines
    assert lines[-1].startswith("ended at step 13  loss 13.00")


def test_names_and_values_stay_text(tmp_path):
    first = lines_of(tmp_path, odd=1)[0]
    assert r'a\u001b[2J\u000d{} "b\n\u009b%s\u007f"' in first


@pytest.mark.parametrize("launcher", LAUNCHERS)
@pytest.mark.parametrize("redirect", [">log", "| cat >log"])
def test_output_that_leaves_the_terminal_is_plain(terminal, tmp_path, launcher, redirect):
    terminal.start(job(tmp_path, launcher), redirect=redirect)
    terminal.wait_for("exit 0")
    log = (tmp_path / "log").read_bytes()
    assert re.fullmatch(rb"([ -~]+\n){3}", log)
    assert SECOND_SUMMARY.encode() in log


def test_bars_can_be_switched_off(terminal, tmp_path):
    terminal.start(["env", "BATON_TERMINAL_COLUMNS=0", *job(tmp_path, "baton")])
    assert terminal.wait_for("exit 0")[0].startswith("epoch 1/2 1/10  loss 1.000")


@pytest.mark.parametrize("launcher", LAUNCHERS)
def test_a_terminal_gets_a_bar_and_keeps_only_summaries_and_logs(terminal, tmp_path, launcher):
    terminal.start(job(tmp_path, launcher, step_ms=110, warn_at=3, hold_at=6), columns=160)
    assert re.fullmatch(
        rf"epoch 1/2 5/10  \[#{{11}}\.{{11}}\]  loss 5.000  accuracy 0.5000  lr 0.01  {TIME}/step"
        rf"  elapsed {TIME}  eta {TIME}",
        terminal.wait_for(r"5/10.*eta \S+s$")[-1],
    )
    (tmp_path / "go").touch()
    warning, first, second, _ = terminal.wait_for("exit 0")
    assert re.fullmatch(r"\[baton warning\] \[rank \d\] hot", warning)
    assert first.startswith(FIRST_SUMMARY)
    assert second.startswith(SECOND_SUMMARY)


def test_a_narrow_bar_keeps_the_loss_and_follows_a_resize(terminal, tmp_path):
    terminal.start(job(tmp_path, "baton", step_ms=110, hold_at=3, epochs=1), columns=40)
    rows = terminal.wait_for(r"2/10.*s$")
    assert re.fullmatch(rf"\nepoch 1/1 2/10  loss 2.000  eta {TIME}", "\n".join(rows))
    terminal.tmux("resize-window", "-x", 160)
    (tmp_path / "go").touch()
    summary, _ = terminal.wait_for("exit 0")  # At 40 columns it would be folded.
    assert summary.startswith("epoch 1/1 done")


def test_an_evaluation_has_a_bar(terminal, tmp_path):
    terminal.start(job(tmp_path, step_ms=110, hold_batch=3))
    terminal.wait_for(rf"^valid 2/4  \[#{{7}}\.{{7}}\]  accuracy 0.7500  {TIME}/batch  eta {TIME}$")


def test_baton_run_clears_the_bar_for_a_log_of_many_lines(terminal, tmp_path):
    terminal.start(job(tmp_path, "baton", step_ms=20, warn_at=8, warn_lines=3), columns=160)
    assert terminal.wait_for("exit 0")[:3] == ["[baton warning] [rank 1] hot"] * 3


@pytest.mark.parametrize(
    ("launcher", "ending", "code"),
    [("alone", "stop_at", 75), ("baton", "stop_at", 75), ("alone", "fail_at", 1)],
)
def test_an_early_end_leaves_no_bar(terminal, tmp_path, launcher, ending, code):
    terminal.start(job(tmp_path, launcher, step_ms=20, **{ending: 3}), columns=60)
    rows = terminal.wait_for(f"exit {code}")
    assert rows[-1] == f"exit {code}"
    assert [row for row in rows if BAR.search(row)] == []
