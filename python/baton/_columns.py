"""A long sequence, such as a replay buffer, as columns in JSON.

A column is [kind, content...], and holds what all items have in one place. Numbers are in base64.
Each step works on a whole column, since a call in Python for each value would be too slow.
"""

import base64
import itertools
import operator
from collections.abc import Callable, Hashable, Iterable, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from baton import _core, _records

MIN_ITEMS = 100  # Shorter sequences stay legible.
_MAX_WIDTH = 64  # Longer rows are not split into a column for each place.

Column = list[Any]


def is_numeric(dtype: np.dtype[Any]) -> bool:
    return dtype.kind in "biufc" and dtype.isbuiltin < 2  # Not those of ml_dtypes.


def encoded(data: Any) -> str:
    return base64.b64encode(data).decode()


def decoded(text: str, dtype: str) -> NDArray[Any]:
    return np.frombuffer(base64.b64decode(text), dtype)


class Packer:
    """Packs one sequence. An array that is in it twice, as an observation is, is stored once."""

    array_types: tuple[type, ...] = (np.ndarray,)

    def __init__(self) -> None:
        self._arrays: dict[int, Any] = {}  # By their ids, as are their numbers.
        self._numbers: dict[int, int] = {}
        self._around: list[list[Any]] = []  # The containers around the present column.

    def pack(self, items: Iterable[Any]) -> list[Any] | None:
        """None if it holds something that has no column. The caller then goes item by item."""
        self._around.append([items])
        values = list(items)
        try:
            column = self._column(values)
            arrays = list(self._arrays.values())
            blocks = _grouped(arrays, self.likenesses(arrays), self.block)
        except TypeError:
            return None
        return [len(values), column, len(arrays), blocks]

    def likenesses(self, arrays: list[Any]) -> list[Hashable]:
        """Equal for the arrays that go into one block."""
        return [*map(operator.attrgetter("dtype", "shape"), arrays)]

    def block(self, arrays: list[Any]) -> Column:
        first = arrays[0]
        if not is_numeric(first.dtype):
            raise TypeError
        data = b"".join(map(np.ndarray.tobytes, arrays))
        return ["arrays", first.dtype.str, first.shape, encoded(data)]

    def _column(self, values: list[Any]) -> Column:
        return _grouped(values, [*map(type, values)], self._of_one_type)

    def _of_one_type(self, values: list[Any]) -> Column:
        kind = type(values[0])
        if kind in _SCALARS:
            return _SCALARS[kind](values)
        if kind in self.array_types:
            return self._references(values)
        if issubclass(kind, np.generic) and is_numeric(dtype := np.dtype(kind)):
            return ["numpy", dtype.str, encoded(np.array(values, dtype))]
        if kind is tuple:
            return ["tuple", self._rows(values)]
        if issubclass(kind, tuple):  # No cycle is made of tuples alone.
            return self._records(values)
        if not all(set(map(id, outer)).isdisjoint(map(id, values)) for outer in self._around):
            raise TypeError  # A cycle, whose columns would multiply until memory ran out.
        self._around.append(values)
        if kind is list:
            column = ["list", self._rows(values)]
        else:
            column = self._dicts(values) if kind is dict else self._records(values)
        self._around.pop()
        return column

    def _references(self, arrays: list[Any]) -> Column:
        ids, numbers = [*map(id, arrays)], self._numbers
        self._arrays.update(zip(ids, arrays, strict=True))
        return ["array", _ints([numbers.setdefault(one, len(numbers)) for one in ids])]

    def _rows(self, rows: list[Any]) -> Column:
        lengths = [*map(len, rows)]
        if (floats := _core.floats_in_lists(rows)) is not None:
            return ["ragged", _ints(lengths), _floats(np.frombuffer(floats))]
        flat, width = [*itertools.chain.from_iterable(rows)], lengths[0]
        if 0 < width <= min(_MAX_WIDTH, len(rows)) and lengths.count(width) == len(rows):
            return ["rows", [self._column(flat[at::width]) for at in range(width)]]
        return ["ragged", _ints(lengths), self._column(flat)]

    def _dicts(self, dicts: list[dict[Any, Any]]) -> Column:
        keys, values = list(dicts[0]), self._rows([*map(dict.values, dicts)])
        # Only text will do, since 1 and True are equal keys.
        is_regular = values[0] == "rows" and all(type(key) is str for key in keys)
        if is_regular and [*itertools.chain.from_iterable(dicts)] == keys * len(dicts):
            return ["fields", keys, values]
        return ["dict", self._rows(dicts), values]

    def _records(self, records: list[Any]) -> Column:
        kind = type(records[0])
        if _records.fields_of(kind) is None:
            raise TypeError
        contents = _records.contents_of(kind, records)
        inner = self._rows(contents) if issubclass(kind, tuple) else self._dicts(contents)
        return ["record", _records.label_of(kind), inner]


def _grouped(values: list[Any], keys: list[Any], pack: Callable[[list[Any]], Column]) -> Column:
    """A column for each distinct key, and one that says which has each value."""
    if not values:
        return ["None"]
    if keys.count(keys[0]) == len(keys):
        return pack(values)
    distinct, numbers = _numbered(keys)
    groups: list[list[Any]] = [[] for _ in distinct]
    for number, value in zip(numbers, values, strict=True):
        groups[number].append(value)
    return ["mixed", _ints(numbers), [*map(pack, groups)]]


def _numbered(values: list[Any]) -> tuple[list[Any], list[int]]:
    numbers = {value: number for number, value in enumerate(dict.fromkeys(values))}
    return list(numbers), [*map(numbers.__getitem__, values)]


def _plain(array: NDArray[Any]) -> Column:
    return ["plain", array.dtype.str, encoded(array)]


def _ints(values: list[int]) -> Column:
    try:
        array = np.fromiter(values, np.int64, len(values))
    except OverflowError:
        return ["hex", [*map(hex, values)]]
    low, high = int(array.min()), int(array.max())
    # A signed type holds `high` if it holds -high - 1.
    return _plain(array.astype(np.min_scalar_type(high if low >= 0 else min(low, -high - 1))))


def _floats(wide: NDArray[Any]) -> Column:
    """As float32 if that loses no bit, as with what `tolist` has made of an observation."""
    with np.errstate(all="ignore"):
        narrow = wide.astype(np.float32)
        is_exact = narrow.astype(float).tobytes() == wide.tobytes()
    return _plain(narrow if is_exact else wide)


def _texts(values: list[str]) -> Column:
    distinct, numbers = _numbered(values)
    return ["str", distinct, _ints(numbers)]


_SCALARS: dict[type, Callable[[list[Any]], Column]] = {
    type(None): lambda _: ["None"],
    bool: lambda values: _plain(np.frombuffer(bytes(values), bool)),
    int: _ints,
    float: lambda values: _floats(np.fromiter(values, float, len(values))),
    str: _texts,
    bytes: lambda values: ["bytes", _ints([*map(len, values)]), encoded(b"".join(values))],
}


class Unpacker:
    """Makes new items of what a Packer gave."""

    def __init__(self) -> None:
        self._arrays: list[Any] = []

    def unpack(self, packed: list[Any]) -> list[Any]:
        count, column, array_count, blocks = packed
        self._arrays = self.values(blocks, array_count)
        return self.values(column, count)

    def values(self, column: Column, count: int) -> list[Any]:
        values: Iterable[Any]
        match column:
            case ["None"]:
                values = [None] * count
            case ["plain", dtype, text]:
                values = decoded(text, dtype).tolist()
            case ["numpy", dtype, text]:
                values = decoded(text, dtype)
            case ["hex", texts]:
                values = (int(text, 16) for text in texts)
            case ["str", distinct, numbers]:
                values = map(distinct.__getitem__, self.values(numbers, count))
            case ["bytes", lengths, text]:
                values = _cut(base64.b64decode(text), self.values(lengths, count))
            case ["array", numbers]:
                values = map(self._arrays.__getitem__, self.values(numbers, count))
            case ["arrays", dtype, shape, text]:
                block = decoded(text, dtype).reshape(count, *shape)
                values = (block[at, ...].copy() for at in range(count))
            case _:
                values = self._containers(column, count)
        return list(values)

    def _containers(self, column: Column, count: int) -> Iterable[Any]:
        match column:
            case ["rows", columns]:
                return zip(*(self.values(one, count) for one in columns), strict=True)
            case ["ragged", stored_lengths, flat]:
                lengths = self.values(stored_lengths, count)
                return _cut(self.values(flat, sum(lengths)), lengths)
            case ["list", ["ragged", *_] as rows]:  # Those are lists already.
                return self._containers(rows, count)
            case ["tuple" | "list" as kind, rows]:
                return map(tuple if kind == "tuple" else list, self._containers(rows, count))
            case ["fields", keys, rows]:
                return map(dict, map(zip, itertools.repeat(keys), self._containers(rows, count)))
            case ["dict", keys, rows]:
                return map(dict, map(zip, *(self._containers(one, count) for one in (keys, rows))))
            case ["record", label, contents]:
                return _records.made(_records.class_for(label), self._containers(contents, count))
            case ["mixed", stored_numbers, columns]:
                numbers = self.values(stored_numbers, count)
                sizes = np.bincount(numbers).tolist()
                groups = [iter(self.values(*pair)) for pair in zip(columns, sizes, strict=True)]
                return map(next, map(groups.__getitem__, numbers))
        raise ValueError(f"it has a column of the unknown kind {column[0]!r}")


def _cut(flat: Sequence[Any], lengths: list[int]) -> list[Any]:
    ends = itertools.accumulate(lengths, initial=0)
    return [flat[start:end] for start, end in itertools.pairwise(ends)]
