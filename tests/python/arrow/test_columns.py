"""Parquet and Arrow files, against what was written to them."""

import datetime
import decimal
import os
import shutil
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import baton
from baton._arrow import ParquetFile
from baton._shard import numbers_of
from support.datasets import Reader
from support.job import run
from support.paths import BUILD_DIR, program


def write_ipc(table, path, new=pa.ipc.new_stream, **options):
    with new(path, table.schema, options=pa.ipc.IpcWriteOptions(**options)) as writer:
        writer.write_table(table, max_chunksize=7)


WRITERS = {
    "parquet": lambda table, path: pq.write_table(table, path, row_group_size=7),
    "plain parquet": lambda table, path: pq.write_table(table, path, use_dictionary=False),
    "stream": write_ipc,
    "feather": lambda table, path: write_ipc(table, path, pa.ipc.new_file, compression="lz4"),
}
TEXTS = ["", "caf\u00e9 \U0001f600", None, "a text of well over twelve bytes"]
FLAT = {
    "int8": ([-128, 0, 127, 5], pa.int8()),
    "uint64": ([2**64 - 1, 0, None, 1], pa.uint64()),
    "float16": ([*np.float16([0.5, -2.0, 1.0]), None], pa.float16()),
    "float32": ([1.5, None, -0.25, 8.0], pa.float32()),
    "bool": ([True, False, None, True], pa.bool_()),
    "text": (TEXTS, pa.string()),
    "large": (TEXTS, pa.large_string()),
    "view": (TEXTS, pa.string_view()),
    "category": (TEXTS, pa.dictionary(pa.int8(), pa.string())),
    "bytes": ([b"\0\xff", None, b"", b"x"], pa.binary()),
    "hash": ([b"ab", None, b"\0\0", b"cd"], pa.binary(2)),
    "nothing": ([None] * 4, pa.null()),
    "tokens": ([[1, 2, 3], [], None, [4, None]], pa.list_(pa.int32())),
    "words": ([["a", None], None, [], ["b"]], pa.large_list(pa.string())),
    "boxes": ([[[1.0], []], [None], None, [[2.0, 3.0]]], pa.list_(pa.list_(pa.float64()))),
    "vector": ([[1, 2], [3, 4], [5, 6], [7, 8]], pa.list_(pa.int16(), 2)),
    "points": ([[[1, 2]], [], None, [[3, 4], [5, 6]]], pa.list_(pa.list_(pa.uint8(), 2))),
    "a.b": ([1, 2, 3, 4], pa.int64()),
}


@pytest.mark.parametrize("writer", WRITERS)
def test_every_type_reads_as_it_was_written_with_its_nulls(read, writer):
    flat = FLAT.copy()
    if "parquet" in writer and pa.cpp_version_info.major < 21:
        del flat["view"]  # These cannot write one.
    table = pa.table({name: pa.array(values * 6, kind) for name, (values, kind) in flat.items()})
    WRITERS[writer](table.slice(1), "data")
    assert read("data") == {name: (values * 6)[1:] for name, (values, _) in flat.items()}


@pytest.mark.parametrize("writer", ["parquet", "stream"])
def test_the_fields_of_structs_and_maps_are_columns(read, writer):
    columns = {
        "image": [{"bytes": b"png", "path": None}, None, {"bytes": b"", "path": "b.png"}],
        "chat": [[{"role": "user", "n": 1}, None], None, []],
        "tags": pa.array([[("k", 1)], None, []], pa.map_(pa.string(), pa.int32())),
    }
    WRITERS[writer](pa.table(columns), "data")
    assert read("data") == {
        "image/bytes": [b"png", None, b""],
        "image/path": [None, None, "b.png"],
        "chat/role": [["user", None], None, []],
        "chat/n": [[1, None], None, []],
        "tags/key": [["k"], None, []],
        "tags/value": [[1], None, []],
    }
    assert list(read("data", columns=["chat/n", "image"])) == [
        "chat/n",
        "image/bytes",
        "image/path",
    ]


def test_decimals_and_times_are_numbers(read):
    columns = {
        "price": [decimal.Decimal("19.99"), decimal.Decimal("-0.07")],
        "id": pa.array([decimal.Decimal(2**62 + 1), None], pa.decimal128(38)),
        "spark": pa.array(map(decimal.Decimal, ["54843.4", "0"]), pa.decimal128(38, 18)),
        "day": [datetime.date(1970, 1, 3), datetime.date(1969, 12, 31)],
    }
    pq.write_table(pa.table(columns), "data")
    assert read("data") == {
        "price": [19.99, -0.07],
        "id": [2**62 + 1, None],
        "spark": [54843.4, 0],
        "day": [2, -1],
    }


@pytest.mark.parametrize("writer", ["parquet", "stream"])
def test_tensors_have_their_shape_and_other_extensions_are_not_misread(read, writer):
    values = np.arange(12).reshape(2, 2, 3)
    tensors = pa.FixedShapeTensorArray.from_numpy_ndarray
    periods = pa.field("period", pa.int64(), metadata={"ARROW:extension:name": "pandas.other"})
    table = pa.table({"x": tensors(values), "turned": tensors(values.transpose(0, 2, 1))})
    WRITERS[writer](table.append_column(periods, [[648, 649]]), "data")
    assert read("data") == {"x": values.tolist()}


def test_strings_that_share_prefixes_count_at_their_full_size():
    table = pa.table({"url": ["x" * 10_000] * 400})
    encoding = {"use_dictionary": False, "column_encoding": "DELTA_BYTE_ARRAY"}
    pq.write_table(table, "data", row_group_size=200, **encoding)
    assert all(sizes[0] >= 2_000_000 for _, _, sizes, _ in ParquetFile(b"data").list_blocks())


def test_python_gets_masks_times_and_tensors_that_hide_no_null(in_train):
    columns = {
        "label": [1, None],
        "x": [None, 2.0],
        "at": pa.array([1_500, None], pa.timestamp("ms")),
        "text": ["a", "b"],
        "even": [[1, 2], [3, 4]],
        "ragged": [[1], [2, 3]],
        "__index_level_0__": [7, 9],
    }
    pq.write_table(pa.table(columns), "data")
    batch = in_train(baton.Dataset.open("data"), lambda shard: next(shard.scan(2)))
    assert batch.column("label").mask.tolist() == [False, True]
    assert np.asarray(batch.column("label"))[1] == -(2**63)
    assert batch.column("at").astype(str).tolist() == ["1970-01-01T00:00:01.500", "NaT"]
    assert batch._core.numeric_columns() == ["label", "x"]
    assert np.isnan(numbers_of(batch, "x")).tolist() == [True, False]
    assert numbers_of(batch, "even").tolist() == [[1, 2], [3, 4]]
    for name, cause in [("label", "1 has a null"), ("ragged", "shape"), ("text", "holds text")]:
        with pytest.raises(baton.Refusal, match=cause):
            numbers_of(batch, name)


def test_files_may_differ_in_the_order_and_width_of_their_columns(read):
    pq.write_table(pa.table({"n": pa.array([1], pa.int8()), "t": [None], "x": [1]}), "p-2")
    pq.write_table(pa.table({"n": pa.array([], pa.int8())}), "p-3")
    write_ipc(pa.table({"x": pa.array([0.5], pa.float32()), "t": ["a"], "n": [300]}), "p-10")
    assert read("p-*") == {"n": [1, 300], "t": [None, "a"], "x": [1.0, 0.5]}


@pytest.mark.parametrize(
    ("other", "cause"),
    [
        ({"x": ["1"]}, '"x" holds int64 in "a", but "x" holds text in "b"'),
        ({"x": [1], "y": [1]}, '"a" lacks the column "y"'),
        ({"x": [0.5]}, "9007199254740993, which would lose digits"),
    ],
)
def test_files_that_do_not_go_together_are_refused(read, other, cause):
    pq.write_table(pa.table({"x": [2**53 + 1]}), "a")
    pq.write_table(pa.table(other), "b")
    with pytest.raises(baton.Refusal, match=cause):
        read(["a", "b"])


def test_a_folder_of_save_to_disk_is_its_own_files_and_not_its_caches(read, monkeypatch):
    monkeypatch.setenv("HF_HUB_OFFLINE", "1")
    import datasets

    rows = {"text": [f"row {n}" for n in range(2500)], "ids": [[n] * (n % 3) for n in range(2500)]}
    datasets.DatasetDict(train=datasets.Dataset.from_dict(rows)).save_to_disk(
        "saved", num_shards={"train": 2}
    )
    write_ipc(pa.table({"other": [1]}), "saved/train/cache-1.arrow")
    assert read("saved/train") == rows
    with pytest.raises(baton.Refusal, match='holds the splits "train"'):
        read("saved")


@pytest.mark.parametrize("writer", WRITERS)
@pytest.mark.parametrize("lost", [8, 200])
def test_a_file_that_is_cut_short_is_refused(read, writer, lost):
    WRITERS[writer](pa.table({"x": range(100)}), "data")
    os.truncate("data", Path("data").stat().st_size - lost)
    with pytest.raises(baton.Refusal, match='"data"'):
        read("data")


def test_a_page_that_fails_its_checksum_is_an_error(read):
    table = pa.table({"x": [b"some bytes"]})
    pq.write_table(table, "data", compression="none", write_page_checksum=True)
    Path("data").write_bytes(Path("data").read_bytes().replace(b"some", b"same", 1))
    with pytest.raises(baton.Refusal, match="CRC"):
        read("data")


def test_streams_that_would_be_misread_are_refused(read):
    parts = [pa.record_batch({"x": pa.array([word]).dictionary_encode()}) for word in "ab"]
    write_ipc(pa.Table.from_batches(parts), "changing")
    with pytest.raises(baton.Refusal, match="dictionaries change"):
        read("changing")
    write_ipc(pa.table({"x": [1]}), "one")
    Path("two").write_bytes(Path("one").read_bytes() * 2)
    with pytest.raises(baton.Refusal, match="more follows the end"):
        read("two")


def test_columns_that_cannot_be_given_are_named(read):
    union = pa.UnionArray.from_sparse(pa.array([0], pa.int8()), [pa.array([1])])
    write_ipc(pa.table({"x": [1], "u": union}), "data")
    assert read("data") == {"x": [1]}
    with pytest.raises(baton.Refusal, match=r'"u" has Arrow.s type'):
        read("data", columns=["u"])
    with pytest.raises(baton.Refusal, match=r'no column "y"\. Its others are "u", "x"'):
        read("data", columns=["y"])


def test_small_files_that_decode_to_much_stay_under_a_cap_on_memory(tmp_path):
    reader = Reader(program("dump_dataset"), tmp_path)
    reader.limit_memory(1500)
    repeated = pa.DictionaryArray.from_arrays(np.zeros(100_000, np.int32), ["x" * 500_000])
    pq.write_table(pa.table({"text": repeated}), "repeated", store_schema=False)
    assert reader.dump("repeated", rows=[5])["columns"][0]["values"] == ["x" * 500_000]

    pq.write_table(pa.table({f"c{n}": pa.nulls(10**6, pa.int64()) for n in range(300)}), "wide")
    assert "would take 2.2 GiB, and the limit is 2 GiB" in reader.error("wide")

    row = pa.ListArray.from_arrays([0, 10**6], pa.nulls(10**6, pa.int64()))
    pq.write_table(pa.table({f"c{n}": row for n in range(300)}), "row")
    assert "1 rows in one block, which would take 2.2 GiB" in reader.error("row")

    with Path("line").open("wb") as file:
        file.write(b'{"x": 1}\n' * 10_000 + b'{"x": "')
        file.truncate(2**40)
    assert "line 10001 has over 64 MiB" in reader.error("line")

    zeros = pa.table({f"c{n}": np.zeros(10**6) for n in range(300)})
    options = pa.ipc.IpcWriteOptions(compression="zstd")
    with pa.ipc.new_stream("packed", zeros.schema, options=options) as writer:
        writer.write_table(zeros)
    assert "the limit is 2 GiB" in reader.error("packed")

    deep = 1
    for _ in range(40):
        deep = [deep]
    pq.write_table(pa.table({"x": [deep]}), "deep")
    assert "nested over 32 deep" in reader.error("deep")


def test_a_build_without_arrow_names_what_is_missing(tmp_path):
    pq.write_table(pa.table({"x": [1]}), "data")
    for library in (BUILD_DIR / "lib").glob("libbaton.so*"):
        shutil.copy(library, tmp_path)
    outcome = run([program("dump_dataset"), "data"], env={"LD_LIBRARY_PATH": tmp_path})
    assert outcome.code == 2
    assert 'Parquet file "data", reading it needs Apache Arrow' in outcome.stderr
