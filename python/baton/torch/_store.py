"""The store through which torch.distributed's ranks find each other. It checks no one."""

import contextlib
import os
import socket
import tempfile
from datetime import timedelta

import numpy as np
import torch.distributed as dist

from baton import session
from baton._errors import Refusal


def broadcast_text(text: str, root: int) -> str:
    own = text if session.get_world_rank() == root else ""
    return bytes(session.all_gather(np.array(list(own.encode()), np.uint8))).decode()


def private_store(timeout: timedelta) -> "dist.Store":
    """For a job on one host: a file that only its owner could open, and that now has no name."""
    with contextlib.ExitStack() as stack:
        path = ""
        if session.get_world_rank() == 0:
            path = stack.enter_context(tempfile.NamedTemporaryFile(prefix="baton-store-")).name
        path = broadcast_text(path, 0)
        try:
            # It is never closed, since torch writes to it whenever the store's last user lets go.
            descriptor = os.open(path, os.O_RDWR)
        except OSError as error:
            raise Refusal(
                f"cannot open torch.distributed's store: {error}. Set TMPDIR to a folder that the "
                "ranks of this host share."
            ) from None
        session.barrier()
    store = dist.FileStore(f"/proc/self/fd/{descriptor}", session.get_world_size())
    store.set_timeout(timeout)
    return store


def network_store(address: str, timeout: timedelta) -> "dist.Store":
    size = session.get_world_size()
    if session.get_world_rank() != 0:
        port = int(session.broadcast(np.zeros(1, np.int32))[0])
        return dist.TCPStore(address, port, size, is_master=False, timeout=timeout)

    # The store has no authentication, and with a socket of its own would listen on all addresses.
    family = socket.AF_INET6 if ":" in address else socket.AF_INET
    try:
        listener = socket.create_server((address, 0), family=family, backlog=socket.SOMAXCONN)
    except OSError as error:
        raise Refusal(
            f"rank 0 cannot listen on {address} for torch.distributed: {error}. Set MASTER_ADDR on "
            "rank 0 to an address of its own by which the other nodes reach it."
        ) from None
    port = listener.getsockname()[1]
    store = dist.TCPStore(
        address,
        port,
        size,
        is_master=True,
        timeout=timeout,
        wait_for_workers=False,
        master_listen_fd=listener.detach(),
    )
    session.broadcast(np.array([port], np.int32))
    return store
