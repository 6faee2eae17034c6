"""Trains with mixed precision, dropout and a Loader that pins its batches.

usage: gpu_training.py plain|fused|capturable|fsdp|gloo [STEP SIGNAL]

Rank 0 sends itself the signal in that step, once the last checkpoint is durable.
"""

import os
import signal
import sys

import torch
from torch import nn
from torch.distributed.fsdp import fully_shard

import baton
import baton.torch
from baton import session

KIND, *INTERRUPTION = sys.argv[1:]


class Noisy(torch.utils.data.Dataset):
    def __len__(self) -> int:
        return 96

    def __getitem__(self, index: int) -> tuple[torch.Tensor, int]:
        return torch.randn(3, 8, 8) + index % 4, index % 4


def make_model(device: torch.device) -> nn.Module:
    torch.manual_seed(0)
    layers = [nn.Conv2d(3, 8, 3), nn.BatchNorm2d(8), nn.ReLU(), nn.Dropout(0.3), nn.Flatten()]
    model = nn.Sequential(*layers, nn.Linear(8 * 6 * 6, 4))
    torch.manual_seed(session.get_world_rank())
    if KIND == "fsdp":
        return fully_shard(model)
    return baton.torch.prepare_model(model.to(memory_format=torch.channels_last), device)


def train() -> None:
    device = baton.torch.init_distributed("gloo" if KIND == "gloo" else None)
    if KIND == "gloo":
        device = torch.device("cuda", 0)
    on_gpu = device.type == "cuda"
    model = make_model(device)
    options = {KIND: True} if KIND in ("fused", "capturable") else {}
    optimizer = torch.optim.AdamW(model.parameters(), lr=0.005, **options)
    scheduler = torch.optim.lr_scheduler.ExponentialLR(optimizer, 0.98)
    scaler = torch.amp.GradScaler(device.type, init_scale=64, growth_interval=3)

    state = baton.torch.add_random(baton.State())
    parts = {"model": model, "optimizer": optimizer, "scheduler": scheduler, "scaler": scaler}
    for name, part in parts.items():
        baton.torch.add(state, name, part)
    if checkpoint := session.get_checkpoint():
        checkpoint.restore(state)

    stream = session.get_dataset_shard("train").batches(global_size=16, epochs=4)
    for batch, (x, y) in baton.torch.Loader(Noisy(), stream, num_workers=2, pin_memory=on_gpu):
        step = batch.step() + 1
        assert not on_gpu or x.is_pinned()
        optimizer.zero_grad()
        with torch.autocast(device.type, enabled=on_gpu):
            outputs = model(x.to(device, non_blocking=True))
            loss = nn.functional.cross_entropy(outputs, y.to(device, non_blocking=True))
        scaler.scale(loss * baton.torch.loss_weight(batch)).backward()
        scaler.step(optimizer)
        scaler.update()
        scheduler.step()

        if INTERRUPTION and step == int(INTERRUPTION[0]):
            session.wait_for_checkpoint()
            if session.get_world_rank() == 0:
                os.kill(os.getpid(), signal.Signals[INTERRUPTION[1]])
        metrics = {"loss": baton.mean(loss, batch.size()), "scale": scaler.get_scale()}
        is_due = step % 4 == 0 or session.should_checkpoint()
        session.report(metrics | {"device": device.type}, state if is_due else None)


torch.backends.cudnn.deterministic = True
config = baton.RunConfig(datasets={"train": baton.Dataset.range(len(Noisy()))}, trackers=[])
sys.exit(baton.fit(config, train).exit_code())
