"""Lets ctest tell a file with skipped tests from one in which every test ran."""

import pytest

pytest.register_assert_rewrite("support")  # Its failed assertions show their values too.
pytest_plugins = ["support.gpu", "support.trackers"]


def pytest_addoption(parser: pytest.Parser) -> None:
    parser.addoption(
        "--skip-exit-code",
        type=int,
        default=0,
        help="exit with this code if no test failed but some were skipped",
    )


def pytest_sessionfinish(session: pytest.Session, exitstatus: int) -> None:
    reporter = session.config.pluginmanager.get_plugin("terminalreporter")
    if exitstatus == pytest.ExitCode.OK and reporter.stats.get("skipped"):
        session.exitstatus = session.config.getoption("--skip-exit-code")
