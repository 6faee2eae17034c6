"""Sets up torch.distributed from the session."""

import contextlib
import fcntl
import gc
import os
import socket
import struct
import threading
from datetime import timedelta

import numpy as np
import torch
import torch.distributed as dist

from baton import _scope, session
from baton._config import Seconds
from baton._errors import Refusal
from baton.torch._store import broadcast_text, network_store, private_store

_LOOPBACK = "127.0.0.1"
_DEVICE_KEY = "torch.device"
_SIOCGIFADDR = 0x8915
_LONGEST_ABORT_SECONDS = 10
_INTERFACE_VARIABLES = ("GLOO_SOCKET_IFNAME", "NCCL_SOCKET_IFNAME")


def init_distributed(backend: str | None = None, *, timeout: Seconds = 1800) -> torch.device:
    """Makes the default process group of the session's ranks. Collective.

    It returns this rank's device: a GPU for "nccl", which is the default where there are GPUs, and
    the CPU for "gloo". The group is destroyed when `fit` returns. `timeout` is torch's own limit
    on one collective.
    """
    if dist.is_initialized():
        raise Refusal(
            "torch.distributed is already set up. Call init_distributed once in train, in place "
            "of init_process_group."
        )
    backend = backend or _default_backend()
    device = _scope.current.values[_DEVICE_KEY] = _choose_device(backend)
    if backend == "nccl":
        _refuse_shared_gpu(device)
    limit = timeout if isinstance(timeout, timedelta) else timedelta(seconds=timeout)
    address = _address_of_rank_0()
    is_one_host = len(session.get_trial_resources().nodes) <= 1
    store = private_store(limit) if is_one_host else network_store(address, limit)

    # Left to itself, gloo listens on the address of the host's name: on one node that is more than
    # is needed, and on several it may be Debian's 127.0.1.1. NCCL chooses well among nodes.
    variables = _INTERFACE_VARIABLES if address == _LOOPBACK else _INTERFACE_VARIABLES[:1]
    interface = _interface_towards(address)
    added = {name: interface for name in variables if interface and name not in os.environ}
    os.environ.update(added)
    _scope.current.callback(_tear_down, _scope.current, backend, list(added))
    dist.init_process_group(
        backend,
        store=store,
        rank=session.get_world_rank(),
        world_size=session.get_world_size(),
        timeout=limit,
        # Without it NCCL connects at the first collective, and a barrier may guess the GPU.
        device_id=device if backend == "nccl" else None,
    )
    # No rank may go on to fail or finish while another is still connecting to it.
    session.barrier()
    return device


def get_device() -> torch.device:
    """This rank's device: the one that `init_distributed` returned, or by default would."""
    return _scope.current.values.get(_DEVICE_KEY) or _choose_device(_default_backend())


def _default_backend() -> str:
    return "nccl" if torch.cuda.is_available() else "gloo"


def _tear_down(scope: _scope.FitScope, backend: str, variables: list[str]) -> None:
    # This waits for the end of `fit`. If a failing rank closed its sockets as it left `train`, the
    # others would fail in their collectives, and one of their errors might be shown for its own.
    for name in variables:
        os.environ.pop(name, None)
    if dist.is_initialized():
        if backend == "nccl" and not scope.has_finished:
            _abort_groups()
        else:
            dist.destroy_process_group()
    gc.collect()  # A model in a reference cycle would keep the group's threads and sockets.


def _abort_groups() -> None:
    """An orderly end waits for the collectives under way, which a failed rank will never join."""
    thread = threading.Thread(target=dist.distributed_c10d._abort_process_group, daemon=True)
    thread.start()
    thread.join(_LONGEST_ABORT_SECONDS)  # With a broken GPU or network, this can hang too.


def _choose_device(backend: str) -> torch.device:
    if backend not in ("gloo", "nccl"):
        raise Refusal(f'init_distributed takes the backend "gloo" or "nccl", not {backend!r}')
    if backend == "gloo":
        return torch.device("cpu")
    if not (torch.cuda.is_available() and dist.is_nccl_available()):
        raise Refusal('the backend "nccl" needs a GPU, and a build of PyTorch that has NCCL')
    # A scheduler may show each rank only its own GPU.
    device = torch.device("cuda", session.get_local_rank() % torch.cuda.device_count())
    torch.cuda.set_device(device)
    return device


def _refuse_shared_gpu(device: torch.device) -> None:
    """NCCL would fail only at its first collective, and each restart would fail again."""
    gpu = torch.cuda.get_device_properties(device)
    # Parts of one GPU have one address, and virtual GPUs may have one UUID.
    address = [getattr(gpu, f"pci_{part}_id", 0) for part in ("domain", "bus", "device")]
    gpus = session.all_gather(np.array([[*gpu.uuid.bytes, *address]], np.int64))
    for node in session.get_trial_resources().nodes:
        users: dict[bytes, int] = {}
        for rank in node.ranks:
            if (first := users.setdefault(gpus[rank].tobytes(), rank)) != rank:
                raise Refusal(
                    f"ranks {first} and {rank} have the same GPU, which NCCL does not allow. Start "
                    'one rank for each GPU, or call init_distributed("gloo").'
                )


def _address_of_rank_0() -> str:
    nodes = session.get_trial_resources().nodes
    if len(nodes) <= 1:
        return _LOOPBACK
    name = broadcast_text(os.environ.get("MASTER_ADDR") or nodes[0].host, 0)
    # Another node looks the name up, since a host often takes its own name for loopback.
    resolver = nodes[1].ranks[0]
    address = _resolve(name) if session.get_world_rank() == resolver else ""
    return broadcast_text(address, resolver)


def _resolve(name: str) -> str:
    try:
        found = socket.getaddrinfo(name, None, type=socket.SOCK_STREAM)
    except (OSError, UnicodeError) as error:
        raise Refusal(
            f'cannot find the address of rank 0\'s host "{name}": {error}. Set MASTER_ADDR on '
            "rank 0 to a name or an address by which the other nodes reach it."
        ) from None
    return str(min(found, key=lambda one: one[0] != socket.AF_INET)[4][0])


def _interface_towards(address: str) -> str:
    """The name of the interface that has this host's end of an IPv4 route, or "" if none has."""
    with contextlib.suppress(OSError), socket.socket(socket.AF_INET, socket.SOCK_DGRAM) as probe:
        probe.connect((address, 1))  # This only picks the route, and sends nothing.
        own = socket.inet_aton(probe.getsockname()[0])
        for _, name in socket.if_nameindex():
            with contextlib.suppress(OSError):  # It has no address.
                reply = fcntl.ioctl(probe, _SIOCGIFADDR, struct.pack("40s", os.fsencode(name)))
                if reply[20:24] == own:
                    return name
    return ""
