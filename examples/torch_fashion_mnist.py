"""Trains a classifier of Fashion-MNIST with DistributedDataParallel.

    mpirun -n 2 python torch_fashion_mnist.py

Kill it at any moment and run it again: it ends with the same weights, bit for bit.
"""

import argparse
import gzip
import sys
from pathlib import Path

import numpy as np
import torch
from torch import nn
from torch.nn.parallel import DistributedDataParallel

import baton
import baton.torch
from baton import session


class Images:
    """An ordinary map-style dataset, with random augmentation."""

    def __init__(self, folder: Path, part: str, limit: int | None, *, augment: bool) -> None:
        def read(name: str, header: int) -> torch.Tensor:
            data = gzip.decompress((folder / f"{part}-{name}-ubyte.gz").read_bytes())
            return torch.tensor(np.frombuffer(data, np.uint8, offset=header))

        self.images = read("images-idx3", 16).reshape(-1, 28, 28)[:limit]
        self.labels = read("labels-idx1", 8)[:limit]
        self.augment = augment

    def __len__(self) -> int:
        return len(self.labels)

    def __getitem__(self, index: int) -> tuple[torch.Tensor, int]:
        image = (self.images[index] - 72.9) / 90
        if self.augment and torch.rand(()) < 0.5:
            image = image.flip(1)
        return image, int(self.labels[index])


def make_model() -> nn.Module:
    return nn.Sequential(
        nn.Flatten(),
        nn.Linear(784, 256),
        nn.ReLU(),
        nn.Dropout(0.2),
        nn.Linear(256, 128),
        nn.ReLU(),
        nn.Dropout(0.2),
        nn.Linear(128, 10),
    )


def shard(name: str) -> baton.DatasetShard:
    found = session.get_dataset_shard(name)
    assert found is not None
    return found


def evaluate(model: nn.Module, images: Images, device: torch.device) -> baton.Reduced:
    correct, seen = 0, 0
    model.eval()
    with torch.no_grad():
        for batch, (x, y) in baton.torch.Loader(images, shard("test").scan(1000)):
            if batch.size() > 0:
                correct += int((model(x.to(device)).argmax(1) == y.to(device)).sum())
                seen += batch.size()
    model.train()
    return baton.mean(correct / max(seen, 1), seen)


def train(flags: argparse.Namespace, images: Images, test_images: Images) -> None:
    device = baton.torch.init_distributed()
    torch.manual_seed(session.get_world_rank())  # For dropout. All ranks take rank 0's weights.
    model = make_model().to(device)
    parallel = DistributedDataParallel(model)
    optimizer = torch.optim.Adam(model.parameters(), lr=1e-3)
    schedule = torch.optim.lr_scheduler.ExponentialLR(optimizer, gamma=0.8)

    state = baton.State()
    baton.torch.add(state, "model", model)
    baton.torch.add(state, "optimizer", optimizer)
    baton.torch.add(state, "schedule", schedule)
    baton.torch.add_random(state)
    if checkpoint := session.get_checkpoint():
        checkpoint.restore(state)
    fence = baton.CopyFence()
    session.protect(state, fence=fence)  # If a rank dies, the others rescue the last step.

    stream = shard("train").batches(global_size=128, epochs=flags.epochs)
    for batch, (x, y) in baton.torch.Loader(images, stream, num_workers=flags.workers):
        optimizer.zero_grad()
        loss = nn.functional.cross_entropy(parallel(x.to(device)), y.to(device))
        (loss * baton.torch.loss_weight(batch)).backward()
        fence.wait()
        optimizer.step()

        metrics = {"train/loss": baton.mean(loss, batch.size())}
        if batch.ends_epoch():
            schedule.step()
            metrics["eval/accuracy"] = evaluate(model, test_images, device)
        is_due = batch.ends_epoch() or (batch.step() + 1) % flags.checkpoint_every == 0
        session.report(metrics, state if is_due or session.should_checkpoint() else None)


def main() -> int:
    parser = argparse.ArgumentParser(description="Trains a classifier of Fashion-MNIST.")
    parser.add_argument("--storage", default="runs")
    parser.add_argument("--data", type=Path, default="/usr/share/datasets/fashion-mnist")
    parser.add_argument("--epochs", type=int, default=5)
    parser.add_argument("--checkpoint-every", type=int, default=250, metavar="STEPS")
    parser.add_argument("--workers", type=int, default=2, help="loader processes for each rank")
    parser.add_argument("--limit", type=int, help="use only this many images of each set")
    flags = parser.parse_args()
    if flags.checkpoint_every < 1:
        parser.error("--checkpoint-every must be at least 1")
    try:
        images = Images(flags.data, "train", flags.limit, augment=True)
        test_images = Images(flags.data, "t10k", flags.limit, augment=False)
    except OSError as error:
        parser.error(f"cannot read the data: {error}")

    config = baton.RunConfig(
        storage=flags.storage,
        checkpoints=baton.CheckpointConfig(keep=3),
        datasets={
            "train": baton.Dataset.range(len(images)),
            "test": baton.Dataset.range(len(test_images)),
        },
    )
    return baton.fit(config, lambda: train(flags, images, test_images)).exit_code()


if __name__ == "__main__":
    sys.exit(main())
