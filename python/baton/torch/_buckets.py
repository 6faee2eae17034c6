"""Settles the layout of DistributedDataParallel's gradients before its first step.

DDP lays out its buckets anew after its first backward pass, and on three or more ranks that changes
how sums round. A resumed run's first step would round otherwise than in an unbroken run.
"""

import contextlib
import weakref
from collections.abc import Iterator
from typing import Any

import torch
import torch.distributed as dist
from torch import nn

from baton import _scope

_unsettled: weakref.WeakKeyDictionary[nn.Module, Any] = weakref.WeakKeyDictionary()


def settle_new_models() -> None:
    """From now on, every DDP that `train` makes is settled at its first forward pass."""
    nn.modules.module.register_module_module_registration_hook(_on_new_submodule)


def _on_new_submodule(parent: nn.Module, name: str, _: object) -> None:
    is_parallel = name == "module" and isinstance(parent, nn.parallel.DistributedDataParallel)
    is_new = is_parallel and _scope.current.is_in_train and parent not in _unsettled
    if is_new and dist.get_world_size() > 2:
        _unsettled[parent] = parent.register_forward_pre_hook(_before_forward)


@torch._disable_dynamo  # type: ignore[untyped-decorator, unused-ignore]
def _before_forward(parallel: nn.Module, _: object) -> None:
    if torch.is_grad_enabled():  # One rank may evaluate alone.
        settle(parallel)


def settle(parallel: Any) -> None:
    """Makes the first backward pass without running the model. Collective.

    Gradients arrive from the last parameter to the first, much as in a real pass.
    """
    if (hook := _unsettled.pop(parallel, None)) is None:
        return
    hook.remove()
    if not _takes_any_pass(parallel):
        return
    parameters = [one for one in parallel.parameters() if one.requires_grad]
    with _set_aside(parameters), torch.enable_grad():
        parallel.reducer.prepare_for_forward()
        parallel.reducer.prepare_for_backward([])
        torch.autograd.backward([one.sum().real for one in parameters])
        parallel.reducer._rebuild_buckets()


def _takes_any_pass(parallel: Any) -> bool:
    """The others never rebuild their buckets, need a real pass for it, or would count this one."""
    options = ("static_graph", "find_unused_parameters", "mixed_precision", "_use_python_reducer")
    states = (state for _, state in getattr(parallel, "_comm_hooks", ()))
    return not (
        any(getattr(parallel, option, None) for option in (*options, "_delay_all_reduce_params"))
        or parallel._join_config.enable
        or any(getattr(module, "sparse", False) for module in parallel.modules())
        or not all(isinstance(state, dist.ProcessGroup | None) for state in states)
    )


@contextlib.contextmanager
def _set_aside(parameters: list[torch.Tensor]) -> Iterator[None]:
    """The pass must neither touch the parameters' gradients nor call the program's hooks."""
    gradients = [one.grad for one in parameters]
    tables = [
        (hooks, dict(hooks))
        for one in parameters
        for hooks in (one._backward_hooks, one._post_accumulate_grad_hooks)
        if hooks
    ]
    for parameter in parameters:
        parameter.grad = None
    for hooks, _ in tables:
        hooks.clear()
    try:
        yield
    finally:
        for hooks, kept in tables:
            hooks.update(kept)
        for parameter, gradient in zip(parameters, gradients, strict=True):
            parameter.grad = gradient
