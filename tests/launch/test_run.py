"""`baton run` under real mpirun."""

import json
import os
import signal
from pathlib import Path

import pytest

from support.job import Job, run
from support.paths import program
from support.supervised import SANDBOX, baton_run, on_hosts, processes_naming, remarks
from support.trainee import ENDLESS, Trainee
from support.trial import checkpoints, journal_length, read_journal, read_run


def owner_pid(job, trainee, other_than=None):
    """Rank 0's process, once it has saved."""

    def find():
        for path in trainee.trial_dir.glob(".owner-*"):
            try:
                pid = json.loads(path.read_text())["pid"]
            except (FileNotFoundError, ValueError):
                continue
            if pid != other_than and checkpoints(trainee.trial_dir):
                return pid
        return None

    return job.wait_until(find)


def shared_memory_of(job):
    return list(Path("/dev/shm").glob(f"baton-*-{job.pid}-*"))


def test_a_job_that_finishes_prints_only_its_own_output(tmp_path):
    outcome = run(baton_run(Trainee(tmp_path).command(), ranks=5))
    assert (outcome.code, outcome.stderr) == (0, "")
    assert outcome.stdout == "result finished latest 20\n" * 5


def test_arguments_and_standard_error_arrive_unchanged():
    words = ["a b", "", '"', "'", "$HOME", "x\ny", ":", "-n", "--", "--mca", "a", "b", "*", "\\"]
    script = (
        "import json, sys; print(json.dumps(sys.argv[1:])); sys.stderr.write('-' * 74 + '\\nx')"
    )
    outcome = run(baton_run(["/usr/bin/python3", "-c", script, *words], ranks=1))
    assert json.loads(outcome.stdout) == words
    assert outcome.stderr == "-" * 74 + "\nx"


def test_ranks_are_not_confined_to_one_core_unless_asked():
    cpus = len(os.sched_getaffinity(0))
    count = ["/usr/bin/python3", "-c", "import os; print(len(os.sched_getaffinity(0)))"]
    assert run(baton_run(count, ranks=1)).stdout == f"{cpus}\n"
    bound = ["--launcher-flag=--bind-to", "--launcher-flag", "hwthread"]
    assert run(baton_run(count, *bound, ranks=1)).stdout == "1\n"


@pytest.mark.parametrize("number", [signal.SIGTERM, signal.SIGINT, signal.SIGHUP, signal.SIGUSR1])
def test_a_signal_becomes_a_saved_stop(tmp_path, number):
    trainee = Trainee(tmp_path)
    # Steps this long would not survive the 2 s that mpirun allows after SIGTERM.
    step_ms = 1500 if number == signal.SIGTERM else 10
    with Job(baton_run(trainee.command(steps=ENDLESS, save_every=0, step_ms=step_ms))) as job:
        job.wait_until(lambda: journal_length(trainee.trial_dir))
        os.killpg(job.pid, number)  # As a terminal does.
        os.killpg(job.pid, number)
        outcome = job.wait()

    assert outcome.code == 75
    assert list(checkpoints(trainee.trial_dir)) == [len(read_journal(trainee.trial_dir))]
    assert len(outcome.stderr.splitlines()) == 2, "one line of baton run's, and one of rank 0's"
    assert not processes_naming(tmp_path)


def test_a_stop_reaches_a_program_inside_a_script(tmp_path):
    trainee = Trainee(tmp_path)
    command = trainee.command(steps=ENDLESS, save_every=0, step_ms=10)
    with Job(baton_run(["bash", "-c", '"$@"; exit $?', "-", *command])) as job:
        job.wait_until(lambda: journal_length(trainee.trial_dir))
        job.signal(signal.SIGTERM)
        assert job.wait().code == 75
    assert checkpoints(trainee.trial_dir)


def test_sigterm_stops_a_program_that_never_saves(tmp_path):
    trainee = Trainee(tmp_path)
    command = trainee.command(steps=ENDLESS, never_save=1, step_ms=10, stop_timeout=0.2)
    with Job(baton_run(command)) as job:
        job.wait_until(lambda: journal_length(trainee.trial_dir))
        job.signal(signal.SIGTERM)
        assert job.wait().code == 75
    assert read_run(trainee.trial_dir)["status"] == "preempted"


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGQUIT])
def test_a_job_that_has_not_reached_fit_is_just_ended(tmp_path, number):
    script = 'touch "$0/started"; while sleep 1; do :; done'
    with Job(baton_run(["sh", "-c", script, tmp_path])) as job:
        job.wait_until((tmp_path / "started").exists)
        job.signal(number)
        assert job.wait().code == 75
    assert not processes_naming(tmp_path)


def test_killed_ranks_and_a_killed_mpirun_are_restarted_and_leave_nothing(tmp_path):
    trainee = Trainee(tmp_path)
    command = ["env", "-u", "OMPI_MCA_btl_vader_backing_directory"]  # The harness sets it.
    with Job([*command, *baton_run(trainee.command(steps=150, step_ms=20))]) as job:
        first = owner_pid(job, trainee)
        assert list(shared_memory_of(job)[0].glob("vader_segment*"))
        os.kill(first, signal.SIGKILL)

        second = owner_pid(job, trainee, other_than=first)
        mpirun = int(Path(f"/proc/{second}/stat").read_text().rpartition(")")[2].split()[1])
        os.kill(mpirun, signal.SIGKILL)
        outcome = job.wait()
        assert not shared_memory_of(job)

    assert outcome.code == 0
    assert remarks(outcome)[0] == "baton: the job was killed by SIGKILL. Restart 1."
    assert len(remarks(outcome)) == 2
    assert not processes_naming(tmp_path)
    trainee.assert_is_as_if_unbroken(ranks=2, steps=150)


def test_a_process_that_a_rank_leaves_behind_is_ended(tmp_path):
    script = 'setsid sh -c "while sleep 1; do :; done" "$0" </dev/null >/dev/null 2>&1 &'
    assert run(baton_run(["sh", "-c", script, tmp_path], ranks=1)).code == 0
    assert not processes_naming(tmp_path)


def test_the_ranks_do_not_outlive_a_killed_baton_run(tmp_path):
    trainee = Trainee(tmp_path)
    with Job(baton_run(trainee.command(steps=ENDLESS, step_ms=10))) as job:
        owner_pid(job, trainee)
        job.signal(signal.SIGKILL)
        job.wait()
        with Job(["sleep", "60"]) as clock:
            clock.wait_until(lambda: not processes_naming(tmp_path))
        assert run(baton_run(["true"])).code == 0
        assert not shared_memory_of(job), "the next baton run clears up after it"


def test_a_refusal_is_not_restarted(tmp_path):
    outcome = run(baton_run(Trainee(tmp_path).command(keep=0)))
    assert outcome.code == 2
    (line,) = outcome.stderr.splitlines()
    assert "checkpoints.keep is 0" in line


def test_it_backs_off_and_gives_up_on_a_job_that_makes_no_progress(tmp_path):
    trainee = Trainee(tmp_path)
    outcome = run(baton_run(trainee.command(at=8, rank=1, do="throw"), "--max-restarts", 100))

    assert outcome.code == 1
    assert [line.rpartition(". ")[2] for line in remarks(outcome)] == [
        "Restart 1.",
        "Restart 2 in 1 s.",
        "Restart 3 in 4 s.",
        "Giving up, since 3 restarts in a row got the run no further.",
    ]
    attempts = read_run(trainee.trial_dir)["attempts"]
    assert len(attempts) == 4
    assert attempts[3]["started"] - attempts[2]["ended"] >= 4


@pytest.mark.parametrize(("limit", "code", "attempts"), [(None, 0, 6), (2, 1, 3), (0, 1, 1)])
def test_a_job_that_makes_progress_is_restarted_up_to_the_limit(tmp_path, limit, code, attempts):
    trainee = Trainee(tmp_path)
    # Each attempt goes 5 steps further and then fails, until the sixth.
    script = 'echo >>"$0"; n=$(wc -l <"$0"); "$@" steps=$((5 * n)) && test "$n" = 6'
    flags = [] if limit is None else ["--max-restarts", limit]
    command = ["sh", "-c", script, tmp_path / "count", *trainee.command()]
    assert run(baton_run(command, *flags, ranks=1)).code == code
    assert len(read_run(trainee.trial_dir)["attempts"]) == attempts


def test_a_job_that_starts_over_each_time_makes_no_progress(tmp_path):
    script = 'exec "$@" trial=$$'
    command = ["sh", "-c", script, "-", *Trainee(tmp_path).command(at=8, do="throw")]
    assert run(baton_run(command, ranks=1)).code == 1
    assert len(list((tmp_path / "test").iterdir())) == 4


def test_a_program_whose_errors_go_to_a_file_is_still_heard(tmp_path):
    command = Trainee(tmp_path).command(steps=ENDLESS, time_limit=0)
    redirected = ["sh", "-c", 'exec "$@" 2>"$0"', tmp_path / "log", *command]
    assert run(baton_run(redirected, "--unsaved-exit-code", 9, ranks=1)).code == 75
    assert "[baton run" not in (tmp_path / "log").read_text()


def test_sigterm_ends_a_program_that_goes_on_after_fit(tmp_path):
    script = '"$@"; touch "$0/after"; while sleep 1; do :; done'
    with Job(
        baton_run(["sh", "-c", script, tmp_path, *Trainee(tmp_path).command()], ranks=1)
    ) as job:
        job.wait_until((tmp_path / "after").exists)
        job.signal(signal.SIGTERM)
        assert job.wait().code == 75
    assert not processes_naming(tmp_path)


def test_baton_stop_ends_a_stuck_job_which_is_not_restarted(tmp_path):
    trainee = Trainee(tmp_path)
    command = trainee.command(at=8, rank=-1, do="sleep", stop_timeout=0)
    with Job(baton_run(command, "--stopped-exit-code", 9)) as job:
        owner_pid(job, trainee)
        job.wait_until(lambda: journal_length(trainee.trial_dir) == 7)
        assert run([program("baton"), "stop", trainee.trial_dir]).code == 0
        assert job.wait().code == 9
    assert len(read_run(trainee.trial_dir)["attempts"]) == 1


def test_the_time_limit_holds_across_restarts(tmp_path):
    trainee = Trainee(tmp_path)
    # The first launch uses up the time, so the second may take only the one step that it must.
    script = 'test -e "$0" || { touch "$0"; sleep 2; exit 1; }; exec "$@"'
    command = ["sh", "-c", script, tmp_path / "tried", *trainee.command(steps=ENDLESS, step_ms=10)]
    assert run(baton_run(command, "--time-limit", "2s", ranks=1)).code == 75
    assert list(checkpoints(trainee.trial_dir)) == [1]


def test_two_hosts_with_no_shared_storage_train_save_and_resume(tmp_path):
    storage = tmp_path / "runs"
    storage.mkdir()
    trainee = Trainee(storage, "from-a-flag")
    options = {"elements": 300_000, "steps": 10}
    # On the second host the storage is an empty folder. The first launch is killed after a save.
    script = """
        test "$(hostname)" = node0 || mount -t tmpfs none "$0"
        test "$GREETING" = "a b" || exit 2
        test ! -e "$0/../killed-$OMPI_COMM_WORLD_RANK" || exec "$@"
        touch "$0/../killed-$OMPI_COMM_WORLD_RANK"
        exec "$@" at=8 rank=-1 do=durable_then_SIGKILL"""
    rank = [
        "unshare",
        "--mount",
        "sh",
        "-ec",
        script,
        storage,
        *Trainee(storage).command(**options),
    ]
    flags = ["--hostfile", f"{SANDBOX}/hostfile", "--trial", trainee.trial, "--env", "GREETING=a b"]
    with on_hosts(tmp_path, rank, *flags) as job:
        outcome = job.wait()

    assert outcome.code == 0
    attempts = read_run(trainee.trial_dir)["attempts"]
    assert [(one["start_iteration"], one["hosts"]) for one in attempts] == [
        (0, ["node0", "node1"]),
        (5, ["node0", "node1"]),
    ]
    trainee.assert_is_as_if_unbroken(ranks=2, **options)


@pytest.mark.parametrize(
    ("words", "cause"),
    [
        (["-n", 2, "--", "no-such-program"], 'the program "no-such-program" is not on the PATH'),
        (["-n", 2, "--", "./no/such"], 'the program "./no/such" does not exist'),
        (["-n", 2, "--", "/etc/passwd"], "is not an executable file"),
        (["-n", 2, "--launcher", "no-mpi", "--", "true"], 'launcher "no-mpi" is not on the PATH'),
        (["-n", 2], "no program was given"),
        (["--", "true"], "-n must give the number of ranks"),
        (["-n", 0, "--", "true"], "--ranks"),
        (["-n", 2, "--time-limit", "soon", "--", "true"], '"soon" is not a duration'),
        (["-n", 2, "--set", "keep=1", "--", "true"], 'Did you mean "checkpoints.keep"?'),
        (["-n", 2, "--trial", "../up", "--", "true"], 'the trial name "../up" contains "/"'),
        (["-n", 2, "--config", "none.toml", "--", "true"], "none.toml does not exist"),
        (["-n", 2, "--env", "NO_SUCH", "--", "true"], "there is no such variable"),
    ],
)
def test_a_bad_command_line_gives_one_line(words, cause):
    outcome = run([program("baton"), "run", *words])
    assert (outcome.code, outcome.stdout) == (2, "")
    (line,) = outcome.stderr.splitlines()
    assert cause in line
