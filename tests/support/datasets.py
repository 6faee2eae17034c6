"""What Baton reads from data files, by way of tests/programs/dump_dataset.cpp."""

import json
import os
import resource
import subprocess
from pathlib import Path
from typing import Any

import numpy as np
import pytest

NUMPY_NAMES = {"boolean": "bool", "long_double": "longdouble"}


class Reader:
    """Runs the program in one folder. Keywords become its KEY=VALUE flags."""

    def __init__(self, executable: Path, folder: Path) -> None:
        self.executable = executable
        self.folder = folder
        self.limits: dict[int, int] = {}

    def run(self, *words: object, **flags: Any) -> subprocess.CompletedProcess[str]:
        command = [str(self.executable), *map(str, words)]
        command += [f"column={name}" for name in flags.pop("columns", [])]
        for key, value in flags.items():
            text = ",".join(map(str, value)) if key == "rows" else value
            command.append(f"{key}={text}")
        return subprocess.run(
            command,
            cwd=self.folder,
            capture_output=True,
            text=True,
            timeout=120,
            check=False,
            preexec_fn=self._apply_limits,
        )

    def limit_memory(self, mebibytes: int) -> None:
        if "ASAN_OPTIONS" in os.environ:
            pytest.skip("a sanitizer cannot start under a limit on memory")
        self.limits[resource.RLIMIT_DATA] = mebibytes << 20

    def _apply_limits(self) -> None:
        for kind, most in self.limits.items():
            resource.setrlimit(kind, (most, most))

    def dump(self, *words: object, **flags: Any) -> dict[str, Any]:
        ended = self.run(*words, **flags)
        assert (ended.returncode, ended.stderr) == (0, "")
        return json.loads(ended.stdout)

    def columns(self, *words: object, **flags: Any) -> dict[str, np.ndarray]:
        return {
            column["name"]: np.frombuffer(
                bytes.fromhex(column["hex"]), NUMPY_NAMES.get(column["type"], column["type"])
            ).reshape(-1, *column["shape"])
            for column in self.dump(*words, **flags)["columns"]
        }

    def check(self, expected: dict[str, np.ndarray], *words: object, **flags: Any) -> None:
        """Names, types, shapes and values match, in order and shuffled with repeats."""
        size = len(next(iter(expected.values())))
        for rows in (None, np.random.default_rng(1).integers(size, size=50)):
            found = self.columns(*words, **flags, **({} if rows is None else {"rows": rows}))
            assert list(found) == list(expected)
            for name, values in expected.items():
                assert found[name].dtype == values.dtype.newbyteorder("=")
                assert np.array_equal(found[name], values if rows is None else values[rows]), name

    def error(self, *words: object, **flags: Any) -> str:
        ended = self.run(*words, **flags)
        assert ended.returncode == 2, ended.stderr
        assert ended.stderr.count("\n") == 1, ended.stderr
        return ended.stderr


def noise(shape: int | tuple[int, ...], dtype: Any = "f4", seed: int = 0) -> np.ndarray:
    """Values whose bytes differ from each other, so that a wrong order of any kind shows."""
    values = np.random.default_rng(seed).integers(-30_000, 30_000, size=shape)
    kind = np.dtype(dtype).kind
    return (values > 0 if kind == "b" else values / 7 if kind == "f" else values).astype(dtype)
