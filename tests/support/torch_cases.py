"""Runs many cases of python/torch_state/ in one process, since importing torch is slow."""

import ast
import json
from typing import Any

from support.paths import SOURCE_DIR
from support.python import Python

FOLDER = SOURCE_DIR / "tests/python/torch_state"


def cases_in(*modules: str) -> list[str]:
    return [
        f"{module}.{node.name}"
        for module in modules
        for node in ast.parse((FOLDER / f"{module}.py").read_text()).body
        if isinstance(node, ast.FunctionDef) and node.name.startswith("case_")
    ]


def verdicts_on(cases: list[str], python: Python, **options: Any) -> dict[str, str]:
    """By case, "passed" or a traceback."""
    outcome = python.run(FOLDER / "cases.py", *cases, **options)
    assert outcome.code == 0, outcome.output
    assert "leaked" not in outcome.stderr
    return json.loads((python.folder / "verdicts.json").read_text())
