"""Which samples each optimizer step gets, and how many steps have been finished."""

from collections.abc import Iterator
from typing import Any

import numpy as np
from torch.utils import data

from baton import _core, session
from baton._errors import Refusal
from baton.torch._split import derive_seed
from baton.torch._trainers.samples import Samples, is_plain

START_OVER = "start another trial with --trial NAME"


class Order:
    """The order and the position of a script's own DataLoader, whose `batch_size` is each rank's.

    A step takes the next `global_size` samples of its epoch, on any number of ranks. They come in
    rounds of one batch for each rank. The epoch's last round is shared out evenly. As in the
    frameworks, the epoch's first samples pad it to equal batches, unless `drop_last` drops it.

    The framework fixes the length of an epoch. So after a skip each step keeps its size, and takes
    its samples from a later step alone: only the first of them, or some twice.

    Save `record()`, and give it back as `stored`. The framework must then accumulate
    `accumulation` batches, which differs from its own setting on another number of ranks.
    """

    def __init__(
        self,
        loader: Any,
        *,
        accumulation: int,
        seed: int = 0,
        stored: dict[str, Any] | None = None,
        first: dict[str, int] | None = None,
        can_skip: bool = True,
    ) -> None:
        """Collective. `seed` is the framework's, which joins the run's.

        `first` has the "ranks" and the "global_size" of a run that began with no Order.
        """
        _check_loader(loader)
        self.seed = derive_seed(_core.run_seed(), seed)
        self._samples = Samples(loader.batch_sampler.sampler, len(loader.dataset), self.seed)
        self._rank, self._ranks = session.get_world_rank(), session.get_world_size()
        self.size, self.batch_size = self._samples.size, loader.batch_sampler.batch_size
        self.drops_last = loader.batch_sampler.drop_last
        self._round = self.batch_size * self._ranks
        self._first = {"ranks": self._ranks, "global_size": self._round * accumulation}
        self._check_ranks_agree(accumulation)
        self.accumulation = accumulation
        self.epoch = 0  # The one under way.
        self.steps_in_epoch = 0  # Those of it that are finished.
        self.steps = 0  # Those of the whole run.
        if stored and "first" not in stored:
            raise Refusal(
                f"cannot resume: the training data was iterable. Set it back, or {START_OVER}."
            )
        if first := stored["first"] if stored else first:
            self._keep_global_size(first)

        size = self.size
        self._used = size - size % self._round if self.drops_last else size
        if self._used == 0:
            raise Refusal(
                f"the training data gives no batches: it has {size} samples"
                + (f", and drop_last drops a round of fewer than {self._round}" if size else "")
            )
        self.global_size = self._round * self.accumulation
        self.batches_per_epoch = -(-self._used // self._round)
        self.steps_per_epoch = -(-self._used // self.global_size)
        if stored:
            self._go_on_from(stored)
        self._skips = _core.loop_skips(self.steps, size, self.global_size) if can_skip else []

    def record(self) -> dict[str, Any]:
        """Plain values, the same on every rank."""
        position = [self.epoch, self.steps_in_epoch, self.steps]
        return {"order": self._description(), "first": self._first, "position": position}

    @property
    def is_epoch_done(self) -> bool:
        return self.steps_in_epoch == self.steps_per_epoch

    def finish_step(self) -> None:
        """Follows each optimizer step. Batches that were only fetched come again at a resume."""
        self.steps_in_epoch += 1
        self.steps += 1
        _core.set_loop_steps(self.steps)

    def begin_epoch(self, epoch: int) -> None:
        """Unless that epoch is under way, goes to its first batch."""
        if epoch != self.epoch:
            self.epoch, self.steps_in_epoch = epoch, 0

    def remaining(self) -> Iterator[tuple[int, list[int]]]:
        """This rank's batches in the rest of the epoch, with a number for their step's draws."""
        epoch, first = self.epoch, self.steps_in_epoch * self.accumulation
        before = self.steps - self.steps_in_epoch
        return (self._batch(epoch, at, before) for at in range(first, self.batches_per_epoch))

    def _batch(self, epoch: int, number: int, steps_before_epoch: int) -> tuple[int, list[int]]:
        least, rest = divmod(min(self._round, self._used - number * self._round), self._ranks)
        step, rounds = divmod(number, self.accumulation)
        skipped = sum(count for at, count in self._skips if at <= steps_before_epoch + step)
        drawn = epoch * self.steps_per_epoch + step + skipped
        epoch, step = divmod(drawn, self.steps_per_epoch)
        first = step * self.global_size
        size = min(self.global_size, self._used - first)
        start = rounds * self._round + self._rank * least + min(self._rank, rest)
        count = least + (self._rank < rest)
        if start + count > size:
            own = self._samples.take(epoch, first, size)
            samples = [own[at % size] for at in range(start, start + count)]
        else:
            samples = self._samples.take(epoch, first + start, count) if count else []
        if 0 < rest <= self._rank:
            # The epoch's first samples may be among the skipped.
            place = first + (self._rank - rest) % size if skipped else self._rank - rest
            samples += self._samples.take(epoch, place % self._used, 1)
        return drawn, samples

    def _description(self) -> dict[str, Any]:
        return {
            "number of samples": self._samples.size,
            "seed": self.seed,
            "order": self._samples.kind,
            "number of steps in an epoch": self.steps_per_epoch,
        }

    def _check_ranks_agree(self, accumulation: int) -> None:
        own = derive_seed(self._samples.size, self._samples.kind, self._round, accumulation)
        everyone = session.all_gather(np.array([[own, self.seed]], np.int64))
        if differing := np.flatnonzero((everyone != everyone[0]).any(axis=1)).tolist():
            raise Refusal(
                f"ranks 0 and {differing[0]} differ in the training data's length, sampler, seed "
                "or batch size. Give every rank the same, and leave the split to Baton."
            )

    def _keep_global_size(self, first: dict[str, int]) -> None:
        wanted, given = first["global_size"], self._first["global_size"]
        is_unchanged = given * first["ranks"] == wanted * self._ranks
        if given != wanted and not (is_unchanged and wanted % self._round == 0):
            raise Refusal(
                f"cannot resume: the run has a global batch of {wanted}, but {self._ranks} ranks "
                f"with batches of {self._round // self._ranks} and an accumulation of "
                f"{self.accumulation} give {given}. Choose the three so that their product is "
                f"{wanted}, or {START_OVER}."
            )
        self.accumulation, self._first = wanted // self._round, first

    def _go_on_from(self, stored: dict[str, Any]) -> None:
        for name, now in self._description().items():
            if (then := stored["order"][name]) != now:
                change = "has changed" if name == "seed" else f"was {then}, but is now {now}"
                raise Refusal(
                    f"cannot resume: the training data's {name} {change}, which gives other "
                    f"batches. Set it back, or {START_OVER}."
                )
        self.epoch, self.steps_in_epoch, self.steps = stored["position"]
        _core.set_loop_steps(self.steps)


def _check_loader(loader: Any) -> None:
    if not isinstance(loader, data.DataLoader):
        raise Refusal(f"the training data must be one DataLoader, not a {type(loader).__name__}")
    dataset = loader.dataset
    if isinstance(dataset, data.IterableDataset) or not hasattr(dataset, "__len__"):
        raise Refusal(
            f"the training data is an iterable dataset, {type(dataset).__name__}, in which a "
            "resume cannot find its place. Give it state_dict and load_state_dict, or __len__ and "
            "__getitem__."
        )
    if not is_plain(loader.batch_sampler, data.BatchSampler):
        raise Refusal(
            f"the training data has the batch_sampler {type(loader.batch_sampler).__name__}, whose "
            "batches Baton cannot share out among ranks. Give a batch_size and a sampler instead."
        )
