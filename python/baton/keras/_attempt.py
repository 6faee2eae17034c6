"""How far Keras has come in this attempt, and the checkpoints that say so."""

import warnings
import weakref
from collections.abc import Sequence
from dataclasses import asdict, dataclass, field
from typing import Any, NamedTuple

import numpy as np

from baton import _core, _scope, session
from baton._errors import Refusal
from baton._state import State
from baton.keras._model import (
    CONFIG,
    SEEDS,
    TRAINED,
    WEIGHTS,
    restore_with,
    torch_state,
    weights_of,
)
from baton.keras._optimizers import optimizers_of, trained_weights
from baton.keras._others import Memory, restore_memory
from baton.keras._random import GlobalGenerators, Seeds
from baton.keras._rates import Rates, rate_owners
from baton.keras._steps import Steps
from baton.keras._variables import Variables, add_rank_0s, named_weights, on_host, renew_derived

_PROGRESS = "keras/progress"
_METRICS = "keras/metrics"
_RATES = "keras/rates"
_REPLACED = "keras/replaced_weights"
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
    is_validating: bool = False
    is_stopped: bool = False  # `stop_training` was set, so a resume trains no further.
    has_ended: bool = False
    logs: dict[str, Any] = field(default_factory=dict)  # Those of the last step.


def volatile_state(model: Any, with_metrics: bool) -> State:
    """A copy of what a validation or a fetch changes, since a resume starts those over."""
    metrics = [on_host(one).tolist() for one in model.metrics_variables] if with_metrics else []
    state = add_rank_0s(State(), _METRICS, metrics)
    return state.per_rank(SEEDS, Seeds(model)).per_rank(_GENERATORS, GlobalGenerators())


class Held(NamedTuple):
    """What a model and the callbacks hold, which these may swap for an evaluation."""

    variables: dict[str, Variables]
    memory: Memory


class Attempt:
    """Matches the program's calls of Keras's fit to the checkpoint.

    A resumed program repeats its calls: those before the checkpoint's are skipped, and that one is
    resumed. All callbacks share one Attempt, so that a later one does not restore a second time.
    """

    def __init__(self) -> None:
        self.checkpoint = session.get_checkpoint()
        self.is_restored = self.checkpoint is None
        self.calls = 0
        self.progress = Progress()
        self.rates = Rates()
        self.fitted: Any = None  # The model of the latest fit that was not skipped.
        self.steps: Steps | None = None  # That fit's.
        self.callbacks: Sequence[Any] = ()  # That fit's others.
        self.replaced = Variables({})  # What that fit's ending replaced, and more epochs need.
        # By model: as its fit ended, or else as its first evaluation began. A resume goes on there.
        self.volatile: dict[int, State] = {}
        self.generators = GlobalGenerators()  # As they were restored.
        self._models: list[weakref.ref[Any]] = []
        self._skipped: dict[int, Any] = {}  # The model of each skipped call of fit.
        self._restored: Any = None
        self._restored_values: list[tuple[Any, Any]] = []
        if self.checkpoint is not None:
            stored: dict[str, Any] = {}
            self.checkpoint.restore(State().replicated(_PROGRESS, stored))
            self.progress = Progress(**stored)
            if any(entry.name == _RATES for entry in self.checkpoint.entries()):
                self.checkpoint.restore(State().replicated(_RATES, self.rates.stored))
            self.checkpoint.discard(CONFIG)  # Each save stores the program's.
        if _scope.current.is_in_train:
            _core.expect_loop_steps()

    def count_steps(self) -> None:
        """Gives the reports their step."""
        if _scope.current.is_in_train:
            _core.set_loop_steps(self.progress.step)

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
        self.replaced = Variables({})

    def resume_fit(self, model: Any, with_metrics: bool) -> None:
        """Resumes the call that saved the checkpoint. The call identifies the model."""
        assert self.checkpoint is not None
        self.restore(model, with_metrics)
        restore_memory(self.callbacks, model, self.checkpoint)
        self.rates.carry(self.calls, model, "given", "last")
        scalars = (v for one in optimizers_of(model).values() for v in one.variables if not v.shape)
        self._restored_values += [(one, np.array(one.numpy())) for one in scalars]
        names = {entry.name for entry in self.checkpoint.entries()}
        replaced = {p: v for p, v in named_weights(model).items() if f"{_REPLACED}/{p}" in names}
        self.checkpoint.restore(State().replicated(_REPLACED, Variables(replaced)))
        self.fitted = model
        self.progress.fitted_model = self.progress.saved_model = self.number_of(model)

    def end_again(self, model: Any) -> None:
        """Puts back the weights that a finished fit left, whatever its ending did this time."""
        if self.checkpoint is not None:
            self.checkpoint.restore(State().replicated(WEIGHTS, weights_of(model)))
            renew_derived(model)

    def skip_fit(self, model: Any) -> None:
        self.number_of(model)
        self.rates.carry(self.calls, model, "given", "last")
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
            # The fit that resumes must still find the rates that the program gave.
            rates = [(one, one.learning_rate.numpy()) for one in rate_owners(model).values()]
            self.restore(model, with_metrics=False)
            for optimizer, rate in rates:
                optimizer.learning_rate.assign(rate)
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
        self.checkpoint.restore(State().replicated(_METRICS, metrics))
        if with_metrics:
            shapes = [tuple(one.shape) for one in model.metrics_variables]
            if metrics and [np.shape(values) for values in metrics] != shapes:
                raise Refusal(
                    f'cannot restore the state entry "{_METRICS}": it was saved inside an epoch, '
                    "by a model that was compiled with other metrics"
                )
            if not metrics and self.progress.next_epoch > self.progress.epoch:
                self.progress.is_in_epoch = False  # With no step left, it would have no logs.
        restore_with(model, self.checkpoint, State().per_rank(_GENERATORS, self.generators))
        self.is_restored = True
        variables = model.metrics_variables if with_metrics else ()
        self._restored_values = list(zip(variables, metrics, strict=False))
        self._assign_restored()

    def _assign_restored(self) -> None:
        for variable, values in self._restored_values:
            variable.assign(np.array(values, variable.dtype))

    def reenter_epoch(self, model: Any) -> None:
        """Puts back what Keras and the callbacks change as an epoch begins."""
        self._assign_restored()
        self.rates.carry(self.calls, model, "in_epoch", "last")
        self.generators.apply()

    def state_to_save(
        self, model: Any, config: dict[str, Any], volatile: State, held: Held, *, is_point: bool
    ) -> State:
        """Unless it `is_point`, it is collective, and refuses variables that differ by rank."""
        self.progress.saved_model = self.number_of(model)
        state = torch_state(model)
        for prefix, part in held.variables.items():
            if not is_point:
                part.check_same_on_all_ranks(prefix)
            state.replicated(prefix, part)
        add_rank_0s(state, CONFIG, config)
        add_rank_0s(state, _PROGRESS, asdict(self.progress))
        add_rank_0s(state, _RATES, self.rates.noted)
        if trained := trained_weights(model):
            state.replicated(TRAINED, trained)
        if model is self.fitted and self.steps is not None:
            self.steps.add_to(state)
            held.memory.add_to(state, model, is_point=is_point)
            state.replicated(_REPLACED, self.replaced)
        state._parts |= volatile._parts
        return state
