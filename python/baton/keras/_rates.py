"""Learning rates that follow the program where it has changed them since the checkpoint."""

from typing import Any, Literal, TypeAlias

import keras

from baton.keras._optimizers import innermost, optimizers_of

# As fit begins; before and after the callbacks begin an epoch; at a save, or as fit ends.
Moment: TypeAlias = Literal["given", "before_epoch", "in_epoch", "last"]
Notes: TypeAlias = dict[str, dict[str, dict[str, float]]]  # By call of fit, moment and optimizer.


def rate_owners(model: Any) -> dict[str, Any]:
    """The optimizers whose rate is a variable. A schedule is not stored, so the program's holds."""
    return {
        f"{name}/{number}": inner
        for name, optimizer in optimizers_of(model).items()
        for number, inner in enumerate(innermost(optimizer))
        if isinstance(inner._learning_rate, keras.Variable)
    }


class Rates:
    """Notes the rates at some moments, to compare with those of the attempt that saved."""

    def __init__(self) -> None:
        self.stored: Notes = {}
        self.noted: Notes = {}

    def note(self, call: int, model: Any, moment: Moment) -> None:
        owners = rate_owners(model)
        rates = {name: float(one.learning_rate.numpy()) for name, one in owners.items()}
        self.noted.setdefault(str(call), {})[moment] = rates
        if moment == "given" and str(call) in self.stored:
            # A program that has restored the optimizer by itself has not changed its rate.
            last = self.stored[max(self.stored, key=int)].get("last", {})
            for name, given in self.stored[str(call)]["given"].items():
                if rates.get(name, -1) == last.get(name) and owners[name]._iterations.numpy():
                    rates[name] = given

    def carry(self, call: int, model: Any, start: Moment, end: Moment) -> None:
        """Moves each rate from its noted `start` by the factor that took it to `end` before."""
        then, now = self.stored.get(str(call), {}), self.noted[str(call)][start]
        for name, optimizer in rate_owners(model).items():
            first, last = (then.get(moment, {}).get(name) for moment in (start, end))
            if first is None or last is None:
                continue
            if now[name] != first:
                last = now[name] * (last / first if first else 1)
            optimizer.learning_rate.assign(last)
