"""baton.torch's process group, Loader and batches. Importing torch is slow, so each job runs many
cases of torch_data/, and each test here looks at the verdict on one."""

import ast
import json
import os
import select
import signal
from pathlib import Path

import pytest

from support.python import Python

FOLDER = Path(__file__).with_name("torch_data")
MODULES = ("loader", "prepared", "distributed")


def cases(group):
    bodies = [ast.parse((FOLDER / f"{module}.py").read_text()).body for module in MODULES]
    functions = [node for body in bodies for node in body if isinstance(node, ast.FunctionDef)]
    return [f.name for f in functions if [d.id for d in f.decorator_list] == [group]]


def verdicts(folder, group, ranks):
    outcome = Python(folder, "frameworks").run(FOLDER / "cases.py", group, *MODULES, ranks=ranks)
    assert outcome.code == 0, outcome.output
    return [json.loads(path.read_text()) for path in folder.glob("verdicts-*.json")]


@pytest.fixture(scope="module")
def alone(tmp_path_factory):
    return verdicts(tmp_path_factory.mktemp("alone"), "alone", None)


@pytest.fixture(scope="module", params=[3, "2,1"])
def together(request, tmp_path_factory):
    return verdicts(tmp_path_factory.mktemp("together"), "together", request.param)


@pytest.mark.parametrize("case", cases("alone"))
def test_alone(alone, case):
    assert [rank[case] for rank in alone] == ["passed"]


@pytest.mark.parametrize("case", cases("together"))
def test_on_three_ranks(together, case):
    assert [rank[case] for rank in together] == ["passed"] * 3


def test_a_rank_that_fails_while_another_waits_in_gloo_ends_the_job_with_its_traceback(tmp_path):
    script = """
        import sys, torch, baton, baton.torch

        def train():
            baton.torch.init_distributed()
            if baton.session.get_world_rank() == 1:
                raise ValueError("the real cause")
            torch.distributed.all_reduce(torch.ones(1))

        sys.exit(baton.fit(baton.RunConfig(), train).exit_code())
    """
    outcome = Python(tmp_path, "frameworks").run(script, ranks=2)
    assert outcome.code == 1
    assert "rank 1" in outcome.stderr
    assert 'raise ValueError("the real cause")' in outcome.stderr
    assert "Connection" not in outcome.stderr


def test_a_stuck_worker_does_not_outlive_a_killed_rank(tmp_path):
    script = """
        import os, signal, baton, baton.torch

        class Stuck(list):
            def __getitem__(self, index):
                os.symlink(f"/proc/{os.getpid()}/cmdline", "worker")
                while True:
                    signal.pause()

        def train():
            stream = baton.session.get_dataset_shard().scan(1)
            list(baton.torch.Loader(Stuck([0]), stream, num_workers=1))

        baton.fit(baton.RunConfig(datasets={"train": baton.Dataset.range(1)}), train)
    """
    with Python(tmp_path, "frameworks").start(script) as job:
        job.wait_until((tmp_path / "worker").exists)
        worker = os.pidfd_open(int((tmp_path / "worker").readlink().parent.name))
        job.signal(signal.SIGKILL)
        has_ended = select.select([worker], [], [], 60)[0]
        os.close(worker)
        assert has_ended
