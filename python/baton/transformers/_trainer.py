from pathlib import Path
from typing import Any

import transformers

from baton import _core, _scope, session
from baton._errors import Refusal
from baton.torch._trainers import Evaluations, claim_trial
from baton.transformers import _ranks
from baton.transformers._alone import restore_model
from baton.transformers._journal import Journal
from baton.transformers._loop import Loop
from baton.transformers._refusals import check_trainer


class Trainer(transformers.Trainer):  # type: ignore[misc, unused-ignore]
    """transformers' Trainer, with Baton's ranks, data order, checkpoints, stops and recovery.

    Make it inside the function that `baton.fit` runs. To combine it with another subclass, name it
    first: `class Mine(baton.transformers.Trainer, Seq2SeqTrainer)`.
    """

    _baton_journal: Journal | None = None  # Only for one that was made inside `fit`.

    def create_accelerator_and_postprocess(self) -> None:
        if _scope.current.is_in_train:
            _ranks.join(self.args)
            self.args.enable_jit_checkpoint = False  # Baton saves at a SIGTERM.
            self._baton_journal = Journal()
            _core.expect_loop_steps()  # An evaluation may report before any step.
        super().create_accelerator_and_postprocess()

    def train(
        self,
        resume_from_checkpoint: str | bool | None = None,
        trial: Any = None,
        ignore_keys_for_eval: list[str] | None = None,
    ) -> Any:
        """Trains, or goes on from the trial's checkpoint if it has one. Collective."""
        check_trainer(self, trial)
        claim_trial("Trainer.train")
        if self._baton_journal is None or not _ranks.has_joined(self.args):
            raise Refusal("make the Trainer inside the function that baton.fit runs")
        Evaluations.of_this_fit().check_model(self.model)
        is_path = not isinstance(resume_from_checkpoint, bool | None)
        if is_path and session.get_checkpoint() is None:
            raise Refusal(
                f"resume_from_checkpoint is {resume_from_checkpoint}, but a trial resumes only "
                "from Baton's checkpoints. Leave it out, or convert that folder with baton import "
                "and give the result as the run's resume_from."
            )
        if resume_from_checkpoint is True and session.get_checkpoint() is None:
            _refuse_frameworks_run(self.args.output_dir)
        # After an evaluation, accelerate would leave DDP out, and each rank would train alone.
        self.model._is_accelerate_prepared = False
        with Loop(self, self._baton_journal).steering():
            return super().train(ignore_keys_for_eval=ignore_keys_for_eval)

    def evaluate(self, *arguments: Any, **options: Any) -> Any:
        """As the framework's. Inside `fit` its logs reach the journal."""
        metrics = super().evaluate(*arguments, **options)
        journal = self._baton_journal
        if journal is not None and not self.is_in_train and _scope.current.is_in_train:
            if Evaluations.of_this_fit().is_repeated:
                journal.lines.clear()
            journal.report()
        return metrics

    def evaluation_loop(self, *arguments: Any, **options: Any) -> Any:
        """As the framework's. Before any training, it first restores the trial's checkpoint."""
        if self._baton_journal is not None and _scope.current.is_in_train:
            checkpoint = Evaluations.of_this_fit().begin(self.model)
            if checkpoint is not None:
                restore_model(self, checkpoint)
        return super().evaluation_loop(*arguments, **options)

    def log(self, logs: dict[str, float], *arguments: Any, **options: Any) -> None:
        """As the framework's. The logs reach the journal after the step or the evaluation."""
        known = len(self.state.log_history)
        super().log(logs, *arguments, **options)
        if self._baton_journal is not None and _scope.current.is_in_train:
            for entry in self.state.log_history[known:]:
                self._baton_journal.add(entry, self.state.global_step)


def _refuse_frameworks_run(output_dir: str) -> None:
    """Collective. Starting anew would overwrite its folders."""
    found = sorted(Path(output_dir).glob("checkpoint-*/trainer_state.json"))
    if session.all_gather(len(found)).any():
        raise Refusal(
            f"resume_from_checkpoint is True and {output_dir} has checkpoints, but this trial has "
            "none. Convert the latest with baton import and give the result as the run's "
            "resume_from, or choose another output_dir."
        )
