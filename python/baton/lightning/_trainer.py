"""Lightning's Trainer, inside `baton.fit`."""

from collections.abc import Callable
from pathlib import Path
from typing import Any

import lightning.pytorch as pl

from baton import _core, _scope, session
from baton._errors import Refusal
from baton.lightning._alone import restoring
from baton.lightning._loops import FitLoop
from baton.lightning._ranks import join_ranks
from baton.lightning._run import Run
from baton.torch._trainers import Evaluations, claim_trial


class Trainer(pl.Trainer):  # type: ignore[misc]
    """Takes the place of Lightning's inside `train`, with the same arguments.

    The job's ranks take the place of `devices` and `num_nodes`. `fit` goes on from the trial's
    checkpoint if there is one, and otherwise from `ckpt_path`. It may be called once in a trial.
    Before it, `validate`, `test` and `predict` restore that checkpoint, or their `ckpt_path`.
    """

    def __init__(self, **arguments: Any) -> None:
        if not _scope.current.is_in_train:
            raise Refusal("baton.lightning.Trainer belongs inside the function that baton.fit runs")
        super().__init__(**join_ranks(arguments))
        # Lightning would take SIGTERM from Baton, and leave without saving.
        self._signal_connector.register_signal_handlers = lambda: None
        if not self.fast_dev_run:  # A real run must not resume from such a try.
            self.fit_loop = FitLoop(self)

    @property
    def distributed_sampler_kwargs(self) -> dict[str, Any] | None:
        """Lightning's own takes every node to have as many ranks."""
        own = super().distributed_sampler_kwargs
        return own and own | {"num_replicas": self.world_size}

    def fit(
        self,
        model: pl.LightningModule,
        train_dataloaders: Any = None,
        val_dataloaders: Any = None,
        datamodule: pl.LightningDataModule | None = None,
        ckpt_path: str | Path | None = None,
        weights_only: bool | None = None,
        *,
        ckpt_global_batch: int | None = None,
    ) -> None:
        """Trains what the trial has left to train. Collective.

        `ckpt_global_batch` is the number of samples in a step of the run that wrote `ckpt_path`, or
        the imported checkpoint. It is needed only where that file does not tell.
        """
        data = (train_dataloaders, val_dataloaders, datamodule)
        if self.fast_dev_run:
            super().fit(model, *data, ckpt_path, weights_only)
            return
        claim_trial("Trainer.fit")
        _core.expect_loop_steps()
        Evaluations.of_this_fit().check_model(model)
        if ckpt_global_batch is not None and ckpt_global_batch < 1:
            raise Refusal(f"ckpt_global_batch must be positive, not {ckpt_global_batch}")
        if ckpt_path and Path(ckpt_path, "state.h5").exists():
            raise Refusal(
                f"ckpt_path takes Lightning's own files, but {ckpt_path} is a Baton checkpoint. "
                "Give it to RunConfig's resume_from."
            )
        run = self.fit_loop.baton_run = Run(self, ckpt_path, ckpt_global_batch)
        with run.attached():
            super().fit(model, *data, None if run.is_resumed else ckpt_path, weights_only)
        self.fit_loop.baton_run = None

    def validate(self, *arguments: Any, **options: Any) -> list[dict[str, float]]:
        """As Lightning's, and reports the results. Collective."""
        return self._reported(self._evaluated(super().validate, *arguments, **options))

    def test(self, *arguments: Any, **options: Any) -> list[dict[str, float]]:
        """As Lightning's, and reports the results. Collective."""
        return self._reported(self._evaluated(super().test, *arguments, **options))

    def predict(self, *arguments: Any, **options: Any) -> Any:
        """As Lightning's. Collective."""
        return self._evaluated(super().predict, *arguments, **options)

    def _evaluated(self, evaluate: Callable[..., Any], *arguments: Any, **options: Any) -> Any:
        if not _scope.current.is_in_train:
            return evaluate(*arguments, **options)
        _core.expect_loop_steps()  # It may report before any step.
        with restoring(self):
            return evaluate(*arguments, **options)

    def _reported(self, results: list[dict[str, float]]) -> list[dict[str, float]]:
        is_new = _scope.current.is_in_train and not Evaluations.of_this_fit().is_repeated
        if is_new and not self.fast_dev_run:
            merged = {key: value for result in results for key, value in result.items()}
            session.report(merged if self.is_global_zero else {})
        return results

    def _run_sanity_check(self) -> None:
        if self.fast_dev_run or not self.fit_loop.baton_run.is_resumed:
            super()._run_sanity_check()
