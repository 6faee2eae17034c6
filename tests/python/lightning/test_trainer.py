"""What Lightning's users expect of their logs and files, and what is refused."""

import csv
import functools
import pathlib
import sys
import threading

import lightning.pytorch as pl
import numpy as np
import pytest
import torch
from lightning.pytorch import callbacks, loggers
from torch.utils import data

import baton
import baton.lightning
import baton.torch
from baton.lightning import _writer
from support.command import baton as command
from support.lightning_trials import Data, Model, Noisy, Script, digest, terminate
from support.trial import read_run

QUIET = {"max_epochs": 1, "accelerator": "cpu", "enable_progress_bar": False}


def fit(train):
    return baton.fit(baton.RunConfig(trackers=[]), train)


def saved_steps(script):
    folders = sorted(script.result.trial_dir.glob("checkpoints/checkpoint_*"))
    return [baton.Checkpoint.open(one).metrics()["step"] for one in folders]


class Scored(Model):
    def validation_step(self, batch):
        self.log("score", [2.0, 5.0, 4.0, 1.0][self.current_epoch])


def test_it_trains_as_lightnings_own_on_the_same_batches():
    def trained(kind):
        pl.seed_everything(1)
        model, fixed = (
            Model(),
            data.TensorDataset(*data.default_collate([*map(Noisy().__getitem__, range(49))])),
        )
        loader = data.DataLoader(fixed, 4, generator=torch.Generator())
        kind(**QUIET | {"max_epochs": 2, "accumulate_grad_batches": 3}).fit(model, loader)
        return digest(model.state_dict())

    found = []
    assert fit(lambda: found.append(trained(baton.lightning.Trainer))).status == "finished"
    assert found == [trained(pl.Trainer)]


def test_the_journal_has_what_a_logger_gets(tmp_path):
    logger = loggers.CSVLogger(tmp_path)
    options = {"logger": logger, "log_every_n_steps": 5, "max_epochs": 2}
    script = Script(
        "main", make_callbacks=lambda: [callbacks.LearningRateMonitor()], options=options
    )
    journal = script.run().journal()
    with pathlib.Path(logger.log_dir, "metrics.csv").open() as file:
        rows = list(csv.DictReader(file))
    for key in ("loss_step", "loss_epoch", "val_loss", "error"):
        assert [one[key] for one in journal if key in one] == [
            float(r[key]) for r in rows if r[key]
        ]
    assert [one["step"] for one in journal if "loss_step" in one] == [5, 10, 15, 20, 25]
    assert [one["epoch"] for one in journal if "val_loss" in one] == [0, 1]
    assert any(key.startswith("lr-AdamW") for key in journal[0])


def test_the_best_files_and_checkpoints_are_kept_and_load_with_their_hyperparameters():
    saver = callbacks.ModelCheckpoint(monitor="score", mode="max", save_top_k=2)
    script = Script(
        "main", make_model=lambda: Scored(width=7), make_callbacks=lambda: [saver]
    ).run()
    assert list(script.outcome()["files"]) == ["epoch=1-step=26.ckpt", "epoch=2-step=39.ckpt"]
    assert saved_steps(script) == [26, 39, 52]
    assert script.result.best_checkpoint.metrics()["score"] == 5

    loaded, twin = Scored.load_from_checkpoint(saver.best_model_path), Scored(width=7)
    assert loaded.hparams == {"rate": 0.01, "width": 7}
    script.result.best_checkpoint.restore(baton.torch.add(baton.State(), "model", twin))
    assert digest(loaded.state_dict()) == digest(twin.state_dict())


@pytest.mark.parametrize(
    ("options", "steps"),
    [({}, [26]), ({"every_n_train_steps": 10, "save_top_k": -1}, [10, 20, 26])],
)
def test_model_checkpoint_says_when_to_save_and_what_to_keep(options, steps):
    savers = [callbacks.ModelCheckpoint(**options)]
    script = Script("main", make_callbacks=lambda: savers, options={"max_epochs": 2}).run()
    assert saved_steps(script) == steps


def test_training_goes_on_while_a_file_of_the_earlier_weights_is_written(monkeypatch):
    may_write, write, weights = threading.Event(), _writer._write, []

    def held_back(*arguments):
        assert may_write.wait(60)
        write(*arguments)

    monkeypatch.setattr(_writer, "_write", held_back)
    saver = callbacks.ModelCheckpoint(every_n_train_steps=10)
    breaks = {20: lambda: weights.append(digest(script.model.state_dict())), 24: may_write.set}
    script = Script("main", breaks, make_callbacks=lambda: [saver], options={"max_epochs": 1})
    assert script.run().outcome()["files"] == {"epoch=0-step=10.ckpt": weights[0]}


def test_a_file_that_cannot_be_written_fails_the_run(monkeypatch):
    def full(*_):
        raise OSError("No space left on device")

    monkeypatch.setattr(_writer, "_write", full)
    assert "No space left" in Script("main").run("failed").result.error


def test_a_subclass_of_model_checkpoint_finds_its_file_at_once():
    sizes = []

    class Uploading(callbacks.ModelCheckpoint):
        def on_train_epoch_end(self, *arguments):
            super().on_train_epoch_end(*arguments)
            sizes.append(len(torch.load(self.best_model_path)["state_dict"]))

    Script("main", make_callbacks=lambda: [Uploading()], options={"max_epochs": 2}).run()
    assert sizes == [6, 6]


def test_another_runs_file_of_the_same_name_is_left_alone(tmp_path):
    def saver():
        return [callbacks.ModelCheckpoint(tmp_path / "shared", "model")]

    for trial in ("first", "second"):
        script = Script(trial, make_callbacks=saver, options={"max_epochs": 1}).run()
    assert list(script.outcome()["files"]) == ["model-v1.ckpt", "model.ckpt"]


@pytest.mark.parametrize("reloads", [0, 1])
def test_a_rewind_skips_batches_unless_the_loader_is_reloaded(reloads):
    options = {"max_steps": 8, "reload_dataloaders_every_n_epochs": reloads}
    whole = Script("whole", make_callbacks=list, options=options | {"max_steps": 11}).run()
    script = Script("main", {5: terminate}, make_callbacks=list, options=options).run("preempted")
    name = script.result.latest_checkpoint.path().name
    assert command("rewind", script.result.trial_dir, name, "--skip", 3).code == 2 * reloads
    assert script.run().batches == (whole.batches[6:16] if reloads else whole.batches[12:])


def test_fast_dev_run_leaves_nothing_to_resume():
    tried = Script("main", make_callbacks=list, options={"fast_dev_run": True}).run()
    assert len(tried.batches) == 1
    assert tried.result.latest_checkpoint is None


class Counting(Model):
    def __init__(self):
        super().__init__()
        self.bias = self.net[0].bias.detach()
        self.log_scale = torch.zeros((), requires_grad=True)
        self.rate = self.first_rate = torch.ones(())
        self.counts = {"window": [0, 0], "array": np.zeros(1), "pair": (0, 0)}

    def configure_optimizers(self):
        return torch.optim.Adam([*self.parameters(), self.log_scale], 0.01)

    def on_train_start(self):
        self.seen, self.epochs, self.losses, self.last = 0, 0, [], torch.zeros(())
        self.limit = self.trainer.max_epochs

    def on_train_epoch_start(self):
        self.epochs += 1
        self.losses.clear()
        self.watched = [one for one in self.parameters() if one.dim() == 1]

    def training_step(self, batch):
        self.seen += 1
        self.rate = (self.rate + self.first_rate) * 0.4
        self.counts["window"][0] += 1
        self.counts["array"] += 1
        self.counts["pair"] = (self.counts["pair"][0] + 1, 0)
        self.losses.append((loss := super().training_step(batch)).detach())
        self.last.data.add_(loss.detach() / self.seen)
        weight = self.last + sum(self.losses) / self.epochs + self.bias.abs().sum()
        return loss * weight * self.log_scale.exp() + sum(one.sum() for one in self.watched)


@pytest.mark.parametrize("stops", [[3], [24], [24, 30, 49]])
def test_attributes_that_training_changes_survive_a_resume(stops):
    options = {"make_model": Counting, "make_callbacks": list, "options": {"max_epochs": 3}}
    whole = Script("whole", **options).run()
    broken = Script("broken", dict.fromkeys(stops, terminate), **options).run_through_stops()
    assert (broken.model.seen, broken.model.epochs) == (75, 3)
    assert repr(broken.model.counts) == repr(whole.model.counts)
    assert (broken.model.rate, broken.model.first_rate) == (whole.model.rate, 1)
    assert broken.model.log_scale == whole.model.log_scale != 0
    assert digest(broken.model.state_dict()) == digest(whole.model.state_dict())
    broken.options = {"max_epochs": 4}
    assert (broken.run().model.seen, broken.model.limit) == (100, 4)


@pytest.mark.parametrize("outputs", [[torch.zeros(1 << 16)], [torch.zeros(1 << 13)] * 40, [print]])
def test_an_attribute_that_a_resume_would_lose_gets_a_warning(outputs):
    class Collecting(Model):
        def on_train_batch_end(self, *_):
            self.outputs = outputs

    with pytest.warns(UserWarning, match="the module's outputs changed in training"):
        Script("main", make_model=Collecting, options={"max_epochs": 1}).run()


def test_a_branch_with_no_step_left_is_refused_unless_it_only_evaluates():
    def then(trainer):
        trainer.test(trainer.lightning_module, datamodule=Data(), verbose=False)
        baton.session.report({}, baton.torch.add(baton.State(), "model", trainer.lightning_module))

    options = {"make_callbacks": list, "options": {"max_steps": 2}}
    parent = Script("parent", **options).run().result.latest_checkpoint
    idle = Script("idle", **options).run("refused", resume_from=parent, params={"a": 1}).result
    assert (idle.exit_code(), "It goes on from step 2" in idle.error) == (2, True)
    Script("evaluates", call="test", **options).run(resume_from=parent, params={"a": 1})

    tested = Script("tested", then=then, **options).run().result.latest_checkpoint
    branch = Script("later", call="test", **options).run(resume_from=tested).result
    assert read_run(branch.trial_dir)["parent"]["step"] == 2


@pytest.mark.parametrize("call", ["validate", "test", "predict"])
def test_an_evaluation_alone_restores_the_trials_checkpoint_or_resume_from(call):
    trained = Script("main", make_callbacks=list, options={"max_steps": 2}).run()
    source = trained.result.latest_checkpoint
    for alone in (
        Script("main", call=call).run(),
        Script("other", call=call).run(resume_from=source),
    ):
        assert digest(alone.model.state_dict()) == digest(trained.model.state_dict())
        assert call == "predict" or alone.result.metrics == alone.output[0]


def test_an_evaluation_alone_finds_the_best_file_and_the_averaged_weights():
    def make_callbacks():
        best = callbacks.ModelCheckpoint(monitor="score")
        return [callbacks.EMAWeightAveraging(decay=0.5), best]

    options = {"max_epochs": 2, "limit_train_batches": 6}
    script = functools.partial(Script, "main", {}, Scored, Data, make_callbacks, options)
    trained = script().run().outcome()
    assert digest(script(call="test").run().model.state_dict()) == trained["weights"]
    best = script(call="test", arguments={"ckpt_path": "best"}).run()
    assert digest(best.model.state_dict()) == trained["files"]["epoch=0-step=3.ckpt"]


def test_a_finished_run_refuses_settings_that_it_would_ignore():
    script = functools.partial(Script, "main", make_callbacks=list, options={"max_steps": 2})
    expected = script().run().outcome()
    refused = script(make_model=lambda: Model(rate=0.5)).run("refused").result
    assert "the optimizer's lr was 0.01 and is now 0.5" in refused.error
    assert script().run().outcome() == expected


@pytest.mark.parametrize("old_files", ["stay", "move", "go"])
def test_another_dirpath_at_a_resume_keeps_the_best_model(old_files):
    def script(folder, breaks):
        saver = callbacks.ModelCheckpoint(folder, monitor="score", mode="max")
        return Script("main", breaks, Scored, Data, lambda: [saver], {"limit_train_batches": 4})

    first = script("old", {9: terminate}).run("preempted").outcome()
    if old_files != "stay":
        pathlib.Path("old").rename("new" if old_files == "move" else "elsewhere")
    if old_files == "go":
        assert "is in neither folder" in script("new", {}).run("refused").result.error
        pathlib.Path("elsewhere").rename("old")
    for _ in range(2):
        saver = script("new", {}).run().trainer.checkpoint_callback
        assert saver.best_model_score == 5
        best = torch.load(saver.best_model_path)["state_dict"]
        assert digest(best) == first["files"]["epoch=1-step=4.ckpt"]


class Endless(data.IterableDataset):
    def __iter__(self):
        return iter(Noisy())


class Transforming(data.DataLoader):
    def __iter__(self):
        return map(list, super().__iter__())


class Unsavable(pl.Callback):
    def state_dict(self):
        return {"lock": threading.Lock()}


def loaders(make):
    return {"make_data": type("Loaders", (Data,), {"train_dataloader": lambda _: make()})}


REFUSED = {
    "deepspeed": {"options": {"strategy": "deepspeed_stage_2"}},
    "fsdp": {"options": {"strategy": "fsdp"}},
    "tpu": {"options": {"accelerator": "tpu"}},
    "val_check_interval": {"options": {"val_check_interval": {"minutes": 1}}},
    "StochasticWeightAveraging": {
        "make_callbacks": lambda: [callbacks.StochasticWeightAveraging(0.1)]
    },
    "LearningRateFinder": {"make_callbacks": lambda: [callbacks.LearningRateFinder()]},
    "Unsavable/lock": {"make_callbacks": lambda: [Unsavable()]},
    "iterable dataset": loaders(lambda: data.DataLoader(Endless())),
    "several loaders": loaders(lambda: [data.DataLoader(Noisy()), data.DataLoader(Noisy())]),
    "Transforming": loaders(lambda: Transforming(Noisy())),
}


@pytest.mark.parametrize("name", REFUSED)
def test_what_cannot_be_exact_is_refused_by_name_before_the_first_step(name):
    script = Script("main", **REFUSED[name]).run("refused")
    assert name in script.result.error
    assert script.batches == []


def test_a_resume_on_another_random_split_is_refused():
    seeds = iter(range(2))

    def split():
        generator = torch.Generator().manual_seed(next(seeds))
        return data.DataLoader(data.random_split(Noisy(), [40, 9], generator)[0])

    script = Script("main", {2: terminate}, **loaders(split)).run("preempted")
    assert "seed_everything before random_split" in script.run("refused").result.error


def test_a_second_fit_is_refused():
    script = Script("main", options={"max_epochs": 1}, then=lambda one: one.fit(Model(), Data()))
    assert "a second time" in script.run("refused").result.error


def test_lightnings_own_trainer_is_refused_inside_train():
    result = fit(lambda: pl.Trainer(**QUIET).fit(Model(), Data()))
    assert result.status == "refused"
    assert "use baton.lightning.Trainer" in result.error


def test_so_is_one_that_train_itself_imports():
    def train():
        import pytorch_lightning

        pytorch_lightning.Trainer(**QUIET).fit(pytorch_lightning.LightningModule())

    assert "pytorch_lightning" not in sys.modules
    assert "use baton.lightning.Trainer" in fit(train).error


def test_a_reports_step_is_the_trainers_across_a_stop():
    script = Script("main", breaks={5: terminate}, options={"max_epochs": 1}).run_through_stops()
    table = baton.history(script.result.trial_dir)
    assert table["step"] == table["metrics/step"]
    assert table["step"][-1] == script.trainer.global_step
