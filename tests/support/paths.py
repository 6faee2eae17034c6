"""Where the sources and the built programs are."""

import os
from pathlib import Path

SOURCE_DIR = Path(__file__).resolve().parents[2]
BUILD_DIR = Path(os.environ.get("TEST_BUILD_DIR", SOURCE_DIR / "build")).resolve()


def program(name: str) -> Path:
    """A built program: an installed one, or the one made from tests/programs/<name>.cpp."""
    path = BUILD_DIR / "bin" / name
    if not path.exists():
        raise FileNotFoundError(f"{path} is missing: build it, or set TEST_BUILD_DIR")
    return path
