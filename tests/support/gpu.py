"""Skips the tests that are marked `gpu`, unless this Python has a PyTorch that sees one."""

import functools
import importlib.util
import sys
from pathlib import Path

import pytest


@functools.cache
def _why_no_gpu() -> str:
    if not any(Path("/dev").glob("nvidia[0-9]*")):  # Importing torch to ask would take seconds.
        return "this machine has no NVIDIA GPU"
    if importlib.util.find_spec("torch") is None:
        return f"{sys.executable} has no PyTorch, which the tests on a GPU need"
    is_seen = importlib.import_module("torch").cuda.is_available()
    return "" if is_seen else f"the PyTorch of {sys.executable} sees no GPU"


def pytest_collection_modifyitems(items: list[pytest.Item]) -> None:
    for item in items:
        if item.get_closest_marker("gpu") and (reason := _why_no_gpu()):
            item.add_marker(pytest.mark.skip(reason))
