"""Reads files both ways: with pyarrow under Python, and with the C++ plug-in."""

import functools
import itertools
from pathlib import Path
from typing import Any

import numpy as np
import pytest

import baton
from support.datasets import Reader
from support.paths import program

_trials = itertools.count()


def plain(values: Any) -> Any:
    """As pyarrow's to_pylist would give them."""
    if isinstance(values, list):
        return [plain(one) for one in values]
    if isinstance(values, np.ndarray) and values.dtype.kind in "mM":
        return values.view(np.int64).tolist()
    return values.tolist() if isinstance(values, np.ndarray) else values


def in_train(dataset: baton.Dataset, use: Any) -> Any:
    """What `use` makes of the dataset's shard."""
    made = []
    config = baton.RunConfig(trial=str(next(_trials)), datasets={"train": dataset}, trackers=[])
    result = baton.fit(config, lambda: made.append(use(baton.session.get_dataset_shard())))
    if not made:
        raise baton.Refusal(result.error)
    return made[0]


def read_in_python(files: Any, columns: Any = ()) -> dict[str, list[Any]]:
    def read(shard: baton.DatasetShard) -> dict[str, list[Any]]:
        whole = next(shard.scan(shard.dataset_size()))
        found = {name: plain(whole.column(name)) for name in whole.columns()}
        for batch in shard.batches(global_size=97, micro_size=40):
            for micro, (name, values) in itertools.product(batch.micro_batches(), found.items()):
                assert plain(micro.column(name)) == [values[row] for row in micro.indices()]
        return found

    return in_train(baton.Dataset.open(files, columns=columns), read)


def _from_hex(values: Any, kind: str) -> Any:
    if isinstance(values, list):
        return [_from_hex(one, kind) for one in values]
    if values is None or kind == "text":
        return values
    if kind == "bytes":
        return bytes.fromhex(values)
    name, _, shape = kind.rstrip("]").partition("[")
    if name.endswith("64") and not name.startswith(("int", "uint", "float")):
        name, shape = "int64", ""
    numbers = np.frombuffer(bytes.fromhex(values), name.replace("boolean", "bool"))
    return numbers.reshape([int(extent) for extent in shape.split(",") if extent]).tolist()


def read_in_cpp(folder: Path, files: Any, columns: Any = ()) -> dict[str, list[Any]]:
    reader = Reader(program("dump_dataset"), folder)
    files = files if isinstance(files, list) else [files]
    if reader.run(*files, columns=columns).returncode != 0:
        raise baton.Refusal(reader.error(*files, columns=columns))
    found = {}
    for column in reader.dump(*files, columns=columns)["columns"]:
        if "values" in column:
            kind = column["type"].rpartition("list of ")[2]
            found[column["name"]] = _from_hex(column["values"], kind)
        else:
            numbers = np.frombuffer(
                bytes.fromhex(column["hex"]), column["type"].replace("boolean", "bool")
            )
            found[column["name"]] = numbers.reshape(-1, *column["shape"]).tolist()
    return found


@pytest.fixture(params=["python", "cpp"])
def read(request: pytest.FixtureRequest, tmp_path: Path) -> Any:
    """Gives each column's values by name, or raises Refusal."""
    return read_in_python if request.param == "python" else functools.partial(read_in_cpp, tmp_path)


@pytest.fixture(name="in_train")
def _in_train() -> Any:
    return in_train
