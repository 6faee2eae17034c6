"""Which rows of a DTensor this rank holds."""

import sys
from typing import Any, NamedTuple

import torch


class Rows(NamedTuple):
    first: int
    length: int
    replica: int
    """This rank's number among the `replicas` that hold the same rows."""
    replicas: int


def is_dtensor(value: object) -> bool:
    # Importing it takes a second, and a program that has a DTensor has imported it already.
    module = sys.modules.get("torch.distributed.tensor")
    return module is not None and isinstance(value, module.DTensor)


def local_rows(tensor: Any) -> Rows | None:
    """None if every rank has it whole. Raises ValueError if ranks hold anything but rows."""
    from torch.distributed.tensor import Shard

    mesh = tensor.device_mesh
    coordinate = mesh.get_coordinate()
    if coordinate is None:
        raise ValueError("it is a DTensor whose mesh does not have this rank")
    if all(placement.is_replicate() for placement in tensor.placements):
        return None
    if mesh.size() != (world := torch.distributed.get_world_size()):
        raise ValueError(f"it is a DTensor that is sharded over {mesh.size()} of the {world} ranks")

    first, length, replica, replicas = 0, tensor.shape[0] if tensor.ndim else 0, 0, 1
    for placement, index, parts in zip(tensor.placements, coordinate, mesh.shape, strict=True):
        if placement.is_replicate():
            replica, replicas = replica * parts + index, replicas * parts
        elif type(placement) is Shard and placement.dim == 0:
            chunk = -(-length // parts)  # As torch.chunk cuts: the last parts may be empty.
            skipped = min(chunk * index, length)
            first, length = first + skipped, min(chunk, length - skipped)
        else:
            raise ValueError(
                f"it is a DTensor with the placements {tensor.placements}, and Baton takes only "
                "Shard(0) and Replicate()"
            )
    return Rows(first, length, replica, replicas)


def replicate(whole: torch.Tensor, like: Any) -> torch.Tensor:
    """A DTensor on the mesh of `like`, which every rank has whole."""
    from torch.distributed.tensor import DTensor

    return DTensor.from_local(whole, like.device_mesh, run_check=False)
