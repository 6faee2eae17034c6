"""A replay buffer's size, save and restore, as ratios to a pickle that is written and synced.

usage: growing_state.py PROGRAMS_FOLDER EMPTY_FOLDER
"""

import os
import subprocess
import sys
from pathlib import Path

from bench.frameworks.jobs import BENCH, python_program


def main() -> None:
    programs, scratch = (Path(word).resolve() for word in sys.argv[1:])
    paths = f"{programs.parent / 'python'}:{BENCH.parent}:{BENCH.parent / 'tests'}"
    variables = os.environ | {"PYTHONPATH": paths, "OMP_NUM_THREADS": "1"}
    command = python_program("timed_buffers.py")
    subprocess.run(command, env=variables, cwd=scratch, timeout=1800, check=True)


if __name__ == "__main__":
    main()
