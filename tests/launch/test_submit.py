"""What `baton submit` writes, refuses and prints. No scheduler runs."""

import os
import subprocess

import pytest

from support.cluster import ODD_WORDS
from support.job import run
from support.paths import SOURCE_DIR, program
from support.trainee import ENDLESS, Trainee

PREFIXES = {"slurm": "#SBATCH", "pbs": "#PBS", "lsf": "#BSUB", "sge": "#$"}
EVERYTHING = [
    *("--nodes=2", "--partition=gpu", "--account=lab", "--gpus-per-node=4", "--cpus-per-rank=3"),
    *("--memory-per-node=1.5G", "--array=1-9:2%3", "--log-dir=logs", "--directive=-x y"),
]


@pytest.fixture
def submit(tmp_path):
    """Runs it with only `tmp_path` on the PATH."""

    def call(*flags, scheduler="slurm", ranks=4, time="36h", command=("/bin/true",)):
        chosen = [f"--scheduler={scheduler}"] if scheduler else []
        words = ["submit", *chosen, "-n", str(ranks), f"--time={time}", *flags, "--", *command]
        return subprocess.run(
            [program("baton"), *words],
            cwd=tmp_path,
            env={"PATH": str(tmp_path)},
            capture_output=True,
            text=True,
            timeout=60,
            check=False,
        )

    return call


def add_client(folder, name, body):
    (folder / name).write_text(f"#!/bin/sh\n{body}\n")
    (folder / name).chmod(0o755)


def directives(result, scheduler="slurm"):
    assert result.returncode == 0, result.stderr
    prefix = PREFIXES[scheduler] + " "
    return [line[len(prefix) :] for line in result.stdout.split("\n") if line.startswith(prefix)]


def assert_one_line(result, code, text):
    assert (result.returncode, result.stdout) == (code, "")
    assert result.stderr.count("\n") == 1
    assert text in result.stderr


@pytest.mark.parametrize(
    ("scheduler", "expected"),
    [
        (
            "slurm",
            "--job-name=true; --nodes=2; --ntasks=4; --ntasks-per-node=2; --time=36:00:00; "
            "--partition=gpu; --account=lab; --cpus-per-task=3; --gres=gpu:4; --mem=1536M; "
            "--array=1-9:2%3; --output=logs/true-%A_%a.log; --open-mode=append; --requeue",
        ),
        (
            "pbs",
            "-N true; -l select=2:ncpus=6:mpiprocs=2:ompthreads=3:ngpus=4:mem=1536mb; "
            "-l place=scatter; -l walltime=36:00:00; -q gpu; -A lab; -J 1-9:2; "
            "-W max_run_subjobs=3; -o logs/; -j oe; -r y; -S /bin/bash; -V",
        ),
        (
            "lsf",
            '-J "true[1-9:2]%3"; -n 4; -R "span[ptile=2] affinity[core(3)] rusage[mem=1536MB/host]"'
            '; -W 36:00; -q gpu; -P lab; -gpu "num=4"; -o logs/true-%J_%I.log; -r; -Q 99',
        ),
        (
            "sge",
            "-N true; -pe mpi 12; -l h_rt=36:00:00; -q gpu; -A lab; -l gpu=0.666666; "
            "-l mem_free=256M; -t 1-9:2; -tc 3; -o logs/true-$JOB_ID_$TASK_ID.log; -j y; -cwd; "
            "-notify; -r y; -S /bin/bash; -V",
        ),
    ],
)
def test_a_dry_run_puts_each_request_in_the_schedulers_words(submit, tmp_path, scheduler, expected):
    result = submit("--dry-run", *EVERYTHING, scheduler=scheduler)
    assert directives(result, scheduler) == [*expected.split("; "), "-x y"]
    assert not list(tmp_path.iterdir())


def test_ranks_need_not_divide_among_the_nodes(submit):
    def lines(scheduler):
        return directives(submit("--dry-run", "--nodes=3", scheduler=scheduler), scheduler)

    assert not any("per-node" in line for line in lines("slurm"))
    chunks = "1:ncpus=2:mpiprocs=2:ompthreads=1+2:ncpus=1:mpiprocs=1:ompthreads=1"
    assert f"-l select={chunks}" in lines("pbs")


@pytest.mark.parametrize(("consumable", "asked"), [("YES", 0.5), ("JOB", 2), ("HOST", 2)])
def test_grid_engine_is_asked_for_gpus_as_the_site_counts_them(submit, tmp_path, consumable, asked):
    add_client(tmp_path, "qconf", f"echo 'gpu g INT <= YES {consumable} 0 0'")
    result = submit("--dry-run", "--gpus-per-node=2", scheduler="sge")
    assert f"-l gpu={asked}" in directives(result, "sge")


def test_pbs_gets_a_lone_index_as_a_range(submit):
    assert "-J 3-4:2" in directives(submit("--dry-run", "--array=3", scheduler="pbs"), "pbs")


@pytest.mark.parametrize("scheduler", PREFIXES)
def test_scripts_pass_shellcheck_and_users_text_adds_no_line(submit, scheduler):
    def script(text, words):
        flags = [f"--env=ODD={text}", f"--launcher-flag={text}", f"--storage={text}"]
        flags += ["--dry-run", "--trial=it's $x", *EVERYTHING]
        result = submit(*flags, scheduler=scheduler, command=[text, *words])
        assert result.returncode == 0, result.stderr
        return result.stdout

    odd = script("".join(ODD_WORDS), ODD_WORDS)
    assert odd.count("\n") == script("x", []).count("\n")
    check = subprocess.run(["shellcheck", "-"], input=odd, text=True, check=False)
    assert check.returncode == 0


def test_the_plain_script_passes_shellcheck():
    subprocess.run(["shellcheck", SOURCE_DIR / "launch/slurm-job.sh"], check=True)


@pytest.mark.parametrize(
    ("time", "clock", "lsf"),
    [
        ("90s", "00:01:30", "0:02"),
        ("1h30m", "01:30:00", "1:30"),
        ("1.5 Hours", "01:30:00", "1:30"),
        ("4:00:00", "04:00:00", "4:00"),
        ("2-12", "60:00:00", "60:00"),
        ("2-00:00:01", "48:00:01", "48:01"),
    ],
)
def test_times_are_read_as_people_write_them(submit, time, clock, lsf):
    assert f"--time={clock}" in directives(submit("--dry-run", time=time))
    assert f"-W {lsf}" in directives(submit("--dry-run", time=time, scheduler="lsf"), "lsf")


@pytest.mark.parametrize(
    ("flags", "options", "text"),
    [
        ([], {"time": "90"}, "different things to different schedulers"),
        ([], {"time": "1:00"}, "different things to different schedulers"),
        ([], {"time": "soon"}, '--time: "soon" is not a duration'),
        ([], {"time": "0s"}, "between 5 seconds and 365 days"),
        ([], {"time": "400d"}, "between 5 seconds and 365 days"),
        ([], {"scheduler": "condor"}, "takes slurm, pbs, lsf or sge"),
        ([], {"scheduler": ""}, "no scheduler is on the PATH"),
        ([], {}, '"sbatch" is not on the PATH'),
        ([], {"scheduler": "lsf"}, '"bsub" is not on the PATH'),
        ([], {"command": []}, "no program was given"),
        ([], {"command": ["./missing"]}, '"./missing" does not exist'),
        (["--nodes=5"], {}, "too few ranks for 5 nodes"),
        (["--memory-per-node=64"], {}, "is not a size"),
        (["--partition=a\n#SBATCH --hold"], {}, "may hold only"),
        (["--account=a --hold"], {}, "may hold only"),
        (["--account=-h"], {}, "no dash first"),
        (["--name=a$(id)"], {}, "may hold only"),
        (["--name=1st"], {}, "must start with a letter"),
        (["--log-dir=$(id)"], {}, "may hold only"),
        (["--directive=--qos=a\nid"], {}, "on one line"),
        (["--directive=qos"], {}, "on one line"),
        (["--array=4-1"], {}, "--array takes indices"),
        (["--array=1-4 --hold"], {}, "--array takes indices"),
        (["--array=1-99999999999"], {}, "--array takes indices"),
        (["--array=0-3"], {"scheduler": "lsf"}, "LSF counts from 1"),
        (["--array=0-3"], {"scheduler": "sge"}, "Grid Engine counts from 1"),
        (["--array=1,3"], {"scheduler": "pbs"}, "PBS takes one range"),
        (["--parallel-environment=mpi"], {}, "only for --scheduler sge"),
        (["--set=checkpoints.kep=3"], {}, 'Did you mean "checkpoints.keep"'),
        (["--trial=a/b"], {}, 'contains "/"'),
    ],
)
def test_a_bad_request_is_refused_in_one_line(submit, flags, options, text):
    assert_one_line(submit(*flags, **options), 2, text)


def test_the_schedulers_refusal_is_one_line(submit, tmp_path):
    add_client(tmp_path, "sbatch", "echo 'no such partition' >&2; echo 'failed' >&2; exit 1")
    assert_one_line(submit(), 1, "sbatch refused the job: no such partition; failed")


def test_a_log_folder_that_cannot_be_made_is_refused_before_the_job_is_queued(submit, tmp_path):
    add_client(tmp_path, "sbatch", ": >queued")
    assert_one_line(submit("--log-dir=sbatch/logs"), 2, "cannot write the job's log")
    assert not (tmp_path / "queued").exists()


@pytest.mark.parametrize(
    ("clients", "answer", "job"),
    [
        (["sbatch", "qsub"], "12;cluster", "12"),
        (["qsub"], "12[].head", "12[].head"),
        (["bsub"], "Job <12> is submitted to queue <a>.", "12"),
        (["qsub", "qconf"], "12.1-4:1", "12"),
    ],
)
def test_it_finds_the_scheduler_and_prints_only_the_jobs_id(submit, tmp_path, clients, answer, job):
    for name in clients:
        add_client(tmp_path, name, f"echo 'Budget is low'; echo '{answer}'")
    result = submit("--experiment=3 ways", "--log-dir=a/b", scheduler="")
    assert (result.returncode, result.stdout) == (0, f"{job}\n")
    assert "Budget is low" in result.stderr
    assert "a/b/job-3_ways-12.log" in result.stderr
    assert (tmp_path / "a/b").is_dir()


def test_the_element_that_has_its_arrays_id_takes_its_own_time_from_squeue(tmp_path):
    add_client(tmp_path, "squeue", "case $* in *=7_2\\ *) ;; *) echo 0:01 ;; esac; echo 59:00")
    job = {"SLURM_JOB_ID": 7, "SLURM_ARRAY_JOB_ID": 7, "SLURM_ARRAY_TASK_ID": 2}
    # The variables come after mpirun, which would take them for an allocation.
    variables = [f"{name}={value}" for name, value in job.items()]
    path = f"PATH={tmp_path}:{os.environ['PATH']}"
    assert run(["env", path, *variables, *Trainee(tmp_path).command()], ranks=1).code == 0


def test_the_time_limit_is_learned_from_a_busy_squeue_whatever_its_filters(tmp_path):
    busy_once = f"[ -e {tmp_path}/asked ] || {{ : >{tmp_path}/asked; exit 1; }}"
    add_client(tmp_path, "squeue", f'{busy_once}; [ "$SQUEUE_PARTITION" ] || echo 0:02')
    variables = {"SLURM_JOB_ID": 7, "SQUEUE_PARTITION": "other", "PATH": tmp_path}
    outcome = run(Trainee(tmp_path).command(steps=ENDLESS, step_ms=20), env=variables)
    assert "stopped by the time limit" in outcome.stderr
