"""The batches of a Loader, which note how the loop uses them."""

import threading
from typing import Any

from numpy.typing import NDArray

from baton import session
from baton._errors import Refusal
from baton._shard import Batch


class Usage:
    """What a loop has done with the batches of one Loader.

    A wrapper may fetch ahead of the loop, so a batch is known to be over only once it is dropped.
    """

    def __init__(self) -> None:
        self.latest_step = -1
        self.thread: threading.Thread | None = None  # The one that fetches.
        self.is_behind = False  # Whether the loop was seen to lag behind the fetching.
        self.has_asked = False  # For the size of any batch.
        self.has_dropped = False
        self.unasked: set[int] = set()  # The steps of empty parts whose size the loop has not seen.
        self.dropped_unasked: set[int] = set()

    def check(self, *, is_training: bool = False) -> None:
        never_asks = not self.has_asked and (self.has_dropped or is_training)
        if steps := self.dropped_unasked or (never_asks and self.unasked):
            raise Refusal(
                f"rank {session.get_world_rank()} has no samples in the batch of step "
                f"{min(steps)}, and the loop took the Loader's stand-ins for real ones. Multiply "
                "the loss by baton.torch.loss_weight(batch), or go by batch.size()."
            )


class LoadedBatch(Batch):
    def __init__(self, batch: Batch, usage: Usage) -> None:
        super().__init__(batch._core)
        self._batch, self._usage, self._step = batch, usage, batch.step()
        usage.latest_step, usage.thread = self._step, threading.current_thread()
        if batch.size() == 0:
            usage.unasked.add(self._step)

    def __del__(self) -> None:
        self._usage.has_dropped = True
        if self._step in self._usage.unasked:
            self._usage.dropped_unasked.add(self._step)

    def size(self) -> int:
        self._usage.has_asked = True
        self._usage.unasked.discard(self._step)
        return self._batch.size()

    def finish(self) -> None:
        self._batch.finish()

    def micro_batches(self) -> list[Batch]:
        """As many as on every other rank, since DDP needs that. The last may be empty."""
        own = self._batch.micro_batches() if self.size() > 0 else []
        replica, _ = self._core.replica()
        # The first parts take one more if they must, and then this one's begin that much later.
        is_short = not own or own[0].micro_index() > replica * len(own)
        return [
            *(MicroBatch(one, self) for one in own),
            *[_EmptyBatch(self._batch, self)] * is_short,
        ]

    def note_training(self) -> None:
        """Where batches are fetched ahead, this one is the last that a save may count."""
        usage = self._usage
        is_elsewhere = usage.thread is not threading.current_thread()
        usage.is_behind |= is_elsewhere or self._step != usage.latest_step
        if usage.is_behind:
            self.finish()


class MicroBatch(Batch):
    def __init__(self, batch: Batch, whole: LoadedBatch) -> None:
        super().__init__(batch._core)
        self.note_training = whole.note_training


class _EmptyBatch(MicroBatch):
    def size(self) -> int:
        return 0

    def indices(self) -> NDArray[Any]:
        return super().indices()[:0]

    def sources(self) -> NDArray[Any]:
        return super().sources()[:0]

    def column(self, name: str) -> Any:
        return super().column(name)[:0]

    def micro_batches(self) -> list[Batch]:
        return []

    def micro_index(self) -> int:
        return super().micro_index() + len(super().micro_batches())
