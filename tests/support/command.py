"""Runs the baton command's quick subcommands, and reads what they print."""

import re
from pathlib import Path
from typing import Any

from support.job import Outcome, run
from support.paths import program
from support.trial import strict_json


def baton(*words: object, **options: Any) -> Outcome:
    return run([program("baton"), *words], **options)


def status(path: Path, *words: object) -> dict[str, Any]:
    outcome = baton("status", "--json", path, *words)
    assert outcome.code == 0
    return strict_json(outcome.stdout.encode())


def rows(outcome: Outcome) -> list[list[str]]:
    """The cells of each line of a table."""
    return [re.split(r" {2,}", line.strip()) for line in outcome.stdout.splitlines()]


def error_line(outcome: Outcome, code: int = 2) -> str:
    """Asserts that one line on standard error is all that was printed."""
    assert (outcome.code, outcome.stdout, outcome.stderr.count("\n")) == (code, "", 1)
    assert outcome.stderr.startswith("baton: ")
    return outcome.stderr


def contents(folder: Path) -> dict[Path, bytes]:
    """Every file, but only the names of those in which a heartbeat goes on."""
    return {
        path: b""
        if path.name.startswith(".owner-") or path.suffix == ".lock"
        else path.read_bytes()
        for path in folder.rglob("*")
        if path.is_file()
    }
