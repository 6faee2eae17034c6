"""Makes a script end, and with the exit code that tells the launcher the truth."""

import atexit
import functools
import os
import sys
import threading
import time
import traceback
from pathlib import Path
from typing import Any, NoReturn

from baton import _core
from baton._errors import Refusal

_GRACE_SECONDS = 5

# By trial: the status and exit code of each unfinished run whose Result has not been checked.
unchecked: dict[Path, tuple[str, int]] = {}
# The code that the script has last asked a Result for, or given to `sys.exit`.
intended_code = [0]


@atexit.register
def _correct_exit_code() -> None:
    if _is_refusal(getattr(sys, "last_value", None)):
        _core.replace_exit(1, 2, "")
    elif unchecked:
        status, code = unchecked.popitem()[1]
        message = f"baton: exiting with {code}, since the script ignored a Result that is {status}"
        _core.replace_exit(0, code, message + "\n")


def _is_refusal(error: BaseException | None) -> bool:
    """Whether the exception that ended the script is Baton's answer to a bad setting."""
    if not isinstance(error, TypeError | ValueError | AttributeError):
        return isinstance(error, Refusal)
    frames = traceback.extract_tb(error.__traceback__)
    if frames and Path(frames[-1].filename).parent == Path(__file__).parent:
        return True
    return str(error).lstrip("'").startswith(("RunConfig", "CheckpointConfig", "RecoveryConfig"))


def _watch_for_stuck_exit() -> None:
    """Python's exit waits for threads and processes, which a failure may have left running.

    `baton run` can restart only a rank that ends. Python tells nobody the code that it is about to
    exit with, so `sys.exit` is made to.
    """
    real_exit = sys.exit

    @functools.wraps(real_exit)
    def noting_exit(code: Any = None, /) -> NoReturn:
        if threading.current_thread() is threading.main_thread():
            intended_code[0] = code if isinstance(code, int) else int(code is not None)
        real_exit(code)

    sys.exit = noting_exit
    threading.Thread(target=_end_if_stuck, name="baton-exit", daemon=True).start()


def _end_if_stuck() -> None:
    main = threading.main_thread()
    # From Python 3.12 on, the main thread counts as alive while it waits for a pool's threads.
    while main.is_alive() and not getattr(threading, "_SHUTTING_DOWN", False):
        time.sleep(0.25)
    time.sleep(_GRACE_SECONDS)
    ignored = max((code for _, code in unchecked.values()), default=0)
    code = 1 if hasattr(sys, "last_value") else intended_code[0] or ignored
    threads = [one for one in threading.enumerate() if not one.daemon and one is not main]
    processes = sys.modules.get("multiprocessing")  # Importing it would slow every start.
    if code != 0 and (left := threads + (processes.active_children() if processes else [])):
        print(f"baton: exiting with {code}, without waiting for {left[0].name}", file=sys.stderr)
        _core.abandon_rank(code)


os.register_at_fork(after_in_child=unchecked.clear)
if os.environ.get("BATON_SUPERVISOR"):
    _watch_for_stuck_exit()
