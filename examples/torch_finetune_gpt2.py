"""Fine-tunes a pretrained language model on a text file, with AdamW and DistributedDataParallel.

    mpirun -n 2 python torch_finetune_gpt2.py book.txt --steps 100
    baton export runs/torch_finetune_gpt2/main --prefix model -o tuned/model.safetensors

With --describe tuned, it also writes the other files that `from_pretrained("tuned")` needs.
"""

import argparse
import sys
from pathlib import Path

import torch
from torch.nn.parallel import DistributedDataParallel
from transformers import AutoModelForCausalLM, AutoTokenizer

import baton
import baton.torch
from baton import session


def train(flags: argparse.Namespace, sequences: torch.Tensor) -> None:
    device = baton.torch.init_distributed()
    torch.manual_seed(session.get_world_rank())  # For dropout.
    model = AutoModelForCausalLM.from_pretrained(flags.model).to(device).train()
    parallel = DistributedDataParallel(model, gradient_as_bucket_view=True)
    optimizer = torch.optim.AdamW(model.parameters(), lr=flags.lr)
    if flags.describe and session.get_world_rank() == 0:
        model.config.save_pretrained(flags.describe)
        AutoTokenizer.from_pretrained(flags.model).save_pretrained(flags.describe)

    state = baton.State()
    baton.torch.add(state, "model", model)
    baton.torch.add(state, "optimizer", optimizer)
    baton.torch.add_random(state)
    if checkpoint := session.get_checkpoint():
        checkpoint.restore(state)
    fence = baton.CopyFence()
    session.protect(state, fence=fence)

    shard = session.get_dataset_shard()
    assert shard is not None
    stream = shard.batches(global_size=flags.batch_size, steps=flags.steps)
    for batch, tokens in baton.torch.Loader(sequences, stream):
        optimizer.zero_grad()
        on_device = tokens.to(device)
        loss = parallel(on_device, labels=on_device, use_cache=False).loss
        (loss * baton.torch.loss_weight(batch)).backward()
        torch.nn.utils.clip_grad_norm_(model.parameters(), 1.0)
        fence.wait()
        optimizer.step()

        is_due = batch.step() + 1 == flags.steps or session.should_checkpoint()
        session.report({"train/loss": baton.mean(loss, batch.size())}, state if is_due else None)


def main() -> int:
    parser = argparse.ArgumentParser(description="Fine-tunes a language model on a text file.")
    parser.add_argument("text", type=Path, help="a file of UTF-8")
    parser.add_argument("--model", default="distilbert/distilgpt2", help="a name or a folder")
    parser.add_argument("--storage", default="runs")
    parser.add_argument("--steps", type=int, default=100)
    parser.add_argument("--batch-size", type=int, default=8, help="sequences over all ranks")
    parser.add_argument("--length", type=int, default=128, help="tokens in a sequence")
    parser.add_argument("--lr", type=float, default=5e-5)
    parser.add_argument("--describe", metavar="FOLDER", help="for the config and the tokenizer")
    flags = parser.parse_args()
    try:
        text = flags.text.read_text(encoding="utf-8")
    except (OSError, UnicodeError) as error:
        parser.error(f"cannot read {flags.text}: {error}")

    tokens = torch.tensor(AutoTokenizer.from_pretrained(flags.model).encode(text, verbose=False))
    if not 2 <= flags.length <= len(tokens):
        parser.error(f"--length must be from 2 to the text's {len(tokens)} tokens")
    sequences = tokens.unfold(0, flags.length, flags.length)

    config = baton.RunConfig(
        storage=flags.storage,
        checkpoints=baton.CheckpointConfig(keep=1, interval=600),
        datasets={"train": baton.Dataset.range(len(sequences))},
        params={"model": flags.model, "lr": flags.lr, "length": flags.length},
    )
    return baton.fit(config, lambda: train(flags, sequences)).exit_code()


if __name__ == "__main__":
    sys.exit(main())
