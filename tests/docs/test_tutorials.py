"""Follows the tutorial as a reader would, with this build in place of its installation steps."""

import json
import os
import re

import pytest

from support.job import run
from support.paths import BUILD_DIR, SOURCE_DIR, program
from support.python import Python
from support.trial import read_run, series

BLOCK = re.compile(r"^```(\w+)\n(.*?)^```$", re.MULTILINE | re.DOTALL)


def follow(heading, folder, env, weights):
    page = (SOURCE_DIR / "docs/learn/tutorial.md").read_text()
    section = page.partition(f"\n## {heading}\n")[2].partition("\n## ")[0]
    text = section.partition("### The program")[2]
    for language, code in BLOCK.findall(text):
        if language == "sh":
            command = ["bash", "-e", "-o", "pipefail", "-c", code]
            assert run(command, cwd=folder, env=env, timeout=300).code == 0
        else:  # Its first line is a comment with the file's name.
            (folder / code.split()[1]).write_text(code)

    assert json.loads((folder / "resumed.txt").read_text()) == pytest.approx(weights, abs=0.01)
    resumed, unbroken = folder / "runs/line/main", folder / "runs/line/unbroken"
    assert len(read_run(resumed)["attempts"]) == 2
    assert series(resumed, "loss") == series(unbroken, "loss")


def test_the_python_tutorial(tmp_path):
    python = Python(tmp_path)
    (tmp_path / "bin").mkdir()
    (tmp_path / "bin/python").write_text(f'#!/bin/sh\nexec "{python.executable}" "$@"\n')
    (tmp_path / "bin/python").chmod(0o755)
    path = f"{tmp_path}/bin:{program('baton').parent}:{os.environ['PATH']}"
    follow("In Python", tmp_path, python.env | {"PATH": path}, [2, -1, 0.5])


def test_the_cpp_tutorial(tmp_path):
    assert run(["cmake", "--install", BUILD_DIR, "--prefix", tmp_path / ".local"]).code == 0
    env = {"HOME": tmp_path, "PATH": f"{tmp_path}/.local/bin:{os.environ['PATH']}"}
    follow("In C++", tmp_path, env, [2, -1])


def test_the_readmes_python_program(tmp_path):
    python = Python(tmp_path)
    blocks = BLOCK.findall((SOURCE_DIR / "README.md").read_text())
    assert python.run(next(code for kind, code in blocks if kind == "python"), ranks=2).code == 0
    assert abs(series(python.trial_dir, "guess")[-1] - 499.5) < 25
