"""Gives each rank of a node its own GPU."""

import os

from baton.keras._variables import ON_TORCH

# Slurm's is last: ranks that mpirun starts inside an allocation inherit one value of it.
_LOCAL_RANK = ("OMPI_COMM_WORLD_LOCAL_RANK", "MPI_LOCALRANKID", "SLURM_LOCALID")


def choose_gpu() -> None:
    """Keras makes variables on torch's current GPU, which is the first unless it is set.

    A program makes its model before it calls this package, so this runs at the import. There is no
    session then, and only the launcher knows the rank.
    """
    rank = next((os.environ[name] for name in _LOCAL_RANK if name in os.environ), "")
    if not ON_TORCH or not rank.isdigit():
        return
    import torch
    from keras.src.backend.torch.core import get_device

    if get_device() != "cuda" or (count := torch.cuda.device_count()) < 2:
        return
    if not torch.cuda.is_initialized():  # Or the program has chosen, or has tensors on the first.
        torch.cuda.set_device(int(rank) % count)
