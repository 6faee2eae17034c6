"""Trains a tiny random GPT-2 with baton.transformers, in trials under the working folder."""

import hashlib
import json
import os
import signal
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any

os.environ.update(HF_HUB_OFFLINE="1", HF_HUB_DISABLE_TELEMETRY="1")

import torch
import transformers

import baton
import baton.transformers
from baton import _core, session

ARGUMENTS = {
    "per_device_train_batch_size": 2,
    "gradient_accumulation_steps": 2,
    "num_train_epochs": 2,
    "learning_rate": 1e-2,
    "warmup_steps": 2,
    "logging_steps": 3,
    "save_steps": 4,
    "report_to": "none",
    "disable_tqdm": True,
    "dataloader_pin_memory": False,
}
_TIMED = ("_runtime", "_per_second", "_time")


class Texts(torch.utils.data.Dataset):
    """A sample's first token is its index. With `is_noisy`, its last is drawn at each read."""

    def __init__(self, size: int, *, is_noisy: bool = True) -> None:
        self.tokens = torch.randint(64, (size, 8), generator=torch.Generator().manual_seed(size))
        self.tokens[:, 0] = torch.arange(size)
        self.is_noisy = is_noisy
        self.reads = 0

    def __len__(self) -> int:
        return len(self.tokens)

    def __getitem__(self, index: int) -> dict[str, torch.Tensor]:
        self.reads += 1
        tokens = self.tokens[index].clone()
        if self.is_noisy:
            tokens[-1] = torch.randint(64, ())
        return {"input_ids": tokens, "labels": tokens}


def tiny_model(dropout: float = 0.2, seed: int = 0) -> Any:
    """Its largest weights are large enough for a rescue."""
    torch.manual_seed(seed)
    drops = dict.fromkeys(("resid_pdrop", "embd_pdrop", "attn_pdrop"), dropout)
    sizes = {"vocab_size": 64, "n_positions": 8, "n_embd": 64, "n_layer": 1, "n_head": 2}
    config = transformers.GPT2Config(**sizes, **drops, bos_token_id=0, eos_token_id=0)
    return transformers.GPT2LMHeadModel(config)


def lora_model(seed: int = 0) -> Any:
    import peft

    config = peft.LoraConfig(r=2, lora_dropout=0.1, fan_in_fan_out=True, task_type="CAUSAL_LM")
    return peft.get_peft_model(tiny_model(seed=seed), config)


def digest(model: Any) -> str:
    values = (one.numpy().tobytes() for one in model.state_dict().values())
    return hashlib.sha256(b"".join(values)).hexdigest()


def untimed(logs: dict[str, Any]) -> dict[str, Any]:
    return {key: value for key, value in logs.items() if not key.endswith(_TIMED)}


class Interrupt(transformers.TrainerCallback):
    """Signals the last rank between the batches of one step."""

    def __init__(self, step: int | None, number: int) -> None:
        self.step, self.number, self.steps = step, number, 0

    def state_dict(self) -> dict[str, Any]:
        return {}  # Its attributes belong to one attempt.

    def load_state_dict(self, _: dict[str, Any]) -> None:
        pass

    def on_substep_end(self, args: Any, state: Any, control: Any, **_: Any) -> None:
        if state.global_step + 1 == self.step and args.process_index == args.world_size - 1:
            self.step = None
            os.kill(os.getpid(), self.number)

    def on_pre_optimizer_step(self, args: Any, state: Any, control: Any, **_: Any) -> None:
        self.on_substep_end(args, state, control)
        self.steps += 1


@dataclass
class Attempt:
    result: Any = None
    trainer: Any = None
    output: Any = None
    steps: int = 0
    samples: list[list[int]] = field(default_factory=list)  # This rank's training batches.

    def ending(self) -> dict[str, Any]:
        """What must not depend on where the run was interrupted."""
        assert self.result.status == "finished", self.result.error
        lines = (self.result.trial_dir / "metrics.jsonl").read_text().splitlines()
        logs = [json.loads(line)["metrics"] for line in lines]
        return {
            "weights": digest(self.trainer.model),
            "history": [untimed(one) for one in self.trainer.state.log_history],
            "journal": [
                [one["step"], key, value]
                for one in logs
                for key, value in sorted(one.items())
                if key in ("loss", "grad_norm", "eval_loss", "train_loss")
            ],
            "output": [self.output.global_step, self.output.training_loss],
        }


def attempt(
    trial: str,
    *,
    stop_at: int | None = None,
    by: int = signal.SIGTERM,
    model: Callable[[], Any] = tiny_model,
    data: Any = None,
    callbacks: Sequence[Any] = (),
    trainer: Any = baton.transformers.Trainer,
    given: dict[str, Any] | None = None,
    config: dict[str, Any] | None = None,
    call: Callable[[Any], Any] = lambda trainer: trainer.train(),
    args: Any = None,
    **arguments: Any,
) -> Attempt:
    """`given` goes to the Trainer, `config` to RunConfig and `arguments` to TrainingArguments."""
    outcome, interrupt = Attempt(), Interrupt(stop_at, by)

    def note(module: Any, _: Any, inputs: dict[str, Any]) -> None:
        if module.training:
            outcome.samples.append(inputs["input_ids"][:, 0].tolist())

    def train() -> None:
        outcome.trainer = trainer(
            model(),
            args or transformers.TrainingArguments(f"out/{trial}", **ARGUMENTS | arguments),
            train_dataset=Texts(25) if data is None else data,
            eval_dataset=Texts(7, is_noisy=False),
            callbacks=[interrupt, *callbacks],
            **given or {},
        )
        outcome.trainer.remove_callback(transformers.PrinterCallback)
        outcome.trainer.model.register_forward_pre_hook(note, with_kwargs=True)
        outcome.output = call(outcome.trainer)
        session.barrier()

    outcome.result = baton.fit(baton.RunConfig(trial=trial, trackers=[], **config or {}), train)
    outcome.result.exit_code()  # A failure that nobody has looked at would fail the process.
    _core.forget_job_stop()
    outcome.steps = interrupt.steps
    return outcome
