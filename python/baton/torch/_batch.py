"""What a PyTorch step needs from a `baton.Batch`."""

from collections.abc import Sequence

import torch

from baton._arguments import name_list
from baton._shard import Batch, numbers_of
from baton.torch._loaded_batch import LoadedBatch, MicroBatch


def tensors(
    batch: Batch,
    columns: str | Sequence[str] | None = None,
    *,
    device: torch.device | str | None = None,
) -> dict[str, torch.Tensor]:
    """A batch's columns by name: those asked for, or all that are arrays of numbers.

    On the CPU they share its memory. A column of lists may be asked for if they have one length.
    """
    result = {}
    for name in name_list(batch._core.numeric_columns() if columns is None else columns):
        tensor = torch.from_numpy(numbers_of(batch, name))
        if batch._core.number_type(name) == "bfloat16":  # NumPy lacks it, and shows the bits.
            tensor = tensor.view(torch.bfloat16)
        result[name] = tensor if device is None else tensor.to(device)
    return result


def loss_weight(batch: Batch) -> float:
    """The factor for a loss that is the mean over this rank's samples.

    With it, the average of the ranks' gradients, which DistributedDataParallel takes, is the
    gradient of the mean over the global batch. It is 1 for even parts, and 0 for an empty one.
    With `replicas`, that is the average over the data-parallel group: one rank of each replica.
    """
    if isinstance(batch, LoadedBatch | MicroBatch):
        batch.note_training()
    _, replicas = batch._core.replica()
    return batch.size() * replicas / batch.global_size()
