"""Keras 3: a callback that reports, saves and resumes, and a shard's batches for a model."""

from baton.keras import _version  # noqa: F401
from baton.keras._callback import ReportCheckpointCallback
from baton.keras._device import choose_gpu as _choose_gpu
from baton.keras._feed import evaluate, fit, predict
from baton.keras._model import load_model, restore_model

__all__ = ["ReportCheckpointCallback", "evaluate", "fit", "load_model", "predict", "restore_model"]

_choose_gpu()
