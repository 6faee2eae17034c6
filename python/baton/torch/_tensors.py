"""Binds tensors to entries."""

import functools
from collections.abc import Iterable
from typing import Any

import torch

from baton import _core
from baton._tensor_capsule import TYPE_NAMES, capsule_of
from baton._transfer import Placement, Save, Transfer
from baton.torch import _copy, _gpu
from baton.torch._shards import is_dtensor, local_views


@functools.cache
def dtype_name(dtype: torch.dtype) -> str:
    return str(dtype).removeprefix("torch.")


def dtype_named(name: str) -> torch.dtype:
    if not isinstance(dtype := vars(torch).get(name), torch.dtype):
        raise TypeError(f"this PyTorch has no dtype {name}")
    return dtype


class Binder:
    """Binds the tensors of one Part, for one save or restore."""

    # Whether only an optimizer's step changes them. A fence covers no others on a GPU.
    is_stepped = False

    def __init__(self, transfer: Transfer, placement: Placement) -> None:
        self.transfer = transfer
        self.placement = placement
        self._restores = transfer.restores
        self._idle_devices: set[torch.device] = set()

    def bind(self, name: str, tensor: torch.Tensor, placement: Placement | None = None) -> None:
        """Training pauses while this runs for every tensor, so the usual case is tested first."""
        placement = placement or self.placement
        if (capsule := capsule_of(tensor, self.transfer.is_fenced)) is not None:
            self.transfer.core.add_array(name, placement, capsule, self._restores, None)
        elif is_dtensor(tensor):
            self._bind_shard(name, tensor, placement)
        elif problem := why_unsupported(tensor):
            raise self.transfer.refusal(name, problem)
        elif tensor.is_complex():
            self.bind(name, self._as_real(name, tensor.detach()), placement)
            if isinstance(self.transfer, Save):
                self.transfer.note(name, is_complex=True)
        else:
            self._bind_copied(name, tensor.detach(), placement)

    def _as_real(self, name: str, tensor: torch.Tensor) -> torch.Tensor:
        if self._restores and tensor.is_conj():
            raise self.transfer.refusal(name, "it is a conjugate view. Call resolve_conj first.")
        self._wait_for(tensor.device)  # resolve_conj may read it.
        return torch.view_as_real(tensor.resolve_conj())

    def _wait_for(self, device: torch.device) -> None:
        """A copy waits only for its own stream, and others may still be using the tensor."""
        if device.type != "cpu" and device not in self._idle_devices:
            torch.accelerator.synchronize(device)
            self._idle_devices.add(device)

    def _bind_copied(self, name: str, tensor: torch.Tensor, placement: Placement) -> None:
        steps = zip(tensor.shape, tensor.stride(), strict=True)
        if self._restores and any(size > 1 and stride == 0 for size, stride in steps):
            raise self.transfer.refusal(name, "it is expanded, so its elements share memory")
        self._wait_for(tensor.device)
        staging = None if tensor.is_cpu else _copy.staging_buffer()
        copy = _copy.copy_in if self._restores else _copy.copy_out
        bound = functools.partial(copy, tensor, staging)
        entry = (name, placement, TYPE_NAMES[tensor.dtype], tensor.shape, bound)
        if self._restores or not _gpu.is_on_gpu(tensor):
            self.transfer.external(*entry)
            return
        if (on_gpu := self.transfer.shared.get(_copy.GpuTensors)) is None:
            on_gpu = self.transfer.shared[_copy.GpuTensors] = _copy.GpuTensors()
            self.transfer.core.device = _core.Device(on_gpu.start, on_gpu.pin)
        self.transfer.core.add_on_device(*entry, len(on_gpu), self.is_stepped)
        on_gpu.append(tensor)

    def _bind_shard(self, name: str, tensor: Any, placement: Placement) -> None:
        try:
            views = local_views(self.transfer, tensor, placement)
        except ValueError as error:
            raise self.transfer.refusal(name, str(error)) from None
        for view, box in views:
            self.bind(name, view, box)


def why_unsupported(tensor: torch.Tensor) -> str:
    """Why a tensor that is no DTensor cannot be an entry, if so."""
    if torch.nn.parameter.is_lazy(tensor):
        return "it is not initialized yet. Run the lazy module once first."
    if tensor.is_meta:
        return "it is a meta tensor, which has no values. Call to_empty on its module first."
    if tensor.is_quantized:
        return "it is a quantized tensor"
    if tensor.is_nested:
        return "it is a nested tensor"
    if tensor.layout is not torch.strided:
        return f"it has the layout {tensor.layout}, and Baton takes only dense tensors"
    if type(tensor).__torch_dispatch__ is not torch.Tensor.__torch_dispatch__:
        return f"it is a {type(tensor).__name__}, which keeps its values in its own way"
    if tensor.dtype not in TYPE_NAMES and not tensor.is_complex():
        return f"it has the dtype {tensor.dtype}, which a checkpoint cannot hold"
    return ""


def declare_tensors(
    sizes: _core.DeclaredBytes, placement: Placement, tensors: Iterable[torch.Tensor]
) -> None:
    """Meta and lazy tensors, which a save would refuse, count for nothing."""
    for tensor in tensors:
        if torch.nn.parameter.is_lazy(tensor) or tensor.is_meta:
            continue
        is_slice = is_dtensor(tensor)
        own = tensor.detach().to_local() if is_slice else tensor
        sharing = _core.Sharing.sharded if is_slice else placement.sharing
        sizes.add(sharing, own.is_cpu or own.is_cuda, own.numel() * own.element_size())


def accelerator() -> torch.device | None:
    return torch.accelerator.current_accelerator() if torch.accelerator.is_available() else None
