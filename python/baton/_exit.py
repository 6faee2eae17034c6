"""Keeps a script that ignores its Result from telling the scheduler that all went well."""

import atexit
import os
from pathlib import Path

from baton import _core

# By trial: the status and exit code of each unfinished run whose Result has not been checked.
unchecked: dict[Path, tuple[str, int]] = {}


@atexit.register
def _exit_with_unchecked_result() -> None:
    if unchecked:
        status, code = unchecked.popitem()[1]
        message = f"baton: exiting with {code}, since the script ignored a Result that is {status}"
        _core.replace_clean_exit(code, message + "\n")


os.register_at_fork(after_in_child=unchecked.clear)
