"""DTensors and per-rank generators in a State: one trial goes from 4 ranks to 3, and then to 1."""

from pathlib import Path

import pytest

from support.python import Python

SCRIPT = Path(__file__).with_name("programs") / "sharded.py"


@pytest.fixture(scope="module")
def python(tmp_path_factory):
    return Python(tmp_path_factory.mktemp("sharded"), "frameworks")


@pytest.fixture(scope="module")
def saved(python):
    return python.run(SCRIPT, "save", ranks=4)


def test_fsdp_and_hsdp_go_on_bit_for_bit_and_other_placements_are_refused(saved):
    assert saved.code == 0, saved.output
    assert saved.stdout.count("passed") == 4


@pytest.mark.parametrize(("stage", "ranks"), [("reshard", 3), ("unshard", 1)])
def test_it_resumes_on_another_number_of_ranks(python, saved, stage, ranks):
    assert saved.code == 0, saved.output
    outcome = python.run(SCRIPT, stage, ranks=ranks)
    assert outcome.code == 0, outcome.output
    assert outcome.stdout.count("passed") == ranks
