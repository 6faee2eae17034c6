"""Runs clang-tidy on the files of a compile database, and remembers those that came out clean.

    tidy.py BUILD_DIR [FILE...]

A header is checked through the source file that includes it and the fewest others. A clean result
is kept under a hash of all that decides it: the text of the file and of everything it includes, the
compile command, the configuration and the tool's version. It holds in any checkout.
"""

import hashlib
import json
import os
import shlex
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path

ROOT = Path(__file__).resolve().parents[1]
CACHE = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "baton/clang-tidy"
CONFIG = ROOT / ".clang-tidy"
# The commands are g++'s, and clang need not know all of its warnings.
TIDY = ["clang-tidy-19", "--quiet", f"--config-file={CONFIG}", "--extra-arg=-Wno-error"]


@dataclass(frozen=True)
class Unit:
    """A source file, with all that it includes."""

    source: Path
    inputs: frozenset[Path]
    key: str | None  # None if it does not preprocess. clang-tidy then says why.


def scan(entry: dict[str, str], setup: bytes) -> Unit:
    source = Path(entry["file"])
    flags = shlex.split(entry["command"])[1:]
    output = flags.index("-o")
    del flags[output : output + 2]
    # Unlike plain -E, this keeps the comments and macros, which checks also read.
    expanded = subprocess.run(
        ["clang++-19", *flags, "-w", "-E", "-frewrite-includes"],
        cwd=entry["directory"],
        capture_output=True,
        check=False,
    )
    root = os.fsencode(ROOT)
    text = b"\0".join([setup, shlex.join(flags).encode(), expanded.stdout])
    key = hashlib.sha256(text.replace(root, b"")).hexdigest()
    entered = expanded.stdout.split(b'\n# 1 "' + root + b"/")[1:]
    inputs = {ROOT / os.fsdecode(rest[: rest.index(b'"')]) for rest in entered}
    return Unit(source, frozenset({source, *inputs}), key if expanded.returncode == 0 else None)


def is_clean(unit: Unit, build_dir: Path) -> bool:
    if unit.key and (CACHE / unit.key).exists():
        return True
    start = time.monotonic()
    result = subprocess.run(
        [*TIDY, "-p", build_dir, unit.source], capture_output=True, text=True, check=False
    )
    heading = f"clang-tidy {unit.source.relative_to(ROOT)} ({time.monotonic() - start:.0f} s)"
    if result.returncode != 0:
        print(f"{heading}\n{result.stdout or result.stderr}", flush=True)
        return False
    print(heading, flush=True)
    if unit.key:
        (CACHE / unit.key).touch()
    return True


def choose(units: list[Unit], files: list[Path]) -> list[Unit]:
    chosen = [unit for unit in units if unit.source in files]
    for file in files:
        if any(file in unit.inputs for unit in chosen):
            continue
        if users := [unit for unit in units if file in unit.inputs]:
            chosen.append(min(users, key=lambda unit: len(unit.inputs)))
        else:
            print(f"clang-tidy skips {file.relative_to(ROOT)}: the build does not compile it")
    return chosen


def main() -> int:
    build_dir, *files = (Path(argument).resolve() for argument in sys.argv[1:])
    entries = json.loads((build_dir / "compile_commands.json").read_text())
    if files and all(file.suffix == ".cpp" for file in files):
        entries = [entry for entry in entries if Path(entry["file"]) in files]
    version = subprocess.check_output([TIDY[0], "--version"])
    setup = b"\0".join([version, shlex.join(TIDY).encode(), CONFIG.read_bytes()])
    CACHE.mkdir(parents=True, exist_ok=True)

    with ThreadPoolExecutor(len(os.sched_getaffinity(0))) as pool:
        units = list(pool.map(lambda entry: scan(entry, setup), entries))
        if files:
            units = choose(units, files)
        results = list(pool.map(lambda unit: is_clean(unit, build_dir), units))
    print(f"clang-tidy: {sum(results)} of {len(results)} files are clean")
    return 0 if all(results) else 1


if __name__ == "__main__":
    sys.exit(main())
