"""Times transformers' Trainer and Baton's in turns. Rank 0 prints a line of JSON for each turn.

usage: timed_transformers.py steps|saves|resumes=ROUNDS...
"""

import itertools
import json
import shutil
import statistics
import sys
import time
from collections.abc import Callable
from typing import Any

import torch
import transformers

import baton
import baton.transformers
from baton import session

TRAINERS = {"transformers": transformers.Trainer, "Baton": baton.transformers.Trainer}
WARM_UP_STEPS, TIMED_STEPS = 4, 60
SAVE_STEPS, SAVES = 5, 3
POSITIONS = (10, 100, 1000)  # In steps of 8,192 samples.

Figures = dict[str, float]


class Clock(transformers.TrainerCallback):  # type: ignore[misc, unused-ignore]
    """Between a step's end and the next one's beginning come the logs, the save and the fetch."""

    def __init__(self) -> None:
        self.begins: list[float] = []
        self.ends: list[float] = []

    def state_dict(self) -> dict[str, object]:
        return {}  # Saving its readings would add to what it measures.

    def load_state_dict(self, _: dict[str, object]) -> None:
        pass

    def on_step_begin(self, *_: object, **_options: object) -> None:
        self.begins.append(time.perf_counter())

    def on_step_end(self, *_: object, **_options: object) -> None:
        self.ends.append(time.perf_counter())

    def gaps(self) -> list[float]:
        return [begin - end for end, begin in zip(self.ends, self.begins[1:], strict=False)]


class Numbers(torch.utils.data.Dataset):  # type: ignore[misc, unused-ignore]
    def __len__(self) -> int:
        return 10_000_000

    def __getitems__(self, indices: list[int]) -> list[int]:
        return indices


class Mean(torch.nn.Linear):  # type: ignore[misc, unused-ignore]
    def forward(self, numbers: Any) -> Any:
        return {"loss": (super().forward(numbers[:1, None]) - numbers.mean()).square().mean()}


def language_model() -> dict[str, Any]:
    """4.2 million parameters, which with AdamW are 48 MiB of state."""
    transformers.set_seed(0)
    sizes = {"vocab_size": 4096, "n_positions": 64, "n_embd": 256, "n_layer": 4, "n_head": 4}
    config = transformers.GPT2Config(**sizes, bos_token_id=0, eos_token_id=0)
    data = [{"input_ids": row, "labels": row} for row in torch.randint(4096, (1024, 64))]
    return {"model": transformers.GPT2LMHeadModel(config), "train_dataset": data}


def long_epoch() -> dict[str, Any]:
    def collate(indices: list[int]) -> dict[str, Any]:
        return {"numbers": torch.tensor(indices[:8]) / 1e7}

    return {"model": Mean(1, 1), "train_dataset": Numbers(), "data_collator": collate}


def timed(
    name: str, parts: Callable[[], dict[str, Any]], *, resumes: bool = False, **options: Any
) -> tuple[float, Clock]:
    """Returns when `train` was called. Inside `fit`, both get the same process group."""
    clock, called = Clock(), []

    def train() -> None:
        quiet = {"report_to": "none", "disable_tqdm": True, "dataloader_pin_memory": False}
        args = transformers.TrainingArguments("out", **quiet, **options)
        trainer = TRAINERS[name](args=args, callbacks=[clock], **parts())
        trainer.remove_callback(transformers.PrinterCallback)
        session.barrier()
        called.append(time.perf_counter())
        trainer.train(resume_from_checkpoint=resumes)

    if baton.fit(baton.RunConfig(trial=name, trackers=[]), train).exit_code() != 0:
        sys.exit(1)
    return called[0], clock


def steps(name: str) -> Figures:
    count = WARM_UP_STEPS + TIMED_STEPS + 1
    _, clock = timed(name, language_model, max_steps=count, per_device_train_batch_size=4)
    return {
        "a step": (clock.begins[-1] - clock.begins[WARM_UP_STEPS]) / TIMED_STEPS,
        "its part between steps": statistics.mean(clock.gaps()[WARM_UP_STEPS:]),
    }


def saves(name: str) -> Figures:
    options: dict[str, Any] = {"max_steps": SAVE_STEPS * SAVES + 1, "save_steps": SAVE_STEPS}
    _, clock = timed(name, language_model, per_device_train_batch_size=4, **options)
    return {"a save's stall": statistics.mean(clock.gaps()[SAVE_STEPS - 1 :: SAVE_STEPS])}


def resumes(name: str) -> Figures:
    options: dict[str, Any] = {"per_device_train_batch_size": 4096, "remove_unused_columns": False}
    options["lr_scheduler_type"] = "constant"  # A new max_steps would change another.
    figures = {}
    for position in POSITIONS:
        timed(name, long_epoch, resumes=position != POSITIONS[0], max_steps=position, **options)
        called, clock = timed(name, long_epoch, resumes=True, max_steps=position + 1, **options)
        figures[f"a resume at step {position}"] = clock.begins[0] - called
    return figures


def take_turns(measure: Callable[[str], Figures], rounds: int) -> None:
    orders = itertools.cycle([[*TRAINERS], [*reversed(TRAINERS)]])
    for name in itertools.chain(*itertools.islice(orders, rounds)):
        figures = measure(name)

        def end_turn(name: str = name, figures: Figures = figures) -> None:
            if session.get_world_rank() == 0:
                print(json.dumps([name, figures]), flush=True)
                shutil.rmtree("out")
                shutil.rmtree(session.get_trial_dir().with_name(name))

        baton.fit(baton.RunConfig(trial="between", trackers=[]), end_turn)


if __name__ == "__main__":
    for what, _, number in (word.partition("=") for word in sys.argv[1:]):
        take_turns({"steps": steps, "saves": saves, "resumes": resumes}[what], int(number))
