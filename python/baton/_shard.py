from collections.abc import Iterator
from typing import Any, Final

import numpy as np
from numpy.typing import NDArray

from baton import _core
from baton._errors import Refusal

endless: Final = 2**63 - 1
"""As `epochs` or `steps`: no limit."""


class Batch:
    """This rank's part of one global batch, which may be empty."""

    __slots__ = ("_core",)

    def __init__(self, core: _core.Batch) -> None:
        self._core = core

    def epoch(self) -> int:
        """Its epoch, from 0 at the start of the run."""
        return self._core.epoch()

    def step(self) -> int:
        """Its number in the stream, from 0 at the start of the run."""
        return self._core.step()

    def ends_epoch(self) -> bool:
        """Whether it is its epoch's last."""
        return self._core.ends_epoch()

    def size(self) -> int:
        """The samples on this rank."""
        return self._core.size()

    def global_size(self) -> int:
        """The samples in the global batch. An epoch's last batch may be short."""
        return self._core.global_size()

    def indices(self) -> NDArray[Any]:
        """Where this rank's samples are in the dataset."""
        return self._core.indices()

    def sources(self) -> NDArray[Any]:
        """For each sample, the number of the mixture's part that it is from."""
        return self._core.sources()

    def columns(self) -> list[str]:
        """The names of the dataset's columns."""
        return self._core.columns()

    def column(self, name: str) -> Any:
        """This rank's samples of a column. They are yours to keep.

        Numbers are one array, along its first axis, which is masked if any is null. Text, bytes and
        lists come in a list, with a `str`, `bytes` or array for each sample, or None for a null.
        """
        return self._core.column(name)

    def finish(self) -> None:
        """For a loop that fetches ahead: says that this batch has been trained on.

        Once it is called, a checkpoint holds the position after the last finished batch.
        """
        self._core.finish()

    def micro_batches(self) -> list["Batch"]:
        """This rank's parts of `micro_size` samples. They share this batch's memory."""
        return [Batch(micro) for micro in self._core.micro_batches()]

    def micro_index(self) -> int:
        """A micro-batch's number within the global batch."""
        return self._core.micro_index()


def numbers_of(batch: Batch, name: str) -> NDArray[Any]:
    """A column as one plain array, for a framework. Raises Refusal if it would hide a null."""
    dtype = batch._core.number_type(name)

    def refusal(sample: int, problem: str) -> Refusal:
        return Refusal(
            f'in column "{name}", sample {batch.indices()[sample]} {problem}, so the batch makes '
            "no tensor. Take it with batch.column, and fill or pad it."
        )

    def plain(values: Any, sample: int | None) -> NDArray[Any]:
        if isinstance(values, list):
            parts = [plain(one, at if sample is None else sample) for at, one in enumerate(values)]
            for at, part in enumerate(parts):
                if part.shape != parts[0].shape:
                    problem = f"has a list of shape {part.shape} after one of {parts[0].shape}"
                    raise refusal(at if sample is None else sample, problem)
            return np.stack(parts) if parts else np.empty((0, 0), dtype)
        if type(values) is np.ndarray:
            return values
        if values is not None and values.dtype.kind == "f":
            return np.asarray(values)  # It has NaN under the mask.
        raise refusal(np.argwhere(values.mask)[0, 0] if sample is None else sample, "has a null")

    return plain(batch.column(name), None)


class BatchStream(Iterator[Batch]):
    """An iterator of batches. A checkpoint counts each batch that was handed out as done."""

    def __init__(self, core: _core.BatchStream) -> None:
        self._core = core

    def __next__(self) -> Batch:
        batch = self._core.next()
        if batch is None:
            raise StopIteration
        return Batch(batch)

    def steps_per_epoch(self) -> int:
        """The number of batches in a whole epoch."""
        return self._core.steps_per_epoch()


class DatasetShard:
    """One rank's view of a dataset, valid until `train` ends."""

    def __init__(self, core: _core.DatasetShard) -> None:
        self._core = core

    def batches(
        self,
        *,
        global_size: int,
        epochs: int | None = None,
        steps: int | None = None,
        shuffle: bool = True,
        drop_last: bool = False,
        micro_size: int = 0,
        block_size: int = 0,
        may_change_order: bool = False,
        replica: int | None = None,
        replicas: int | None = None,
        shuffle_memory: float | None = None,
    ) -> BatchStream:
        """The training stream, over all epochs. It goes on from where the checkpoint was taken.

        `epochs` and `steps` count from the start of the run. With neither, it is one epoch.

        For a model that spans ranks, each global batch is cut into `replicas` parts, of which this
        rank gets number `replica`. Sums and means then count each replica once.
        """
        order = (shuffle, drop_last, micro_size, block_size, may_change_order)
        budget = None if shuffle_memory is None else int(shuffle_memory)
        return BatchStream(
            self._core.batches(global_size, epochs, steps, *order, replica, replicas, budget)
        )

    def scan(
        self, global_size: int, *, replica: int | None = None, replicas: int | None = None
    ) -> BatchStream:
        """One sweep in the dataset's own order, for evaluation. It has no stored position."""
        return BatchStream(self._core.scan(global_size, replica, replicas))

    def dataset_size(self) -> int:
        """The samples in the whole dataset."""
        return self._core.dataset_size()

    def sample_shape(self, column: str) -> tuple[int, ...]:
        """The extents of one sample of a column."""
        return tuple(self._core.sample_shape(column))
