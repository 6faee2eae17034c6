"""Trains 256 MiB of weights and Adam's moments with DDP, for ever, and announces when it begins.

usage: restarted_torch.py baton|torchrun

Under torchrun it resumes from a checkpoint of torch.distributed.checkpoint.
"""

import os
import sys
import time
from collections.abc import Callable
from pathlib import Path

import torch
import torch.distributed as dist
from torch.nn.parallel import DistributedDataParallel

from bench.comparison.jobs.events import announce

WIDTH, LAYERS = 1024, 21


def build() -> tuple[torch.nn.Module, torch.optim.Optimizer]:
    model = torch.nn.Sequential(*(torch.nn.Linear(WIDTH, WIDTH) for _ in range(LAYERS)))
    return DistributedDataParallel(model), torch.optim.Adam(model.parameters(), fused=True)


def take_step(
    model: torch.nn.Module, optimizer: torch.optim.Optimizer, before_update: Callable[[], object]
) -> None:
    optimizer.zero_grad()
    model(torch.ones(1, WIDTH)).square().mean().backward()
    time.sleep(0.2)
    before_update()
    optimizer.step()


def under_torchrun() -> None:
    import torch.distributed.checkpoint as dcp
    from torch.distributed.checkpoint.state_dict import get_state_dict, set_state_dict

    # The agent's store outlives a restart, and has the last attempt's addresses.
    store, rank, size = next(dist.rendezvous("env://"))
    store = dist.PrefixStore(os.environ["TORCHELASTIC_RESTART_COUNT"], store)
    dist.init_process_group("gloo", store=store, rank=rank, world_size=size)
    model, optimizer = build()
    state = dict(zip(("model", "optimizer"), get_state_dict(model, optimizer), strict=True))
    if Path("saved").exists():
        dcp.load(state, checkpoint_id="saved")
        set_state_dict(
            model, optimizer, model_state_dict=state["model"], optim_state_dict=state["optimizer"]
        )
    else:
        dcp.save(state, checkpoint_id="saved")
    announce("ready")
    while True:
        take_step(model, optimizer, lambda: None)


def under_baton() -> None:
    import baton
    import baton.torch
    from baton import session

    def train() -> None:
        baton.torch.init_distributed()
        model, optimizer = build()
        state = baton.torch.add(baton.State(), "model", model)
        baton.torch.add(state, "optimizer", optimizer)
        if checkpoint := session.get_checkpoint():
            checkpoint.restore(state)
        fence = baton.CopyFence()
        session.protect(state, fence=fence)
        announce("ready")
        while True:
            take_step(model, optimizer, fence.wait)
            session.report({})

    sys.exit(baton.fit(baton.RunConfig(), train).exit_code())


if __name__ == "__main__":
    {"baton": under_baton, "torchrun": under_torchrun}[sys.argv[1]]()
