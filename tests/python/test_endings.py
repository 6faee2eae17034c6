"""Stops, failures, warnings and exit codes."""

import pytest

from support.command import baton
from support.job import run
from support.paths import program
from support.python import Python
from support.trial import checkpoints, journal_length

HEAD = """
    import os, signal, sys, threading, warnings
    import baton
    from baton import session

    def stop():
        os.kill(os.getpid(), signal.SIGUSR1)
        session.report({}, baton.State().replicated("x", []))
"""


def test_a_stop_passes_through_except_exception_and_stands_if_swallowed(tmp_path):
    script = """
    signal.signal(signal.SIGINT, signal.default_int_handler)

    def train():
        try:
            try:
                stop()
            except Exception:
                print("caught too soon")
        except baton.Stop:
            print("swallowed")
        try:
            session.report({})
        except BaseException as error:
            print(type(error).__name__)

    result = baton.fit(baton.RunConfig(), train)
    try:
        signal.raise_signal(signal.SIGINT)
    except KeyboardInterrupt:
        print("Ctrl-C")
    sys.exit(result.exit_code())
    """
    python = Python(tmp_path)
    outcome = python.run(HEAD + script)
    assert (outcome.code, outcome.stdout.split()) == (75, ["swallowed", "Stop", "Ctrl-C"])
    assert (list(checkpoints(python.trial_dir)), journal_length(python.trial_dir)) == ([1], 1)
    assert "Traceback" not in outcome.stderr


def test_a_failure_shows_its_traceback_and_rank_once(tmp_path):
    script = """
    def explode():
        error = ValueError("the loss exploded")
        error.add_note("a note")
        raise error

    def train():
        if session.get_world_rank() == 1:
            explode()
        session.barrier()

    result = baton.fit(baton.RunConfig(), train)
    assert "in explode" in result.error
    sys.exit(result.exit_code())
    """
    python = Python(tmp_path)
    outcome = python.run(HEAD + script, ranks=2)
    assert outcome.code == 1
    assert outcome.stderr.count("Traceback") == outcome.stderr.count("in explode") == 1
    for text in (outcome.stderr, baton("status", python.trial_dir).stdout):
        assert "rank 1" in next(s for s in text.splitlines() if "ValueError: the loss" in s)


def test_how_train_is_left_decides_the_status(tmp_path):
    script = """
    def refuse():
        raise baton.Refusal("bad data")

    for train in (sys.exit, lambda: sys.exit(3), refuse, lambda: compile("(", "x", "exec")):
        result = baton.fit(baton.RunConfig(trackers=[]), train)
        print(result.status, result.error.partition("\\n")[0])
    """
    outcome = Python(tmp_path).run(HEAD + script)
    expected = [
        ("finished", ""),
        ("failed", "SystemExit: 3"),
        ("refused", "bad data"),
        ("failed", "SyntaxError: "),
    ]
    assert outcome.code == 0
    for line, (status, error) in zip(outcome.stdout.splitlines(), expected, strict=True):
        assert line.startswith(status)
        assert error in line


@pytest.mark.parametrize(
    ("line", "code"),
    [
        ("print(baton.fit(config, stop))", 75),
        ("baton.fit(config, stop).error", 75),
        ("baton.fit(config, stop).status", 0),
        ("baton.fit(config, lambda: 1 / 0)", 1),
        ("baton.fit(config, stop); sys.exit(9)", 9),
        ("baton.fit(config, stop); baton.fit(config, print)", 0),
        ("baton.fit(config, stop); baton.fit(baton.RunConfig(trial='other'), print)", 75),
    ],
)
def test_a_script_that_ignores_an_unfinished_run_does_not_exit_with_0(tmp_path, line, code):
    outcome = Python(tmp_path).run(f"{HEAD}\n    config = baton.RunConfig()\n    {line}")
    assert outcome.code == code
    assert ("ignored a Result" in outcome.stderr) == (code in (1, 75))


def test_baton_run_sees_the_stop_of_a_script_that_ignores_its_result(tmp_path):
    python = Python(tmp_path)
    script = f"if True:{HEAD}\n    baton.fit(baton.RunConfig(), stop)"
    command = [program("baton"), "run", "-n", 2, "--", python.executable, "-c", script]
    assert run(command, env=python.env, cwd=tmp_path, timeout=240).code == 75
    assert list(checkpoints(tmp_path / "runs/python/main")) == [1]


def test_outside_a_session_each_function_warns_once_at_the_callers_line(tmp_path):
    script = """
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        for _ in range(2):
            assert (session.get_world_size(), session.get_dataset_shard()) == (1, None)
            assert session.report({"x": baton.mean(2)}, baton.State()) == {"x": 2}
            session.barrier()
    for warning in caught:
        assert (warning.category, warning.filename) == (baton.OutsideSessionWarning, __file__)
        print(str(warning.message).split()[0])
    """
    outcome = Python(tmp_path).run(HEAD + script)
    names = ["get_world_size", "get_dataset_shard", "report", "barrier"]
    assert (outcome.code, outcome.stderr) == (0, "")
    assert outcome.stdout.split() == [f"baton.session.{name}()" for name in names]
    assert not (tmp_path / "runs").exists()


@pytest.mark.parametrize("stuck", ["threading.Event().wait()", "while True: pass"])
def test_a_tracker_that_is_stuck_does_not_keep_the_process(tmp_path, stuck):
    script = f"""
    entered = threading.Event()

    class Stuck(baton.trackers.Tracker):
        def name(self):
            return "stuck"

        def pace(self):
            return baton.trackers.Pace.live

        def log(self, reports):
            entered.set()
            {stuck}

    def train():
        session.report({{"x": 1}})
        entered.wait()

    sys.exit(baton.fit(baton.RunConfig(trackers=[Stuck()], tracker_timeout=0.1), train).exit_code())
    """
    assert Python(tmp_path).run(HEAD + script).code == 0
