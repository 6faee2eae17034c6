"""Runs Python programs against the package that the build has made."""

import functools
import subprocess
import sys
import textwrap
from pathlib import Path
from typing import Any

import pytest

from support.job import Job, Outcome
from support.paths import BUILD_DIR, SOURCE_DIR

_NEEDS_CONDA = 77


@functools.cache
def python_environment(name: str) -> Path:
    """The environment of tests/requirements/<name>, which the first call installs."""
    command = [SOURCE_DIR / "tests/tools/python-env", name]
    made = subprocess.run(command, capture_output=True, text=True, timeout=1800, check=False)
    if made.returncode == _NEEDS_CONDA:
        pytest.skip(made.stderr.strip().splitlines()[-1])
    assert made.returncode == 0, made.stderr
    return Path(made.stdout.strip())


class Python:
    """An interpreter that can import baton and support. Its programs run, and write, in `folder`.

    With no `environment` it is the system's, which has NumPy, h5py and mpi4py.
    """

    def __init__(self, folder: Path, environment: str = "") -> None:
        if not (BUILD_DIR / "python/baton").exists():
            pytest.skip(
                "the build has no Python package: configure it with -DBATON_BUILD_PYTHON=ON"
            )
        self.folder = folder
        self.executable = (
            python_environment(environment) / "bin/python" if environment else Path(sys.executable)
        )
        self.env = {
            "PYTHONPATH": f"{BUILD_DIR / 'python'}:{SOURCE_DIR / 'tests'}",
            "PYTHONDONTWRITEBYTECODE": 1,
            "OMP_NUM_THREADS": 1,
            "KERAS_BACKEND": "torch",
            "KERAS_HOME": folder / ".keras",
        }
        self.trial_dir = folder / "runs/script/main"

    def start(self, script: str | Path, *arguments: object, **options: Any) -> Job:
        """`script` is a file, or the text of one named script.py. Options are Job's."""
        if isinstance(script, str):
            text, script = textwrap.dedent(script), self.folder / "script.py"
            script.write_text(text)
        options = {"timeout": 240, "cwd": self.folder} | options
        options["env"] = self.env | options.get("env", {})
        return Job([self.executable, script, *arguments], **options)

    def run(self, script: str | Path, *arguments: object, **options: Any) -> Outcome:
        with self.start(script, *arguments, **options) as job:
            return job.wait()
