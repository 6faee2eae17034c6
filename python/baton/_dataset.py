import os
from collections.abc import Iterable, Mapping, Sequence
from typing import Any, Self, TypeAlias

import numpy as np
from numpy.typing import DTypeLike

from baton import _core
from baton._arguments import name_list
from baton._errors import Refusal

Paths: TypeAlias = str | os.PathLike[str] | Iterable[str | os.PathLike[str]]


def _path_list(files: Paths) -> list[str | os.PathLike[str]]:
    if isinstance(files, str | os.PathLike):
        return [files]
    if hasattr(files, "column_names") or hasattr(files, "columns"):
        raise Refusal(
            f"a dataset is opened from files, not from a {type(files).__name__}. Save that first, "
            "with to_parquet or save_to_disk."
        )
    return list(files)


class Dataset:
    """Describes a table of samples. Nothing is read until `fit`, which checks it on every rank."""

    def __init__(self, core: _core.Dataset) -> None:
        self._core = core

    @classmethod
    def range(cls, size: int) -> Self:
        """For programs that fetch their own samples by `Batch.indices`. It takes no memory."""
        return cls(_core.Dataset.range(size))

    @classmethod
    def open(
        cls,
        files: Paths,
        *,
        columns: Sequence[str] = (),
        delimiter: str = "",
        decimal_mark: str = "",
        header_line: int | None = None,
    ) -> Self:
        """The samples in data files, end to end. A path may be a pattern."""
        paths, names = _path_list(files), name_list(columns)
        return cls(_core.Dataset.open(paths, names, delimiter, decimal_mark, header_line))

    @classmethod
    def tokens(
        cls,
        files: Paths,
        *,
        sequence_length: int,
        dtype: DTypeLike | None = None,
        stride: int | None = None,
        header_bytes: int = 0,
    ) -> Self:
        """One column, "data", of sequences cut from flat files of `dtype`, or from .npy files."""
        name = "" if dtype is None else np.dtype(dtype).name
        return cls(
            _core.Dataset.tokens(_path_list(files), name, sequence_length, stride, header_bytes)
        )

    @classmethod
    def from_array(cls, values: Any) -> Self:
        """One column, "data", whose samples are along the first axis. The array is not copied."""
        if isinstance(values, np.ma.MaskedArray):
            raise Refusal(
                "the data of a dataset is a masked array, whose hidden values would be trained on. "
                "Give values.filled(...), or zip its data with its mask."
            )
        return cls(_core.Dataset.from_array(values))

    @classmethod
    def zip(cls, parts: Mapping[str, "Dataset"]) -> Self:
        """Datasets of one length, side by side. A part's only column takes the part's name."""
        return cls(_core.Dataset.zip(core_datasets(parts)))

    @classmethod
    def mix(
        cls,
        parts: Mapping[str, "Dataset"] | Sequence["Dataset"],
        weights: Mapping[str, float] | Sequence[float],
    ) -> Self:
        """One dataset whose stream draws from the parts in proportion to their weights.

        A part that runs out begins again, in a new order. An epoch has as many samples as all parts
        together. Parts in a list are named by their numbers.
        """
        if not isinstance(parts, Mapping):
            parts = {str(number): part for number, part in enumerate(parts)}
        if isinstance(weights, Mapping):
            if set(weights) != set(parts):
                raise Refusal(
                    f"Dataset.mix has the parts {list(parts)}, but weights for {list(weights)}."
                )
            weights = [weights[name] for name in parts]
        return cls(_core.Dataset.mix(core_datasets(parts), [float(one) for one in weights]))

    def slice(self, begin: int, end: int | None = None) -> Self:
        """The samples from `begin` up to `end`. A negative bound counts from the end."""
        return type(self)(self._core.slice(begin, end))


def core_datasets(named: Mapping[str, Dataset]) -> list[tuple[str, _core.Dataset]]:
    for name, dataset in named.items():
        if not isinstance(dataset, Dataset):
            raise Refusal(
                f'the dataset "{name}" is a {type(dataset).__name__}, not a baton.Dataset. For '
                "samples that the program fetches itself, use baton.Dataset.range(len(samples))."
            )
    return [(name, dataset._core) for name, dataset in named.items()]
