"""baton.transformers.Trainer on one rank."""

import dataclasses
import json
import math
import sys
from pathlib import Path

import pytest
import torch

import baton
from support.streams import Cursor, Sized
from support.transformers_trials import (
    ARGUMENTS,
    Texts,
    attempt,
    digest,
    lora_model,
    tiny_model,
    transformers,
    untimed,
)

EPOCH = 7  # 25 samples in steps of 4.
BY_STEPS = {"eval_strategy": "steps", "eval_steps": 2, "save_steps": 2}
BY_EPOCH = dict.fromkeys(("eval_strategy", "save_strategy", "logging_strategy"), "epoch")
WORKERS = {"dataloader_num_workers": 1, "dataloader_persistent_workers": True}
BEST = {"metric_for_best_model": "score", "load_best_model_at_end": True}


def scored(*scores):
    """A Trainer whose evaluations, at every second step, give these scores."""

    class Scored(baton.transformers.Trainer):
        def evaluation_loop(self, *arguments, **options):
            output = super().evaluation_loop(*arguments, **options)
            output.metrics["eval_score"] = scores[(self.state.global_step - 1) // 2]
            return output

    return Scored


def saved_steps(outcome):
    folders = sorted(outcome.result.trial_dir.glob("checkpoints/checkpoint_*"))
    return [baton.Checkpoint.open(folder).metrics()["step"] for folder in folders]


def loaded(folder):
    return transformers.AutoModelForCausalLM.from_pretrained(folder)


class Digests(transformers.TrainerCallback):
    def __init__(self):
        self.by_step = {}

    def on_step_end(self, args, state, control, model, **_):
        self.by_step[state.global_step] = digest(model)


class Meddler(transformers.TrainerCallback, transformers.trainer_callback.ExportableState):
    """Changes the weights, the generator and its own state in the hooks that a resume repeats."""

    def __init__(self, factor=1.0):
        self.factor, self.epochs = factor, []

    def on_train_begin(self, args, state, control, **_):
        torch.rand(())

    def on_epoch_begin(self, args, state, control, model, **_):
        self.epochs.append(state.global_step)
        self.factor *= 0.9
        model.lm_head.weight.data *= self.factor + torch.rand(()) / len(self.epochs)

    def on_step_end(self, args, state, control, **_):
        control.should_epoch_stop = state.global_step == 3

    def state(self):
        return {"args": {"factor": self.factor}, "attributes": {"epochs": self.epochs}}


def test_in_one_order_it_trains_and_logs_as_the_framework_does():
    settings = {**BY_STEPS, "train_sampling_strategy": "sequential"}
    common = {"model": lambda: tiny_model(dropout=0), "data": Texts(25, is_noisy=False)}
    ours = attempt("ours", **common, **settings)
    theirs = attempt("theirs", trainer=transformers.Trainer, **common, **settings)
    assert digest(ours.trainer.model) == digest(theirs.trainer.model)
    assert ours.ending()["history"] == [*map(untimed, theirs.trainer.state.log_history)]
    assert ours.output.metrics.keys() == theirs.output.metrics.keys()
    assert untimed(ours.output.metrics) == untimed(theirs.output.metrics)
    losses = [
        [one["step"], one["loss"]] for one in theirs.trainer.state.log_history if "loss" in one
    ]
    assert [[step, one] for step, key, one in ours.ending()["journal"] if key == "loss"] == losses
    assert saved_steps(ours) == [*range(2, 2 * EPOCH + 1, 2)]


CASES = {
    "steps": lambda: BY_STEPS | {"eval_on_start": True, "include_num_input_tokens_seen": "all"},
    "epochs": lambda: BY_EPOCH | {"lr_scheduler_type": "reduce_lr_on_plateau"},
    "no saves": lambda: {"save_strategy": "no", "ignore_data_skip": True, "optim": "adafactor"},
    "workers": lambda: BY_EPOCH | WORKERS,
    "by length": lambda: {"train_sampling_strategy": "group_by_length", "neftune_noise_alpha": 5},
    "callback": lambda: {"callbacks": [Meddler()], "num_train_epochs": 3},
    "stream": lambda: BY_EPOCH | {"data": Cursor(Texts(25)), "max_steps": 10},
    "sized stream": lambda: {"data": Sized(Texts(25))},
    "lora": lambda: {"model": lora_model, "enable_jit_checkpoint": True},
}


@pytest.mark.parametrize("case", CASES)
def test_stops_inside_an_epoch_and_at_its_ends_change_nothing(case):
    unbroken = attempt("unbroken", **CASES[case]())
    steps = 0
    for stop_at in (3, EPOCH, EPOCH + 1, unbroken.steps):
        stopped = attempt("broken", stop_at=stop_at, **CASES[case]())
        assert stopped.result.status == "preempted", stopped.result.error
        steps += stopped.steps
        assert steps == stop_at
    resumed = attempt("broken", **CASES[case]())
    assert resumed.steps == 0
    assert resumed.ending() == unbroken.ending()


def test_a_stream_trains_as_in_the_framework_and_a_higher_limit_extends_it():
    def run(trial, **options):
        data = Cursor(Texts(25, is_noisy=False))
        options |= {"model": lambda: tiny_model(dropout=0), "lr_scheduler_type": "constant"}
        return digest(attempt(trial, data=data, **options).trainer.model)

    run("ours", max_steps=2)
    run("ours", max_steps=EPOCH)
    assert run("ours", max_steps=9) == run("theirs", max_steps=9, trainer=transformers.Trainer)


def test_a_resume_reads_only_the_samples_that_are_left():
    first = attempt("main", stop_at=5, num_train_epochs=1)
    second = attempt("main", data=(data := Texts(25)), num_train_epochs=1)
    assert data.reads == 5
    seen = [index for batch in first.samples + second.samples for index in batch]
    assert sorted(seen) == [*range(25)]
    assert seen != sorted(seen)


def test_a_finished_run_gives_its_result_again_and_a_higher_limit_extends_it(monkeypatch):
    def whole_script(trainer):
        trainer.evaluate()
        output = trainer.train(resume_from_checkpoint=True)
        trainer.evaluate()
        return output

    settings = {"lr_scheduler_type": "constant", "call": whole_script}
    first = attempt("main", max_steps=5, **settings).ending()
    assert [step for step, key, _ in first["journal"] if key == "eval_loss"] == [0, 5]
    again = attempt("main", max_steps=5, **settings)
    assert again.steps == 0
    assert again.ending() == first
    with monkeypatch.context() as patch:
        patch.setattr(sys, "argv", [*sys.argv, "--lr", "1"])
        assert "has finished" in attempt("main", max_steps=5, **settings).result.error
    longer = attempt("main", max_steps=9, **settings)
    assert longer.steps == 4
    assert (
        longer.ending()["weights"] == attempt("long", max_steps=9, **settings).ending()["weights"]
    )


def test_early_stopping_keeps_its_count_and_stays_stopped():
    def run(**options):
        callbacks = [transformers.EarlyStoppingCallback(3)]
        trainer = scored(1, 2, 1, 1, 1, 3, 3)
        return attempt("main", trainer=trainer, callbacks=callbacks, **BY_STEPS, **BEST, **options)

    assert run(stop_at=7).steps == 7
    resumed = run()
    ending = resumed.ending()
    assert resumed.output.global_step == 10
    assert resumed.trainer.state.best_global_step == 4
    assert run(num_train_epochs=3).ending() == ending


@pytest.mark.parametrize(("limit", "kept"), [(1, [4, 14]), (3, [4, 12, 14])])
def test_the_first_of_the_best_is_kept_loaded_and_written(limit, kept):
    """The run's own rule would not keep it, and a restart prunes before the Trainer is made."""
    options = {
        "trainer": scored(0.1, 0.7, 0.2, 0.7, math.nan, 0.3, 0.1),
        "callbacks": [digests := Digests()],
        "config": {"checkpoints": baton.CheckpointConfig(keep=1)},
        "save_total_limit": limit,
    }
    attempt("main", stop_at=9, **BY_STEPS, **BEST, **options)
    for _ in range(2):
        outcome = attempt("main", **BY_STEPS, **BEST, **options)
        assert saved_steps(outcome) == kept
        assert outcome.result.best_checkpoint.metrics()["step"] == 4
        assert digest(outcome.trainer.model) == digests.by_step[4]
        assert digest(loaded(outcome.trainer.state.best_model_checkpoint)) == digests.by_step[4]
    assert Path("out/main/checkpoint-14").exists() == (limit > 1)


def test_a_stop_at_an_evaluation_that_is_not_saved_does_not_become_the_best():
    options = BY_STEPS | {"save_steps": 4, "save_total_limit": 2, "metric_for_best_model": "score"}
    options |= {"trainer": scored(1, 2, 9, 1, 1, 1, 1), "callbacks": [digests := Digests()]}
    attempt("main", stop_at=6, **options)
    outcome = attempt("main", **options)
    assert saved_steps(outcome) == [4, 14]
    assert digest(loaded(outcome.trainer.state.best_model_checkpoint)) == digests.by_step[4]
    assert digest(outcome.trainer.model) == digests.by_step[14]


def test_a_limit_alone_keeps_the_last_and_the_strategy_best_saves_only_gains():
    assert saved_steps(attempt("limit", save_total_limit=2)) == [12, 14]
    options = BY_STEPS | BEST | {"save_strategy": "best", "greater_is_better": False}
    assert saved_steps(attempt("best", trainer=scored(5, 6, 4, 4, 3, 9, 9), **options)) == [
        2,
        6,
        10,
        14,
    ]


def test_a_peft_checkpoint_has_only_the_adapter_and_the_result_loads():
    import peft

    stopped = attempt("main", model=lora_model, stop_at=3)
    names = [one.name for one in stopped.result.latest_checkpoint.entries()]
    weights = [name for name in names if name.startswith("model/")]
    assert len(weights) == 2
    assert all("lora_" in name for name in weights)
    assert "frozen weights" in attempt("main", model=lambda: lora_model(seed=1)).result.error

    outcome = attempt(
        "main", model=lora_model, trainer=scored(1, 1, 2, 1, 1, 1, 1), **BY_STEPS, **BEST
    )
    assert outcome.trainer.state.best_model_checkpoint == "out/main/checkpoint-6"
    model = peft.PeftModel.from_pretrained(tiny_model(), "out/main/checkpoint-6")
    assert digest(model) == digest(outcome.trainer.model)


def test_subclasses_keep_their_own_loader_loss_arguments_and_logs():
    @dataclasses.dataclass
    class Arguments(transformers.Seq2SeqTrainingArguments):
        weight: float = 0.5

    class Mine(baton.transformers.Trainer, transformers.Seq2SeqTrainer):
        def get_train_dataloader(self):
            odd = torch.utils.data.WeightedRandomSampler(torch.arange(25) % 2, 24)
            loader = torch.utils.data.DataLoader(self.train_dataset, 3, sampler=odd)
            return self.accelerator.prepare(loader)

        def compute_loss(self, model, inputs, **options):
            loss = super().compute_loss(model, inputs, **options)
            self.log({"part": loss.detach(), "table": object()})
            return self.args.weight * loss

    args = Arguments("out", **ARGUMENTS)  # Made before fit, and used in several.
    unbroken = attempt("unbroken", trainer=Mine, args=args)
    assert {index % 2 for batch in unbroken.samples for index in batch} == {1}
    attempt("broken", trainer=Mine, args=args, stop_at=3)
    resumed = attempt("broken", trainer=Mine, args=args)
    assert digest(resumed.trainer.model) == digest(unbroken.trainer.model)
    lines = (resumed.result.trial_dir / "metrics.jsonl").read_text().splitlines()
    assert sum("part" in json.loads(line)["metrics"] for line in lines) == 16


def test_a_callback_with_on_save_finds_the_frameworks_folder():
    class Reader(Digests):
        def on_save(self, args, state, control, **_):
            folder = Path(args.output_dir, f"checkpoint-{state.global_step}")
            found.append(digest(loaded(folder)) == self.by_step[state.global_step])

    found = []
    assert saved_steps(attempt("main", callbacks=[Reader()], max_steps=8)) == [4, 8]
    assert found == [True, True]


def test_resume_from_goes_on_with_another_trials_run():
    source = attempt("source", stop_at=5).result.latest_checkpoint
    outcome = attempt("fork", config={"resume_from": source})
    assert outcome.steps == 2 * EPOCH - 5
    assert outcome.ending()["weights"] == attempt("unbroken").ending()["weights"]


@pytest.mark.parametrize(("scores", "step"), [((9, 1, 5, 2), 2), ((3, 1, 5, 2), 6)])
def test_a_trial_from_resume_from_loads_the_best_of_the_whole_run(scores, step):
    digests = Digests()
    settings = {
        "trainer": scored(*scores),
        "max_steps": 8,
        "callbacks": [digests],
        **BY_STEPS,
        **BEST,
    }
    config = {"resume_from": attempt("source", stop_at=3, **settings).result.latest_checkpoint}
    attempt("fork", stop_at=5, config=config, **settings)
    trainer = attempt("fork", config=config, **settings).trainer
    assert trainer.state.best_model_checkpoint == f"out/fork/checkpoint-{step}"
    assert trainer.state.best_metric == max(scores)
    assert digest(trainer.model) == digests.by_step[step]
    assert digest(loaded(trainer.state.best_model_checkpoint)) == digests.by_step[step]

    alone = attempt("fork", call=lambda one: one.predict(Texts(2)), **settings)
    assert digest(alone.trainer.model) == digests.by_step[step]


def test_resume_from_a_finished_run_ends_with_its_last_model():
    settings = {
        "trainer": scored(9, 1),
        "max_steps": 4,
        "metric_for_best_model": "score",
    } | BY_STEPS
    source = attempt("source", **settings)
    fork = attempt("fork", config={"resume_from": source.result.latest_checkpoint}, **settings)
    assert fork.result.status == "finished"
    assert digest(fork.trainer.model) == digest(source.trainer.model)


def test_an_evaluation_alone_scores_the_trials_checkpoint_or_resume_from():
    def evaluate(trainer):
        return trainer.evaluate()["eval_loss"]

    trained = attempt("main", max_steps=2, call=lambda one: (one.train(), evaluate(one))[1])
    config = {"resume_from": trained.result.latest_checkpoint}
    for alone in attempt("main", call=evaluate), attempt("other", call=evaluate, config=config):
        assert alone.output == trained.output
        assert alone.result.metrics["eval_loss"] == trained.output
        assert alone.result.metrics["step"] == 2

    def two_models(trainer):
        evaluate(trainer)
        type(trainer)(tiny_model(), trainer.args).predict(Texts(2))

    assert "cannot tell whose it is" in attempt("main", call=two_models).result.error


def test_a_baseline_stays_that_of_the_untrained_model_and_is_refused_alone():
    def with_baseline(trainer):
        return trainer.evaluate()["eval_loss"], trainer.train()

    first, second = (attempt("main", max_steps=n, call=with_baseline) for n in (1, 2))
    assert second.output[0] == first.output[0]
    assert "no training followed" in attempt("main", call=lambda one: one.evaluate()).result.error


def test_a_finished_run_refuses_settings_that_it_would_ignore():
    first = attempt("main", max_steps=2).ending()
    refused = attempt("main", max_steps=2, learning_rate=0.5).result
    assert "the optimizer's lr was 0.01 and is now 0.5" in refused.error
    assert "max_grad_norm was 1.0" in attempt("main", max_steps=2, max_grad_norm=2).result.error
    assert attempt("main", max_steps=2).ending() == first
    assert attempt("main", max_steps=3, learning_rate=0.5).steps == 1


class Average(transformers.TrainerCallback):
    """Its weights are large enough for an entry of their own."""

    def __init__(self, decay=0.5):
        self.decay = decay

    def on_train_begin(self, args, state, control, model, **_):
        self.weight, self.steps = model.transformer.h[0].mlp.c_fc.weight.detach().clone(), []

    def on_step_end(self, args, state, control, model, **_):
        self.weight.lerp_(model.transformer.h[0].mlp.c_fc.weight.detach(), self.decay)
        self.steps.append(state.global_step)

    def state_dict(self):
        return {"weight": self.weight, "steps": self.steps}

    def load_state_dict(self, state):
        vars(self).update(state)


def test_callbacks_with_a_state_dict_survive_and_may_be_taken_out():
    attempt("unbroken", max_steps=4, callbacks=(expected := [Average(), Average(0.1)]))
    attempt("broken", max_steps=4, callbacks=[Average(), Average(0.1)], stop_at=2)
    attempt("broken", max_steps=4, callbacks=(resumed := [Average(), Average(0.1)]))
    for one, other in zip(resumed, expected, strict=True):
        assert one.steps == [1, 2, 3, 4]
        assert torch.equal(one.weight, other.weight)
    assert attempt("broken", max_steps=5).result.status == "finished"


class Decay(transformers.TrainerCallback):
    def __init__(self, label="", steps=None):
        self.label, self.steps, self.factor, self.is_fresh = label, steps, 1.0, False

    def on_epoch_begin(self, args, state, control, model, **_):
        self.is_fresh, self.model, self.state = True, model, state

    def on_step_end(self, args, state, control, **_):
        self.steps.append((state.global_step, self.is_fresh))
        self.factor, self.is_fresh = self.factor * 0.9, False


def test_a_callbacks_attributes_survive_if_training_changed_them():
    attempt("unbroken", max_steps=3, callbacks=[expected := Decay(steps=[])])
    attempt("broken", max_steps=3, callbacks=[Decay("first", [])], stop_at=1)
    attempt("broken", max_steps=3, callbacks=[resumed := Decay("second", steps := [])])
    assert len(steps) == 3
    assert steps == expected.steps
    assert resumed.factor == expected.factor
    assert resumed.label == "second"


def test_a_callbacks_changing_tensor_is_refused_by_name():
    callback = Decay(steps=[])
    callback.factor = torch.ones(())
    result = attempt("main", max_steps=2, callbacks=[callback]).result
    assert result.status == "refused"
    assert "Decay" in result.error
    assert '"factor" changed in training' in result.error


def test_a_run_in_output_dir_is_not_started_anew_over_its_checkpoints():
    attempt("old", max_steps=2)
    before = {path: path.read_bytes() for path in Path("out/old").glob("*/*")}
    args = transformers.TrainingArguments("out/old", **ARGUMENTS)
    outcome = attempt("new", args=args, call=lambda one: one.train(resume_from_checkpoint=True))

    assert "baton import" in outcome.result.error
    assert before
    assert {path: path.read_bytes() for path in before} == before


class Stream(torch.utils.data.IterableDataset):
    def __iter__(self):
        return iter(Texts(4))


class Unsavable(Meddler):
    def state(self):
        return {"args": {}, "attributes": {"average": torch.zeros(2)}}


class Pickled(Average):
    def state_dict(self):
        return {"file": Path()}


def seeded_collator(samples):
    return transformers.default_data_collator(samples)


seeded_collator.seed, seeded_collator.generator = 1, None

REFUSED = {
    "deepspeed": {"deepspeed": {"zero_optimization": {"stage": 2}}},
    "fsdp": {"fsdp": True},
    "auto_find_batch_size": {"auto_find_batch_size": True},
    "split_batches": {"accelerator_config": {"split_batches": True}},
    "galore_adamw_layerwise": {"optim": "galore_adamw_layerwise"},
    "iterable dataset, Stream": {"data": Stream(), "max_steps": 2},
    "BatchRebalanceSampler": {"train_sampling_strategy": "batch_rebalance"},
    "collator's seed": {"given": {"data_collator": seeded_collator}},
    "callback Unsavable": {"callbacks": [Unsavable()]},
    "Pickled/file": {"callbacks": [Pickled()]},
    "hyperparameter_search": {"call": lambda trainer: trainer.train(trial={})},
    "baton import": {"call": lambda trainer: trainer.train("out/checkpoint-4")},
}


@pytest.mark.parametrize("name", REFUSED)
def test_what_cannot_be_exact_is_refused_by_name_before_a_step(name):
    outcome = attempt("main", **REFUSED[name])
    assert outcome.result.status == "refused", outcome.result.error
    assert name in outcome.result.error
    assert outcome.steps == 0


def test_train_is_refused_outside_fit_and_a_second_time():
    outcome = attempt("main", max_steps=1, call=lambda trainer: [trainer.train(), trainer.train()])
    assert "a second time" in outcome.result.error
    with pytest.raises(baton.Refusal, match="belongs inside the function"):
        outcome.trainer.train()


@pytest.mark.parametrize(
    ("words", "change"),
    [
        ("global batch of 4", {"gradient_accumulation_steps": 3}),
        ("number of samples was 25", {"data": Texts(26)}),
        ("seed has changed", {"data_seed": 1}),
        ("seed has changed", {"config": {"seed": 1}}),
    ],
)
def test_a_resume_that_would_get_other_batches_is_refused(words, change):
    attempt("main", stop_at=1)
    assert words in attempt("main", **change).result.error


def test_a_reports_step_is_the_trainers_from_an_evaluation_before_training_and_across_a_stop():
    def call(trainer):
        trainer.evaluate()
        return trainer.train()

    attempt("main", stop_at=3, call=call, **BY_STEPS)
    resumed = attempt("main", call=call, **BY_STEPS)
    table = baton.history(resumed.result.trial_dir)
    assert table["step"] == table["metrics/step"]
    assert (table["step"][0], table["step"][-1]) == (0, resumed.output.global_step)
