"""The model's entries in a checkpoint. Those of a PEFT model leave out its frozen base."""

import zlib
from typing import Any

import torch
from torch import nn
from transformers.trainer_utils import _is_peft_model

from baton import _core
from baton._errors import Refusal
from baton._state import State
from baton._transfer import Placement, Transfer
from baton.torch import add
from baton.torch._matching import name_parameters
from baton.torch._module import ModulePart
from baton.torch._tensors import declare_tensors

_NAME = "model"
_SAMPLED_ELEMENTS = 1024


class Weights:
    def __init__(self, model: nn.Module) -> None:
        self._model = model
        parameters = model.parameters() if _is_peft_model(model) else ()
        self._frozen = [one for one in parameters if not one.requires_grad]

    def state(self) -> State:
        if not self._frozen:
            return add(State(), _NAME, self._model)
        name_parameters(_NAME, self._model)
        return State().replicated(_NAME, _WithoutFrozen(self._model, self._frozen))

    def frozen_checksum(self) -> int:
        """Of a sample, which tells another base model or another random start."""
        checksum = 0
        for parameter in self._frozen:
            flat = parameter.detach().flatten()
            sample = flat[:: len(flat) // _SAMPLED_ELEMENTS + 1].cpu().contiguous()
            checksum = zlib.crc32(sample.view(torch.uint8).numpy().tobytes(), checksum)
        return checksum

    def check_frozen(self, checksum: int | None) -> None:
        if checksum not in (None, self.frozen_checksum()):
            raise Refusal(
                "cannot resume: a checkpoint of a PEFT model leaves out the frozen weights, and "
                "they differ from those that the run began with. Load the same base model, and "
                "call transformers.set_seed before making one that has random weights."
            )

    def share(self) -> None:
        """Gives every rank those of rank 0. Collective."""
        frozen = {one.data_ptr() for one in self._frozen}
        for tensor in self._model.state_dict().values():
            if isinstance(tensor, torch.Tensor) and tensor.data_ptr() not in frozen:
                packed = tensor.contiguous()
                torch.distributed.broadcast(packed, 0)
                tensor.copy_(packed)


class _WithoutFrozen(ModulePart):
    def __init__(self, model: nn.Module, frozen: list[nn.Parameter]) -> None:
        super().__init__(model)
        self._frozen = frozen

    def declare(self, sizes: _core.DeclaredBytes, placement: Placement) -> None:
        declare_tensors(sizes, placement, [p for p in self._module.parameters() if p.requires_grad])

    def _split_state(
        self, transfer: Transfer, name: str, values: dict[str, Any]
    ) -> tuple[dict[str, torch.Tensor], dict[str, Any], dict[str, list[str]]]:
        tensors, extras, tied = super()._split_state(transfer, name, values)
        left_out = {one.data_ptr() for one in self._frozen if not one.requires_grad}
        kept = {key: one for key, one in tensors.items() if one.data_ptr() not in left_out}
        return kept, extras, {key: others for key, others in tied.items() if key in kept}
