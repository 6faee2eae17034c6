"""Jobs on a real Grid Engine with one host. tests/run-clusters runs these."""

import subprocess
import tempfile
import time
from pathlib import Path

import pytest

from support.cluster import Cluster
from support.paths import BUILD_DIR, SOURCE_DIR
from support.trainee import ENDLESS, Trainee

SANDBOX = SOURCE_DIR / "tests/tools/gridengine-sandbox"


class GridEngine(Cluster):
    def is_idle(self):
        return not self.call("qstat").stdout


@pytest.fixture
def engine(tmp_path):
    with (
        tempfile.TemporaryDirectory(prefix="sge-") as root,
        subprocess.Popen([SANDBOX, BUILD_DIR / "gridengine", root], stdin=subprocess.PIPE) as box,
    ):
        deadline = time.monotonic() + 120
        while not Path(root, "ready").exists():
            if box.poll() is not None or time.monotonic() > deadline:
                box.kill()
                pytest.fail("Grid Engine did not start")
            time.sleep(0.1)
        cluster = GridEngine("sge", Path(root, "bin"), tmp_path / "a folder")
        # Open MPI passes over a loopback that has two addresses.
        cluster.environment |= {"OMPI_MCA_oob_tcp_if_include": "lo", "OMPI_MCA_pml": "ob1"}
        yield cluster


def test_each_element_of_an_array_outlives_the_time_limit(engine):
    command = engine.trainee.command(steps=100, step_ms=200, trial="")
    flags = ["--array=1-2%2", "--cpus-per-rank=2", "--memory-per-node=64M"]
    job = engine.submit(command, *flags, time="20s")
    engine.wait()
    assert [log.name for log in engine.logs()] == [f"trainee-{job}_{i}.log" for i in "12"]
    for log, index in zip(engine.logs(), "12", strict=True):
        trainee = Trainee(engine.trainee.storage, index)
        assert engine.attempts(trainee) == ["preempted", "finished"]
        assert "stopped by the time limit" in log.read_text()
        trainee.assert_is_as_if_unbroken(2, steps=100)


@pytest.mark.parametrize("how", ["-sj", "-rj"], ids=["suspended", "rescheduled"])
def test_a_preempted_job_saves_and_runs_once_more(engine, how):
    job = engine.submit(engine.trainee.command(steps=150, save_every=150, step_ms=100))
    engine.wait_for_training()
    engine.wait_until(lambda: " r " in engine.call("qstat").stdout)  # No longer in transfer.
    print(engine.call("qmod", how, job).stdout)
    engine.wait()
    assert engine.attempts() == ["preempted", "finished"]
    assert engine.attempt_records()[1]["start_iteration"] > 0
    engine.trainee.assert_is_as_if_unbroken(2, steps=150, save_every=150)


def test_a_deleted_job_saves_and_stays_deleted(engine):
    job = engine.submit(engine.trainee.command(steps=ENDLESS, save_every=0, step_ms=100))
    engine.wait_for_training()
    engine.call("qdel", job)
    assert "go on from checkpoint_" in engine.wait()
    assert engine.attempts() == ["preempted"]


def test_a_job_gets_all_the_gpus_of_a_node_though_they_count_for_each_slot(engine):
    table = engine.call("qconf", "-sc").stdout + "gpu gpu INT <= YES YES 0 0\n"
    (engine.folder / "complexes").write_text(table)
    engine.call("qconf", "-Mc", "complexes")
    engine.call("qconf", "-mattr", "exechost", "complex_values", "gpu=4", "head")
    engine.submit(["sh", "-c", "echo up; sleep 200"], "--gpus-per-node=4", "--cpus-per-rank=3")
    engine.wait_until(lambda: "up" in engine.log(), timeout=60)
    assert "gpu=0\n" in engine.call("qstat", "-F", "gpu").stdout


def test_odd_words_arrive_unchanged(engine):
    engine.assert_passes_odd_words()
