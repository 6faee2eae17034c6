"""Baton coordinates multi-worker training on MPI: `fit` runs your function on every rank."""

import sys

# First, so that in a conda environment its C++ runtime is loaded before the system's older one.
import numpy  # noqa: F401

# isort: split
from baton import _core, _mpi, session, trackers
from baton._checkpoint import Checkpoint, CheckpointEntry
from baton._config import CheckpointConfig, Order, RecoveryConfig, RunConfig
from baton._core import Reduced
from baton._dataset import Dataset
from baton._errors import Error, OutsideSessionWarning, Refusal, Stop
from baton._fence import CopyFence
from baton._fit import fit
from baton._follow import follow
from baton._history import history
from baton._image import Image
from baton._metrics import max as max  # noqa: A004
from baton._metrics import mean
from baton._metrics import min as min  # noqa: A004
from baton._metrics import sum as sum  # noqa: A004
from baton._reproducible_sum import ReproducibleSum
from baton._result import Result, Status
from baton._shard import Batch, BatchStream, DatasetShard, endless
from baton._state import State
from baton._values import external
from baton.session import Op

__version__ = _core.version

_mpi.load()
_core.set_python(sys.executable or "")

# `sum`, `min` and `max` are left out, so that `from baton import *` hides no builtin.
__all__ = [
    "Batch",
    "BatchStream",
    "Checkpoint",
    "CheckpointConfig",
    "CheckpointEntry",
    "CopyFence",
    "Dataset",
    "DatasetShard",
    "Error",
    "Image",
    "Op",
    "Order",
    "OutsideSessionWarning",
    "RecoveryConfig",
    "Reduced",
    "Refusal",
    "ReproducibleSum",
    "Result",
    "RunConfig",
    "State",
    "Status",
    "Stop",
    "endless",
    "external",
    "fit",
    "follow",
    "history",
    "mean",
    "session",
    "trackers",
]
