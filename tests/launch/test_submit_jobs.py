"""The job scripts for PBS, LSF and Grid Engine, run by stand-ins with real mpirun."""

import signal

import pytest

from support.stand_ins import STAND_INS
from support.trainee import ENDLESS, Trainee

SHORT = {"steps": 30, "step_ms": 30}


@pytest.fixture(params=STAND_INS)
def cluster(request, tmp_path):
    stand_in = STAND_INS[request.param](request.param, tmp_path)
    yield stand_in
    stand_in.close()


def only(*schedulers):
    return pytest.mark.parametrize("cluster", schedulers, indirect=True)


def test_each_element_of_an_array_outlives_the_time_limit_in_a_trial_and_log_of_its_own(cluster):
    command = cluster.trainee.command(steps=35, step_ms=100)
    job = cluster.submit(command, "--array", "2-4:2", "--trial", "lr", time="5s")
    assert job in {"101", "101.server"}
    cluster.wait()

    assert [log.name for log in cluster.logs()] == ["trainee-101_2.log", "trainee-101_4.log"]
    assert sorted(path.name for path in cluster.folder.glob("runs/test/*")) == ["lr-2", "lr-4"]
    starts = 0
    for log, trial in zip(cluster.logs(), ["lr-2", "lr-4"], strict=True):
        trainee = Trainee(cluster.trainee.storage, trial)
        *stops, last = cluster.attempts(trainee)
        assert (set(stops), last) == ({"preempted"}, "finished")
        assert log.read_text().count("stopped by the time limit") == len(stops)
        starts += len(stops) + 1
    assert len(cluster.exit_codes) == starts
    trainee.assert_is_as_if_unbroken(2, steps=35)


def test_a_job_that_the_scheduler_requeues_saves_and_runs_once_more(cluster):
    cluster.submit(cluster.trainee.command(**SHORT))
    cluster.wait_for_training()
    cluster.preempt()
    cluster.wait()
    assert cluster.exit_codes == [75, 0]
    assert cluster.attempts() == ["preempted", "finished"]
    cluster.trainee.assert_is_as_if_unbroken(2, steps=30)


def test_a_warning_signal_saves_and_requeues_once(cluster):
    cluster.submit(cluster.trainee.command(**SHORT))
    cluster.wait_for_training()
    cluster.signal(signal.SIGUSR2 if cluster.scheduler == "lsf" else signal.SIGUSR1)
    cluster.wait()
    assert len(cluster.exit_codes) == 2
    assert cluster.attempts() == ["preempted", "finished"]


def test_a_cancelled_job_saves_and_is_not_requeued(cluster):
    cluster.submit(cluster.trainee.command(steps=ENDLESS, step_ms=30, save_every=0))
    cluster.wait_for_training()
    cluster.cancel()
    assert "go on from checkpoint_" in cluster.wait()
    assert cluster.exit_codes == [75]


@only("sge")
def test_baton_stop_does_not_requeue(cluster):
    cluster.submit(cluster.trainee.command(steps=ENDLESS, step_ms=30))
    cluster.wait_for_training()
    cluster.call("baton", "stop", cluster.trainee.trial_dir)
    assert 'stopped by "baton stop"' in cluster.wait()
    assert cluster.exit_codes == [75]


@pytest.mark.parametrize(("code", "expected"), [(1, 1), (2, 2), (99, 1), (75, 1)])
def test_a_program_that_fails_or_stops_without_a_checkpoint_is_not_requeued(
    cluster, code, expected
):
    cluster.submit(["sh", "-c", f"exit {code}"], "--max-restarts", 0)
    cluster.wait()
    assert cluster.exit_codes == [expected]


@only("lsf")
def test_a_program_that_never_saves_is_ended_in_time_and_not_requeued(cluster):
    cluster.submit(cluster.trainee.command(steps=ENDLESS, step_ms=30, never_save=1), time="5s")
    assert "this job saved no checkpoint" in cluster.wait()
    assert cluster.exit_codes == [1]


@only("lsf")
def test_a_program_that_saves_too_late_for_the_limit_goes_on_from_its_last_checkpoint(cluster):
    hang_once = '[ -e again ] || exec "$@" at=7 rank=-1 do=sleep; exec "$@"'
    cluster.submit(["sh", "-c", hang_once, "sh", *cluster.trainee.command(steps=10)], time="5s")
    cluster.wait_for_training()
    (cluster.folder / "again").touch()
    assert "the time is up" in cluster.wait()
    assert cluster.exit_codes == [99, 0]
    cluster.trainee.assert_is_as_if_unbroken(2, steps=10)


@only("lsf")
@pytest.mark.parametrize(("answer", "most"), [("0:09 L", 540), ("1:59 L", 7200), ("-", 7200)])
def test_a_run_limit_that_lsf_has_scaled_down_is_kept(cluster, tmp_path, answer, most):
    (tmp_path / "bin/bjobs").write_text(f"#!/bin/sh\necho '{answer}'\n")
    (tmp_path / "bin/bjobs").chmod(0o755)
    cluster.submit(["sh", "-c", "echo $BATON_TIME_LIMIT >limit"], time="2h")
    cluster.wait()
    assert 0.9 * most < int((cluster.folder / "limit").read_text()) < most


def test_odd_words_arrive_unchanged(cluster):
    cluster.assert_passes_odd_words()
