"""A run that Lightning's own Trainer began goes on under Baton's."""

from pathlib import Path

import lightning.pytorch as pl
import pytest
import torch
from lightning.pytorch.callbacks import EarlyStopping, ModelCheckpoint
from torch.utils import data

from support.imports import imported
from support.lightning_trials import Data, Model, Script, digest, terminate
from support.torch_state import assert_same
from support.trial import read_journal

# An epoch has 6 steps.
OPTIONS = {"max_epochs": 3, "accumulate_grad_batches": 2, "gradient_clip_val": 1.0}


class InOrder(Data):
    """Baton shuffles in its own way, so only a fixed order can be compared."""

    def train_dataloader(self):
        x = self.samples.x[:24]
        return data.DataLoader(
            data.TensorDataset(x, x.sum(1, True), torch.arange(24)), **self.options
        )


class Steady(Model):
    """Lightning saves no generators. Its own hook's value must come along."""

    def __init__(self):
        super().__init__()
        self.net[1].p, self.note = 0, None

    def configure_optimizers(self):
        """Without the plateau scheduler, of which Lightning's resume misses a step."""
        optimizers, schedules = super().configure_optimizers()
        return optimizers, schedules[:1]

    def on_save_checkpoint(self, checkpoint):
        checkpoint["note"] = "from the first run"

    def on_load_checkpoint(self, checkpoint):
        self.note = checkpoint["note"]


def own_run(*callbacks, batch_size=2, **options):
    pl.seed_everything(7, verbose=False)
    quiet = {"logger": False, "enable_progress_bar": False, "enable_model_summary": False}
    trainer = pl.Trainer(callbacks=[*callbacks], accelerator="cpu", **OPTIONS | quiet | options)
    trainer.fit(Steady(), InOrder(batch_size))
    return trainer


def moved_run(**options):
    return Script("moved", make_model=Steady, make_data=InOrder, options=OPTIONS, **options)


@pytest.mark.parametrize(("step", "when"), [(8, {"every_n_train_steps": 8}), (6, {})])
def test_it_ends_as_the_original_did_even_after_a_stop(step, when):
    own = own_run(ModelCheckpoint("own", "{step}", save_top_k=-1, **when))
    checkpoint = imported(f"own/step={step}.ckpt")
    assert checkpoint.iteration() == step

    moved = moved_run(make_callbacks=list, breaks={27: terminate})
    assert moved.run("preempted", resume_from=checkpoint).model.note == "from the first run"
    assert moved.batches[0] == [step % 6 * 4, step % 6 * 4 + 1]
    moved.run(resume_from=checkpoint)
    assert moved.trainer.global_step == own.global_step == 18
    assert read_journal(moved.result.trial_dir)[-1]["step"] == 18
    assert_same(moved.trainer.optimizers[0].state_dict(), own.optimizers[0].state_dict())
    assert digest(moved.model.state_dict()) == digest(own.lightning_module.state_dict())


def test_early_stopping_keeps_its_count_and_the_original_file_stays():
    def callbacks():
        return [EarlyStopping("val_loss", min_delta=1e9, patience=1), ModelCheckpoint("own")]

    own_run(*callbacks(), max_epochs=1)
    (original,) = Path("own").iterdir()
    moved = moved_run(make_callbacks=callbacks).run(resume_from=imported(original))
    assert moved.trainer.global_step == 12
    assert original.exists()


def test_an_evaluation_alone_scores_the_imported_model():
    own = own_run(ModelCheckpoint("own", "last"), max_steps=2)
    alone = moved_run(call="test").run(resume_from=imported("own/last.ckpt"))
    assert digest(alone.model.state_dict()) == digest(own.lightning_module.state_dict())
    assert alone.model.note == "from the first run"


@pytest.mark.parametrize(("step", "declared"), [(2, 8), (3, None), (4, None)])
@pytest.mark.parametrize("is_imported", [False, True])
def test_the_global_batch_of_two_ranks_is_kept_on_one(step, declared, is_imported):
    """One process with batches of 4 writes the counters of two with batches of 2."""
    saver = ModelCheckpoint("own", "{step}", save_top_k=-1, every_n_train_steps=1)
    own = own_run(saver, batch_size=4)
    file = f"own/step={step}.ckpt"
    settings = {"resume_from": imported(file)} if is_imported else {}
    moved = moved_run(make_callbacks=list, arguments={} if is_imported else {"ckpt_path": file})
    if declared:
        assert "no whole epoch of known size" in moved.run("refused", **settings).result.error
        moved.arguments["ckpt_global_batch"] = declared
    moved.breaks = {21: terminate}
    assert moved.run("preempted", **settings).batches[0][0] == step % 3 * 8
    moved.run(**settings)
    assert moved.trainer.accumulate_grad_batches == 4
    assert moved.trainer.global_step == own.global_step == 9
    torch.testing.assert_close(moved.model.state_dict(), own.lightning_module.state_dict())


def test_a_file_of_batons_trainer_tells_its_global_batch():
    first = Script("first", {}, Model, lambda: Data(3), list, options={"max_steps": 1}).run()
    arguments = {"ckpt_path": first.trainer.checkpoint_callback.best_model_path}
    refused = Script("second", arguments=arguments).run("refused").result
    assert "the run has a global batch of 6" in refused.error
