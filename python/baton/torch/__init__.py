"""Baton for PyTorch."""

from baton.torch import _version  # noqa: F401
from baton.torch._batch import loss_weight, tensors
from baton.torch._buckets import settle_new_models as _settle_new_models
from baton.torch._distributed import get_device, init_distributed
from baton.torch._fetch import shield_forked_workers as _shield_forked_workers
from baton.torch._loader import Loader
from baton.torch._prepare import prepare_data_loader, prepare_model
from baton.torch._state import add, add_random
from baton.torch._steps import watch_steps as _watch_steps

__all__ = [
    "Loader",
    "add",
    "add_random",
    "get_device",
    "init_distributed",
    "loss_weight",
    "prepare_data_loader",
    "prepare_model",
    "tensors",
]

_shield_forked_workers()
_settle_new_models()
_watch_steps()
