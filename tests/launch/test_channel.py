"""What `baton run` knows and does through its channel to the ranks, and with their output."""

import os
import shutil
import signal
import socket
import textwrap
import time
from pathlib import Path

import pytest

from support.job import Job, run
from support.paths import program
from support.python import Python
from support.supervised import baton_run, on_hosts, processes_naming, remarks
from support.trainee import ENDLESS, Trainee
from support.trial import checkpoints, journal_length, read_run

HEAD = """
import multiprocessing, os, signal, subprocess, sys, threading, time
from pathlib import Path
import baton
from baton import session

config = baton.RunConfig(trackers=[])
state = baton.State().replicated("x", [1])

def loop(step=lambda: None, before_save=lambda: None):
    while True:
        time.sleep(0.01)
        step()
        if session.should_checkpoint():
            before_save()
        session.report({}, state if session.should_checkpoint() else None)

def sleeper():
    return subprocess.Popen([sys.executable, "-c", "import time; time.sleep(999)", __file__])
"""
MPICH = ["--launcher", "mpiexec.mpich"]


class Script(Python):
    def command(self, text, *flags, ranks=2):
        file = self.folder / "script.py"
        file.write_text(HEAD + textwrap.dedent(text))
        return baton_run([self.executable, file], *flags, ranks=ranks)

    def job(self, command):
        return Job(command, env=self.env, cwd=self.folder)

    def outcome(self, *arguments, **options):
        with self.job(self.command(*arguments, **options)) as job:
            return job.wait()

    def wait_for_a_report(self, job):
        job.wait_until(lambda: journal_length(self.trial_dir))


@pytest.fixture
def script(tmp_path):
    return Script(tmp_path)


def named(name, folder):
    """The processes of that program which have the folder in their arguments."""
    pids = processes_naming(folder)
    return [pid for pid in pids if Path(f"/proc/{pid}/comm").read_text() == f"{name}\n"]


def process_state(pid):
    return Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()[0]


@pytest.mark.parametrize("number", [signal.SIGTERM, signal.SIGUSR1])
def test_a_ranks_children_live_until_it_has_saved(script, number):
    text = """
    def train():
        child = sleeper()
        with multiprocessing.get_context("spawn").Pool(1) as pool:
            worker = pool.apply(os.getpid)

            def check():
                time.sleep(0.5)
                assert (child.poll(), pool.apply(os.getpid)) == (None, worker)

            loop(before_save=check)

    if __name__ == "__main__":
        sys.exit(baton.fit(config, train).exit_code())
    """
    with script.job(script.command(text)) as job:
        script.wait_for_a_report(job)
        job.signal(number)
        assert job.wait().code == 75
    assert checkpoints(script.trial_dir)
    assert not processes_naming(script.folder)


@pytest.mark.parametrize(
    "reader", ["2>&1 | tee log", "| head -n 1", "2>unread", ">unread 2>&1", ">/dev/full"]
)
def test_a_stop_saves_whatever_becomes_of_the_output(script, reader):
    text = """
    def chatter():
        for stream in (sys.stdout, sys.stderr):
            print("x" * 20_000, file=stream, flush=True)

    def much_chatter():
        for _ in range(500):
            chatter()

    sys.exit(baton.fit(config, lambda: loop(chatter, much_chatter)).exit_code())
    """
    os.mkfifo(script.folder / "unread")
    unread = os.open(script.folder / "unread", os.O_RDWR)
    shell = f'trap : INT; exec 2>/dev/null; "$@" {reader}; exit "${{PIPESTATUS[0]}}"'
    with script.job(["bash", "-c", shell, "-", *script.command(text)]) as job:
        job.wait_until(lambda: journal_length(script.trial_dir) > 10)
        os.killpg(job.pid, signal.SIGINT)  # As Ctrl-C does.
        assert job.wait().code == 75
    os.close(unread)
    assert checkpoints(script.trial_dir)
    assert len(read_run(script.trial_dir)["attempts"]) == 1


def test_a_slow_reader_gets_every_byte():
    count = 40_000_000
    command = baton_run(["sh", "-c", f"head -c {count} /dev/zero | tr '\\0' x"], ranks=1)
    outcome = run(["bash", "-c", '"$@" | (sleep 2; wc -c)', "-", *command])
    assert outcome.stdout == f"{count}\n"


@pytest.mark.parametrize(
    "linger",
    [
        "threading.Thread(target=time.sleep, args=[999]).start()",
        "multiprocessing.Process(target=time.sleep, args=[999]).start()",
        "sleeper()",
    ],
)
def test_a_failure_is_restarted_whatever_it_leaves_running(script, linger):
    text = f"""
    def train():
        if not session.get_checkpoint():
            session.report({{}}, state)
            session.wait_for_checkpoint()
            {linger}
            raise ValueError("the loss exploded")

    sys.exit(baton.fit(config, train).exit_code())
    """
    outcome = script.outcome(text)
    assert outcome.code == 0
    assert "baton: the job failed with exit code 1. Restart 1." in remarks(outcome)
    assert not processes_naming(script.folder)


def test_a_job_ends_when_its_ranks_have(script):
    assert script.outcome("sys.exit(baton.fit(config, sleeper).exit_code())").code == 0
    assert not processes_naming(script.folder)


def test_a_finished_programs_thread_and_the_script_around_it_may_take_their_time(script):
    text = """
    baton.fit(config, print)
    threading.Timer(6, Path("thread").touch).start()
    """
    *start, python, file = script.command(text, ranks=1)
    with script.job([*start, "sh", "-c", '"$@"; sleep 8; touch script', "-", python, file]) as job:
        assert job.wait().code == 0
    assert (script.folder / "thread").exists()
    assert (script.folder / "script").exists()


def test_a_rank_may_become_another_program_after_fit(script):
    text = """
    baton.fit(config, print)
    os.execvp("sh", ["sh", "-c", "sleep 8; touch uploaded"])
    """
    unfinalized = ["--env", "OMPI_MCA_orte_allowed_exit_without_sync=1"]
    assert remarks(script.outcome(text, *unfinalized, ranks=1)) == []
    assert (script.folder / "uploaded").exists()


@pytest.mark.parametrize(
    ("lines", "code"),
    [
        ("baton.fit(config, lambda: 1 / 0).error; sys.exit(0)", 0),
        ("baton.fit(config, print); sys.exit('the evaluation failed')", 1),
        ("raise SystemExit(baton.fit(config, lambda: 1 / 0).exit_code())", 1),
    ],
)
def test_only_a_script_that_fails_leaves_its_threads_behind(script, lines, code):
    text = f"threading.Timer(9, Path('thread').touch).start(); {lines}"
    assert script.outcome(text, "--max-restarts", 0, ranks=1).code == code
    assert (script.folder / "thread").exists() == (code == 0)


def test_a_forked_child_that_throws_is_no_rank(tmp_path):
    trainee = Trainee(tmp_path)
    outcome = run(baton_run(trainee.command(at=8, rank=1, do="fork_and_throw")))
    assert outcome.code == 0
    assert outcome.stderr == "a forked child has failed: the child's own error\n"
    trainee.assert_is_as_if_unbroken(ranks=2)


@pytest.mark.parametrize("how", ["SIGTERM", "SIGUSR1", "baton stop", "time limit"])
def test_a_stop_of_the_job_ends_all_later_fits(script, how):
    text = """
    for config.trial in ("main", "second", "third"):
        result = baton.fit(config, loop)
        print(result.status)
    sys.exit(result.exit_code())
    """
    flags = ["--time-limit", "3s"] if how == "time limit" else []
    with script.job(script.command(text, *flags)) as job:
        script.wait_for_a_report(job)
        if how == "baton stop":
            assert run([program("baton"), "stop", script.trial_dir]).code == 0
        elif not flags:
            job.signal(signal.Signals[how])
        outcome = job.wait()
    assert (outcome.code, outcome.stdout.count("preempted")) == (75, 6)
    assert [path.name for path in script.trial_dir.parent.iterdir()] == ["main"]


def test_a_script_that_loses_the_exit_code_does_not_make_a_stopped_job_finished(tmp_path):
    command = ["sh", "-c", '"$@" | cat', "-", *Trainee(tmp_path).command(steps=ENDLESS)]
    assert run(baton_run(command, "--time-limit", "1s", ranks=1)).code == 75


def test_a_library_that_leaves_by_system_exit_after_sigterm_has_not_finished(script):
    text = """
    def train():
        signal.signal(signal.SIGTERM, lambda *_: sys.exit())
        session.report({})
        if session.get_world_rank() == 1:
            os.kill(os.getpid(), signal.SIGTERM)
        loop()

    sys.exit(baton.fit(config, train).exit_code())
    """
    assert script.outcome(text).code == 75
    assert read_run(script.trial_dir)["status"] == "preempted"


def test_sigterm_under_mpich_has_the_stop_timeout(tmp_path):
    # One rank, since Baton is built for Open MPI.
    trainee = Trainee(tmp_path)
    command = trainee.command(steps=ENDLESS, never_save=1, step_ms=10, stop_timeout=0.2)
    with Job(baton_run(command, *MPICH, ranks=1)) as job:
        job.wait_until(lambda: journal_length(trainee.trial_dir))
        job.signal(signal.SIGTERM)
        assert job.wait().code == 75
    assert "stop_timeout" in read_run(trainee.trial_dir)["attempts"][0]["reason"]


def test_ctrl_z_suspends_the_ranks_and_the_pause_is_neither_a_step_nor_a_hang(script):
    text = """
    def train():
        Path(f"pids-{session.get_world_rank()}").write_text(f"{os.getpid()} {sleeper().pid}")
        while not session.report({"end": baton.sum(int(Path("enough").exists()))})["end"]:
            assert not session.should_checkpoint()
            time.sleep(0.01)

    # Two more steps as long as the pause would not fit.
    config.time_limit, config.hang_timeout, config.step_timeout = 14, 2, 2
    sys.exit(baton.fit(config, train).exit_code())
    """
    with script.job(script.command(text, "--max-restarts", 0)) as job:
        job.wait_until(lambda: journal_length(script.trial_dir) > 3)
        files = script.folder.glob("pids-*")
        pids = [job.pid, *(pid for file in files for pid in file.read_text().split())]
        job.signal(signal.SIGTSTP)
        job.wait_until(lambda: [process_state(pid) for pid in pids] == ["T"] * 5)
        reports = journal_length(script.trial_dir)
        time.sleep(5)  # The pause itself.
        job.signal(signal.SIGCONT)
        job.wait_until(lambda: journal_length(script.trial_dir) > reports + 5)
        (script.folder / "enough").touch()
        assert job.wait().code == 0


def test_ctrl_z_before_fit_holds_the_ranks_at_its_start(script):
    text = """
    Path("started").touch()
    while not Path("go").exists():
        time.sleep(0.01)
    sys.exit(baton.fit(config, loop).exit_code())
    """
    with script.job(script.command(text)) as job:
        job.wait_until((script.folder / "started").exists)
        job.signal(signal.SIGTSTP)
        job.wait_until(lambda: process_state(job.pid) == "T")
        (script.folder / "go").touch()
        time.sleep(4)  # The pause itself.
        assert not script.trial_dir.exists()
        job.signal(signal.SIGCONT)
        script.wait_for_a_report(job)
        job.signal(signal.SIGTERM)
        assert job.wait().code == 75


@pytest.mark.parametrize(
    "line",
    [
        "baton.fit(baton.RunConfig(seed='x'), print)",
        "baton.fit(baton.RunConfig(checkpoints=3), print)",
        "baton.fit(baton.RunConfig(params={'x': object()}), print)",
        "baton.RunConfig(keep=3)",
        "config.checkpoints.kept = 3",
    ],
)
def test_a_setting_that_python_refuses_is_not_restarted(script, line):
    outcome = script.outcome(line)
    assert (outcome.code, remarks(outcome)) == (2, [])


@pytest.mark.parametrize("place", ["inside", "after"])
def test_a_report_after_the_loop_is_no_progress(script, place):
    text = f"""
    def train():
        if checkpoint := session.get_checkpoint():
            checkpoint.restore(state)
        for _ in session.get_dataset_shard().batches(global_size=2, steps=3):
            session.report({{}}, state)
        session.report({{"time": time.time()}}, state)
        assert "{place}" != "inside"

    config.datasets = {{"train": baton.Dataset.range(8)}}
    baton.fit(config, train)
    sys.exit(1)
    """
    outcome = script.outcome(text, ranks=1)
    assert outcome.code == 1
    assert len(read_run(script.trial_dir)["attempts"]) == 4


@pytest.mark.parametrize(("end", "code", "attempts"), [(6, 0, 6), (1000, 1, 14)])
def test_single_reports_with_no_dataset_are_progress_only_so_often(script, end, code, attempts):
    text = f"""
    def train():
        if checkpoint := session.get_checkpoint():
            checkpoint.restore(state)
        session.report({{"time": time.time()}}, state)
        assert checkpoint and checkpoint.iteration() + 1 == {end}

    sys.exit(baton.fit(config, train).exit_code())
    """
    assert script.outcome(text, ranks=1).code == code
    assert len(read_run(script.trial_dir)["attempts"]) == attempts


def test_a_restart_does_not_train_an_earlier_fit_again_in_new_storage(script):
    text = """
    def move_storage():
        os.rename("runs", "moved")
        os.kill(os.getpid(), signal.SIGKILL)

    if baton.fit(config, lambda: session.report({}, state)).exit_code() == 0:
        baton.fit(baton.RunConfig(trial="second", trackers=[]), move_storage)
    sys.exit(2)
    """
    assert "its storage was moved" in script.outcome(text, ranks=1).stderr
    assert not (script.folder / "runs").exists()


@pytest.mark.parametrize("gone", ["the folder", "its checkpoints"])
def test_a_restart_never_starts_over(tmp_path, gone):
    trainee = Trainee(tmp_path / "runs")
    with Job(baton_run(trainee.command(steps=ENDLESS, step_ms=50, save_every=3))) as job:
        job.wait_until(lambda: len(checkpoints(trainee.trial_dir)) > 1)
        if gone == "the folder":
            trainee.storage.rename(tmp_path / "moved")
        else:
            ranks = named("trainee", tmp_path)
            for pid in ranks:
                os.kill(pid, signal.SIGSTOP)
            shutil.rmtree(trainee.trial_dir / "checkpoints")
            os.kill(ranks[0], signal.SIGKILL)
        outcome = job.wait()
    assert outcome.code == 2
    assert "moved, removed or unmounted while the job ran" in outcome.stderr
    assert not checkpoints(trainee.trial_dir)


def test_only_a_rank_can_use_the_channel(tmp_path):
    trainee = Trainee(tmp_path)
    with Job(
        baton_run(trainee.command(steps=ENDLESS, step_ms=10), "--stopped-exit-code", 9)
    ) as job:
        job.wait_until(lambda: journal_length(trainee.trial_dir))
        everyone = processes_naming(tmp_path)
        variables = Path(f"/proc/{named('trainee', tmp_path)[0]}/environ").read_text()
        invitation = variables.partition("BATON_SUPERVISOR_SECRET=")[2].partition("\0")[0]
        password, _, _, _, port, *addresses = invitation.split()
        assert addresses == ["127.0.0.1"]
        assert not any(password in Path(f"/proc/{pid}/cmdline").read_text() for pid in everyone)

        for greeting in (b"", b"0" * 32 + b" 1 1 here\n"):
            with socket.create_connection(("127.0.0.1", int(port)), timeout=30) as stranger:
                stranger.sendall(greeting + b"stop-command 0\n")
                assert stranger.recv(100) == b""
        job.signal(signal.SIGTERM)
        assert job.wait().code == 75


def test_a_stop_reaches_ranks_that_cannot_connect(tmp_path):
    trainee = Trainee(tmp_path)
    cut_off = ["env", "-u", "BATON_SUPERVISOR_SECRET"]
    command = [*cut_off, *trainee.command(steps=ENDLESS, save_every=0, step_ms=10)]
    with Job(baton_run(command, "--unsaved-exit-code", 9)) as job:
        job.wait_until(lambda: journal_length(trainee.trial_dir))
        job.signal(signal.SIGTERM)
        outcome = job.wait()
    assert (outcome.code, "[baton run" in outcome.stderr) == (75, False)


def test_the_channel_reaches_another_host(script):
    # Rank 0 runs on the second host, with no standard error, and a child that a signal would kill.
    text = """
    def train():
        os.dup2(os.open(os.devnull, os.O_WRONLY), 2)
        child = sleeper()
        loop(before_save=lambda: child.poll() is None or 1 / 0)

    sys.exit(baton.fit(config, train).exit_code())
    """
    *_, python, file = script.command(text)
    flags = ["--hosts", "node1", "--unsaved-exit-code", 9, "--env", "PYTHONDONTWRITEBYTECODE"]
    with on_hosts(script.folder, [python, file], *flags, ranks=1, env=script.env) as job:
        script.wait_for_a_report(job)
        os.kill(named("baton", script.folder)[0], signal.SIGTERM)
        assert job.wait().code == 75
    assert read_run(script.trial_dir)["attempts"][0]["hosts"] == ["node1"]
