"""How far Keras has come in this attempt, and the checkpoints that say so."""

import warnings
import weakref
from dataclasses import asdict, dataclass
from typing import Any

import numpy as np

from baton import _scope, session
from baton._errors import Refusal
from baton._state import State
from baton.keras._model import CONFIG, SEEDS, state_to_restore, variables_of
from baton.keras._random import GlobalGenerators, Seeds
from baton.keras._variables import named_weights, on_host

_PROGRESS = "keras/progress"
_METRICS = "keras/metrics"
_GENERATORS = "random/global"


@dataclass
class Progress:
    """Stored in every checkpoint."""

    call: int = 0  # Which of the program's calls of fit, from 1.
    fitted_model: int = 0  # The model of that call, as `Attempt.number_of` numbers it.
    saved_model: int = 0  # The same, unless an evaluation or a prediction has saved another.
    epoch: int = 0
    batch: int = 0  # The steps that are done in `epoch`.
    step: int = 0  # The steps that are done in the whole run.
    next_epoch: int = 0  # The first epoch that has steps left.
    is_in_epoch: bool = False
    is_in_step: bool = False
    is_stopped: bool = False  # `stop_training` was set, so a resume trains no further.
    has_ended: bool = False


def pre_validation_state(model: Any, with_metrics: bool) -> State:
    """A copy of what a validation changes, since a resume starts the validation over."""
    metrics = [on_host(one).tolist() for one in model.metrics_variables] if with_metrics else []
    state = State().replicated(_METRICS, metrics)
    return state.per_rank(SEEDS, Seeds(model)).per_rank(_GENERATORS, GlobalGenerators())


class Attempt:
    """Matches the program's calls of Keras's fit to the checkpoint.

    A resumed program repeats its calls: those before the checkpoint's are skipped, and that one is
    resumed. All callbacks share one Attempt, so that a later one does not restore a second time.
    """

    def __init__(self) -> None:
        self.checkpoint = session.get_checkpoint()
        self.is_restored = self.checkpoint is None
        self.calls = 0
        self.starting_callback: object = None  # Set from fit's start until its first epoch.
        self.progress = Progress()
        self.fitted: Any = None  # The model of the latest fit that was not skipped.
        self._models: list[weakref.ref[Any]] = []
        self._skipped: dict[int, Any] = {}  # The model of each skipped call of fit.
        self._restored: Any = None
        self._restored_values: list[tuple[Any, Any]] = []
        if self.checkpoint is not None:
            stored: dict[str, Any] = {}
            self.checkpoint.restore(State().replicated(_PROGRESS, stored))
            self.progress = Progress(**stored)

    @staticmethod
    def current() -> "Attempt":
        values = _scope.current.values
        if "keras" not in values:
            values["keras"] = Attempt()
        return values["keras"]

    def number_of(self, model: Any) -> int:
        """Numbers models from 1, in order of first use, which is the same in every attempt."""
        for number, known in enumerate(self._models, 1):
            if known() is model:
                return number
        self._models.append(weakref.ref(model))
        return len(self._models)

    def is_catching_up(self) -> bool:
        """Whether the program has yet to come to where the checkpoint was saved."""
        return not self.is_restored or self.calls < self.progress.call

    def is_skipping(self) -> bool:
        """Whether the checkpoint is from after the latest call of fit, so that none resumes it."""
        return self.calls < self.progress.call or (
            self.calls == self.progress.call
            and self.fitted is None
            and self.progress.saved_model != self.progress.fitted_model
        )

    def begin_fit(self, model: Any) -> None:
        """Starts a call of fit that comes after the one that saved the checkpoint."""
        self.restore_if_saved(model)
        self._check_skipped()
        self.is_restored, self.fitted, self._restored = True, model, None
        self._skipped.clear()
        self.progress = Progress(self.calls, self.number_of(model), step=self.progress.step)

    def resume_fit(self, model: Any, with_metrics: bool) -> None:
        """Resumes the call that saved the checkpoint. The call identifies the model."""
        self.restore(model, with_metrics)
        self.fitted = model
        self.progress.fitted_model = self.progress.saved_model = self.number_of(model)

    def skip_fit(self, model: Any) -> None:
        self.number_of(model)
        self._skipped[self.calls] = model
        if self.is_restored:
            self._check_skipped()
        warnings.warn(
            f"skipping call {self.calls} of fit: the checkpoint was saved after it", stacklevel=1
        )

    def _check_skipped(self) -> None:
        weights = {} if self._restored is None else named_weights(self._restored)
        restored = {id(weight) for weight in weights.values()}
        for call, model in self._skipped.items():
            for path, weight in named_weights(model).items():
                if id(weight) not in restored:
                    raise Refusal(
                        f'cannot resume: call {call} of fit trained the model "{model.name}", but '
                        f'the checkpoint is of another model, which lacks its weight "{path}". '
                        "Train each model in a trial of its own, and load the earlier one with "
                        "baton.keras.load_model."
                    )

    def restore_if_saved(self, model: Any) -> None:
        """Restores, unless that is done or the checkpoint is of another model."""
        number, saved = self.number_of(model), self.progress.saved_model
        if self.is_restored:
            return
        if number == saved:
            self.restore(model, with_metrics=False)
        else:
            warnings.warn(
                f'not restoring "{model.name}": it is model {number} of this program, and the '
                f"checkpoint is of model {saved}. baton.keras.restore_model fills any model.",
                stacklevel=1,
            )

    def restore(self, model: Any, with_metrics: bool) -> None:
        if self.checkpoint is None:
            return
        self._restored = model
        self._check_skipped()
        metrics: list[Any] = []
        state = state_to_restore(model, self.checkpoint).replicated(_METRICS, metrics)
        if with_metrics:
            self.checkpoint.restore(State().replicated(_METRICS, metrics))
            shapes = [tuple(one.shape) for one in model.metrics_variables]
            if metrics and [np.shape(values) for values in metrics] != shapes:
                raise Refusal(
                    f'cannot restore the state entry "{_METRICS}": it was saved inside an epoch, '
                    "by a model that was compiled with other metrics"
                )
        self.checkpoint.restore(state.per_rank(_GENERATORS, GlobalGenerators()))
        self.is_restored = True

        optimizer = getattr(model, "optimizer", None)
        scalars = [one for one in optimizer.variables if not one.shape] if optimizer else []
        self._restored_values = [(one, np.array(one.numpy())) for one in scalars]
        if with_metrics:
            self._restored_values += zip(model.metrics_variables, metrics, strict=False)

    def reenter_epoch(self) -> None:
        """Puts back the metrics and the learning rate, which Keras resets as an epoch begins."""
        for variable, values in self._restored_values:
            variable.assign(np.array(values, variable.dtype))

    def state_to_save(self, model: Any, config: dict[str, Any], volatile: State) -> State:
        """Collective. Raises Refusal if the ranks' variables differ."""
        self.progress.saved_model = self.number_of(model)
        state = State().replicated(CONFIG, config).replicated(_PROGRESS, asdict(self.progress))
        for prefix, part in variables_of(model).items():
            part.check_same_on_all_ranks(prefix)
            state.replicated(prefix, part)
        state._parts |= volatile._parts
        return state
