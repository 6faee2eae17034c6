"""Jobs on a real Slurm with two nodes. tests/run-clusters runs these."""

import re
import shlex
import shutil
import subprocess
import tempfile
from pathlib import Path

import pytest

from support.cluster import Cluster
from support.paths import SOURCE_DIR
from support.python import Python
from support.recovery import KILL, PROTECTED
from support.trainee import ENDLESS, Trainee
from support.trial import journal_length, read_journal

SANDBOX = SOURCE_DIR / "tests/tools/slurm-sandbox"
PLAIN_SCRIPT = SOURCE_DIR / "launch/slurm-job.sh"
# It saves only when asked, and at its last step.
SHORT = {"steps": 60, "save_every": 60}
CGROUP = {"SANDBOX_PROCTRACK": "cgroup"}


class Slurm(Cluster):
    def is_idle(self):
        return not self.call("squeue", "--noheader").stdout

    def submit(self, command, *flags, **options):
        return super().submit(command, "--nodes", 2, *flags, **options)

    def submit_plainly(self, command, *flags):
        words = ["sbatch", "--parsable", "-N2", "-n2", "--time=10", *flags, PLAIN_SCRIPT, *command]
        return self.call(*words).stdout.strip()

    def preempt(self):
        self.call("sbatch", "-phigh", "-N2", "-n16", "-o/dev/null", "--wrap=true")

    def break_calls(self, tool, pattern, times):
        """The next calls whose words match `pattern` fail, as when the controller is busy."""
        real = shutil.which(tool, path=self.environment["PATH"])
        Path(real).rename(f"{real}-real")
        Path(real).write_text(f"""#!/bin/sh
            case "$*" in {pattern})
              for i in $(seq {times}); do
                mkdir "$0-$i" 2>&- && echo Socket timed out >&2 && exit 1
              done
            esac
            exec "$0-real" "$@"
        """)
        Path(real).chmod(0o755)

    def in_step(self, flags, *command):
        """From a terminal, without which srun disregards --pty."""
        line = shlex.join(map(str, ["srun", *flags.split(), *command]))
        result = self.call("script", "--quiet", "--return", "-c", line, "/dev/null", check=False)
        print(result.stdout)
        return result

    def ending(self, job):
        """Its state, and how often it was requeued."""
        facts = self.call("scontrol", "show", "job", job).stdout
        return re.search(r"JobState=(\w+)", facts)[1], int(re.search(r"Restarts=(\d+)", facts)[1])


@pytest.fixture
def site():
    """The sandbox's settings. A test may give others as a parameter of this name."""
    return {}


@pytest.fixture
def slurm(tmp_path, monkeypatch, site):
    if site == CGROUP and not Path("/sys/fs/cgroup/freezer").is_dir():
        pytest.skip("proctrack/cgroup needs the freezer of cgroup v1")
    for name, value in site.items():
        monkeypatch.setenv(name, value)
    monkeypatch.setenv("SANDBOX_KILL_WAIT", "30")  # Slurm's default.
    monkeypatch.setenv("SANDBOX_GRACE_TIME", "30")
    # Slurm's sockets need a shorter path than pytest's.
    with tempfile.TemporaryDirectory(prefix="slurm-") as root:
        subprocess.run([SANDBOX, "start", root], stdout=subprocess.DEVNULL, check=True)
        try:
            yield Slurm("slurm", Path(root, "bin"), tmp_path / "it's a $folder")
        finally:
            subprocess.run([SANDBOX, "stop", root], check=True)


@pytest.fixture(params=["submit", "submit_plainly"])
def submit(request, slurm):
    return getattr(slurm, request.param)


def assert_lost_no_step(slurm, trainee=None):
    records = slurm.attempt_records(trainee)
    assert [one["start_iteration"] for one in records[1:]] == [
        one["end_iteration"] for one in records[:-1]
    ]


def test_a_run_outlives_the_time_limit(slurm, submit):
    command = slurm.trainee.command(steps=130, save_every=130, step_ms=500)
    job = submit(command, time="1m") if submit == slurm.submit else submit(command, "--time=1")
    assert slurm.wait().count("stopped by the time limit") == 1
    assert slurm.ending(job) == ("COMPLETED", 1)
    assert slurm.attempts() == ["preempted", "finished"]
    assert_lost_no_step(slurm)
    slurm.trainee.assert_is_as_if_unbroken(2, steps=130, save_every=130)


def test_a_job_that_saves_nothing_in_its_time_is_not_requeued(slurm):
    job = slurm.submit(slurm.trainee.command(steps=ENDLESS, step_ms=500, never_save=1), time="1m")
    assert "this job saved no checkpoint" in slurm.wait()
    assert slurm.ending(job) == ("FAILED", 0)


@pytest.mark.parametrize(
    ("submit", "partition"),
    [
        ("submit", "low"),
        ("submit", "abrupt"),
        ("submit", "doomed"),
        ("submit_plainly", "low"),
        ("submit_plainly", "abrupt"),
    ],
    indirect=["submit"],
)
def test_a_preempted_job_saves_and_is_requeued_once(slurm, submit, partition):
    job = submit(slurm.trainee.command(**SHORT, step_ms=100), f"--partition={partition}")
    slurm.wait_for_training()
    slurm.preempt()
    log = slurm.wait()
    assert slurm.ending(job) == ("COMPLETED", 1)
    assert slurm.attempts() == ["preempted", "finished"]
    assert "result preempted" in log
    assert "result finished" in log
    assert_lost_no_step(slurm)
    slurm.trainee.assert_is_as_if_unbroken(2, **SHORT)


def test_a_job_that_is_preempted_before_it_can_save_is_requeued(slurm):
    leave_once = "[ $SLURM_RESTART_COUNT ] && exit; trap 'exit 75' TERM; echo up; sleep 200 & wait"
    job = slurm.submit(["sh", "-c", leave_once])
    slurm.wait_until(lambda: slurm.log().count("up\n") == 2)
    slurm.preempt()
    slurm.wait()
    assert slurm.ending(job) == ("COMPLETED", 1)


def test_a_killed_rank_is_restarted_within_the_job(slurm):
    die_once = '[ $SLURM_PROCID = 1 ] && mkdir died 2>&- && exec "$@" at=13 do=SIGKILL; exec "$@"'
    command = slurm.trainee.command(steps=30, step_ms=50, rank=1)
    job = slurm.submit(["sh", "-c", die_once, "sh", *command])
    assert "Restart 1." in slurm.wait()
    assert slurm.ending(job) == ("COMPLETED", 0)
    first, second = slurm.attempt_records()
    assert (first["status"], second["status"]) == ("failed", "finished")
    assert second["hosts"] == ["node1", "node2"]
    assert second["start_iteration"] > 0
    slurm.trainee.assert_is_as_if_unbroken(2, steps=30)


def test_a_cancelled_job_saves_and_stays_cancelled(slurm, submit):
    job = submit(slurm.trainee.command(steps=ENDLESS, save_every=0, step_ms=1000))
    slurm.wait_for_training()
    slurm.call("scancel", job)
    assert "go on from checkpoint_" in slurm.wait()
    assert slurm.ending(job) == ("CANCELLED", 0)


def test_a_job_that_is_cancelled_in_its_grace_time_stays_cancelled(slurm):
    job = slurm.submit(slurm.trainee.command(steps=ENDLESS, step_ms=8000))
    slurm.wait_until(lambda: journal_length(slurm.trainee.trial_dir))
    slurm.preempt()
    slurm.wait_until(lambda: re.search(r"STEP .* CANCELLED", slurm.log()))
    slurm.call("scancel", job)
    assert "cancelled, so not requeued" in slurm.wait()
    assert slurm.ending(job) == ("CANCELLED", 0)


def test_baton_stop_does_not_requeue(slurm, submit):
    job = submit(slurm.trainee.command(steps=ENDLESS, step_ms=100))
    slurm.wait_for_training()
    slurm.call("baton", "stop", slurm.trainee.trial_dir)
    slurm.wait()
    assert slurm.ending(job)[1] == 0
    assert slurm.attempts() == ["preempted"]


@pytest.mark.parametrize("code", [1, 2])
def test_a_failed_job_is_not_requeued(slurm, code):
    job = slurm.submit(["sh", "-c", f"exit {code}"], "--max-restarts", 0)
    slurm.wait()
    assert slurm.ending(job) == ("FAILED", 0)
    assert f"ExitCode={code}:0" in slurm.call("scontrol", "show", "job", job).stdout


def test_an_array_makes_one_trial_for_each_index_and_requeues_each_alone(slurm, submit):
    trainees = [Trainee(slurm.trainee.storage, str(index)) for index in range(3)]
    job = submit(slurm.trainee.command(**SHORT, step_ms=100, trial=""), "--array=0-2")
    slurm.wait_for_training(trainees[2])
    slurm.call("scancel", "--signal=USR1", f"{job}_2")  # The one that has the array's own id.
    slurm.wait()
    assert len(slurm.logs()) == 3
    assert [slurm.ending(f"{job}_{index}")[1] for index in range(3)] == [0, 0, 1]
    assert [slurm.attempts(one) for one in trainees] == [
        ["finished"],
        ["finished"],
        ["preempted", "finished"],
    ]
    for trainee in trainees:
        trainee.assert_is_as_if_unbroken(2, **SHORT)


def test_a_job_that_an_array_submits_is_no_part_of_it(slurm):
    inner = ["baton", "submit", "-n1", "--time=1h", "--", *slurm.trainee.command(trial="")]
    slurm.call("sbatch", "--array=5", "--cpus-per-task=4", "--wrap", shlex.join(map(str, inner)))
    slurm.wait()
    assert slurm.attempts() == ["finished"]  # In the trial "main".


def test_odd_words_arrive_unchanged(slurm):
    slurm.assert_passes_odd_words()


def test_slurm_grants_what_was_asked(slurm):
    flags = ["--cpus-per-rank=3", "--memory-per-node=0.5G", "--directive=--comment='a b'"]
    job = slurm.submit(["sh", "-c", "echo $SLURM_CPUS_PER_TASK on $(hostname)"], *flags, time="1d")
    assert sorted(slurm.wait().splitlines()) == ["3 on node1", "3 on node2"]
    facts = slurm.call("scontrol", "show", "job", job).stdout
    for fact in ("TimeLimit=1-00:00:00", "MinMemoryNode=512M", "Comment=a b"):
        assert fact in facts


def test_baton_run_fills_the_slots_of_hosts_in_order(slurm):
    run = "baton run -n 4 --hosts node2:3,node1:3 -- sh -c 'echo $SLURM_PROCID $(hostname)'"
    slurm.call("sbatch", "-N2", "--ntasks-per-node=4", "--wrap", run)
    ranks = sorted(line for line in slurm.wait().splitlines() if line[0].isdigit())
    assert ranks == ["0 node2", "1 node2", "2 node2", "3 node1"]


def test_slurms_refusal_is_one_line(slurm):
    words = ["baton", "submit", "-n2", "--time=1h", "--partition=none", "--", "true"]
    result = slurm.call(*words, check=False)
    assert (result.returncode, result.stderr.count("\n")) == (1, 1)
    assert "invalid partition" in result.stderr


def test_flags_win_over_the_variables_of_a_site(slurm):
    slurm.environment |= {
        "SBATCH_PARTITION": "high",
        "SBATCH_TIMELIMIT": "5",
        "SBATCH_NO_REQUEUE": "1",
        "SBATCH_EXPORT": "NONE",
        "SBATCH_JOB_NAME": "theirs",
        "SBATCH_OUTPUT": "theirs.txt",
        "SBATCH_ERROR": "theirs.txt",
        "SBATCH_MEM_PER_CPU": "1M",
        "SBATCH_ACCOUNT": "site",
        "SBATCH_OVERCOMMIT": "1",
        "GREETING": "hello",
    }
    flags = ["--partition=abrupt", "--memory-per-node=64M", "--directive=-A 'my l'\\ab # why"]
    job = slurm.submit(["sh", "-c", "echo $GREETING $SLURM_OVERCOMMIT >&2"], *flags, time="1h")
    assert slurm.wait() == "hello 1\n" * 2, "a variable that no flag contradicts still holds"
    facts = slurm.call("scontrol", "show", "job", job).stdout
    for fact in ("Partition=abrupt", "TimeLimit=01:00:00", "Requeue=1", "JobName=sh"):
        assert fact in facts
    assert "MinMemoryNode=64M" in facts
    assert "Account=my lab " in facts


@pytest.mark.parametrize(
    ("flags", "launcher"),
    [
        ("--pty", "srun"),
        ("-c4 --pty", "srun"),
        ("-N2 -n2 --mpi=pmix --cpu-bind=none --label", "srun"),
        ("-N2 -n2 --mpi=pmix --pty", "mpirun"),
    ],
)
def test_baton_run_works_inside_a_step(slurm, flags, launcher):
    once = ["sh", "-c", '[ "$SLURM_PROCID" != 0 ] || exec "$@"', "-"]
    run = ["baton", "run", "-n", 2, "--launcher", launcher, "--", *slurm.trainee.command()]
    assert slurm.in_step(flags, *once, *run).returncode == 0
    assert [one["world_size"] for one in slurm.attempt_records()] == [2]


def test_a_job_that_a_step_submits_takes_nothing_from_it(slurm):
    report = "echo ${SLURM_CPUS_PER_TASK-none} $SLURM_MPI_TYPE ${SRUN_CPUS_PER_TASK-none}"
    slurm.environment["SRUN_CPUS_PER_TASK"] = "4"
    submit = ["baton", "submit", "-n2", "--nodes=2", "--time=1h", "--", "sh", "-c", report]
    assert slurm.in_step("--label --mpi=pmi2 --cpu-bind=mask_cpu:1", *submit).returncode == 0
    assert slurm.wait() == "none pmix none\n" * 2


@pytest.mark.parametrize(
    ("site", "plugin"), [({}, "pmix"), ({"SANDBOX_CONF": "MpiDefault=pmi2"}, "pmi2")]
)
def test_the_sites_mpi_plugin_is_not_overridden(slurm, plugin):
    slurm.submit(["printenv", "SLURM_MPI_TYPE"])
    assert slurm.wait().split() == [plugin] * 2


def test_a_program_alone_in_an_allocation_is_not_taken_for_one_of_its_tasks(slurm):
    at_the_terminal = ["sh", "-c", '[ ! -t 0 ] || "$@"', "-", *slurm.trainee.command()]
    assert slurm.in_step("-n2 --pty", *at_the_terminal).returncode == 0
    slurm.call("sbatch", "-n2", "--wrap", shlex.join(map(str, slurm.trainee.command(steps=30))))
    slurm.wait()
    assert slurm.attempts() == ["finished", "finished"]


def test_torchrun_under_srun_is_refused(slurm, tmp_path):
    torchrun = Python(tmp_path, "frameworks").executable.with_name("torchrun")
    flags = ["--master-addr=127.0.0.1", "--nproc-per-node=2", "--no-python"]
    result = slurm.in_step("--mpi=pmix", torchrun, *flags, *slurm.trainee.command())
    assert "Otherwise run: baton run -n 2 -- " in result.stdout
    assert not slurm.trainee.storage.exists()


@pytest.mark.parametrize("partition", ["low", "abrupt"])
@pytest.mark.parametrize("site", [{}, CGROUP], ids=["linuxproc", "cgroup"])
def test_a_program_inside_a_script_saves_when_it_is_preempted(slurm, partition):
    command = slurm.trainee.command(steps=12, save_every=12, step_ms=1000)
    job = slurm.submit(["sh", "-c", '"$@"; exit $?', "-", *command], f"--partition={partition}")
    slurm.wait_for_training()
    slurm.preempt()
    slurm.wait()
    assert slurm.ending(job) == ("COMPLETED", 1)
    assert slurm.attempts() == ["preempted", "finished"]
    assert_lost_no_step(slurm)


def test_a_rank_has_its_input_and_can_terminate_its_children(slurm):
    script = """if True:
        import multiprocessing, subprocess
        child = subprocess.Popen(["sleep", "100"])
        child.terminate()
        multiprocessing.Pool(1).terminate()
        print(input(), child.wait())"""
    run = ["baton", "run", "--", "/usr/bin/python3", "-c", script]
    result = slurm.call("salloc", "-n1", "sh", "-c", 'echo typed | "$@"', "-", *run)
    assert result.stdout == "typed -15\n"


def test_a_busy_controller_and_a_users_filters_do_not_end_the_requeues(slurm, submit):
    slurm.environment["SQUEUE_PARTITION"] = "low"
    slurm.break_calls("squeue", "*State*|*%T*", 1)
    slurm.break_calls("scontrol", "requeue*", 2)
    job = submit(slurm.trainee.command(**SHORT, step_ms=100), "--partition=abrupt")
    del slurm.environment["SQUEUE_PARTITION"]
    slurm.wait_for_training()
    slurm.call("scancel", "--batch", "--signal=USR1", job)  # As --signal=B:USR1 does.
    slurm.wait()
    assert slurm.ending(job) == ("COMPLETED", 1)
    assert slurm.attempts() == ["preempted", "finished"]


def test_the_plain_script_uses_and_requeues_all_of_a_heterogeneous_job(slurm):
    command = slurm.trainee.command(**SHORT, step_ms=100)
    job = slurm.call("sbatch", "--parsable", "-n1", ":", "-n2", PLAIN_SCRIPT, *command).stdout
    slurm.wait_for_training()
    slurm.call("scancel", "--batch", "--signal=USR1", job.strip())
    slurm.wait()
    assert slurm.attempts() == ["preempted", "finished"]
    assert [one["world_size"] for one in slurm.attempt_records()] == [3, 3]


@pytest.mark.parametrize("flags", [[], ["--standby"]], ids=["plain", "standby"])
@pytest.mark.parametrize("site", [{}, CGROUP], ids=["linuxproc", "cgroup"])
@pytest.mark.parametrize("victim", [0, 1])
def test_a_killed_rank_is_rescued_and_the_restart_does_not_wait_for_kill_wait(slurm, flags, victim):
    options = PROTECTED | {"step_ms": 200, "steps": 30, "save_every": 30}
    kill = KILL | {"at": 25, "rank": victim}
    slurm.submit(slurm.trainee.command(**options | kill), "--set", "recovery.interval=1h", *flags)
    log = slurm.wait()
    assert slurm.attempts() == ["failed", "finished"]
    assert f"rank {victim} on node{victim + 1} was killed by SIGKILL" in log
    assert "the standby has ended" not in log
    assert_lost_no_step(slurm)
    last, first = (line["time"] for line in read_journal(slurm.trainee.trial_dir)[23:25])
    print(f"from the kill to the next step: {first - last - 0.2:.2f} s")
    assert first - last < 30  # KillWait.
    slurm.trainee.assert_is_as_if_unbroken(2, **options | {"step_ms": 0})


def test_a_job_goes_on_without_a_node_that_is_down(slurm):
    options = PROTECTED | {"per_rank": 0, "steps": 400, "save_every": 400}
    slurm.submit(slurm.trainee.command(**options), "--min-ranks", 1)
    slurm.wait_until(lambda: journal_length(slurm.trainee.trial_dir) > 50)
    slurm.call("scontrol", "update", "NodeName=node2", "State=DOWN", "Reason=test")
    assert "which leaves 1 rank" in slurm.wait()
    last = slurm.attempt_records()[-1]
    assert (last["status"], last["world_size"]) == ("finished", 1)
    assert last["start_iteration"] > 0
