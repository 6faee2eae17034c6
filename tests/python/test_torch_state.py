"""baton.torch.add on one rank."""

import pytest

from support.paths import program
from support.python import Python
from support.torch_cases import cases_in, verdicts_on

CASES = cases_in("tensors", "modules", "optimizers", "objects")


@pytest.fixture(scope="module")
def verdicts(tmp_path_factory):
    python = Python(tmp_path_factory.mktemp("cases"), "frameworks")
    return verdicts_on(CASES, python, env={"BATON_COMMAND": program("baton")})


@pytest.mark.parametrize("case", CASES)
def test_alone(verdicts, case):
    assert verdicts[case] == "passed", verdicts[case]
