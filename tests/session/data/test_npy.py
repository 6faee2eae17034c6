"""Files that real NumPy wrote read back equal, or the message says why not."""

import gzip

import numpy as np
import pytest

from support.datasets import Reader, noise
from support.paths import program

RECORD = np.dtype(
    [("id", "u1"), ("x", ">f4", (2, 3)), ("note", "U3"), ("größe", [("it's", "<i8"), ("ok", "?")])],
    align=True,
)


@pytest.fixture
def reader(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    return Reader(program("dump_dataset"), tmp_path)


def save(path, values, version=None):
    with path.open("wb") as file:
        np.lib.format.write_array(file, values, version)
    return path


def with_header(path, header, values=b"abcd"):
    path.write_bytes(
        b"\x93NUMPY\2\0" + len(header).to_bytes(4, "little") + header.encode() + values
    )
    return path


@pytest.mark.parametrize("order", "CF")
@pytest.mark.parametrize(
    "code",
    [
        "?",
        "i1",
        "u1",
        "<u2",
        ">i2",
        "<i4",
        ">u4",
        "<u8",
        ">i8",
        "<f2",
        ">f2",
        "<f4",
        ">f4",
        "<f8",
        ">f8",
    ],
)
def test_every_type_reads_back_in_both_orders(reader, code, order):
    values = np.asarray(noise((1100, 2, 3, 4), code), order=order)
    np.save("a.npy", values)
    reader.check({"data": values}, "a.npy")


@pytest.mark.parametrize("shape", [(7,), (7, 1), (1, 7), (1, 3, 4), (2, 600, 500)])
def test_fortran_order_reads_back_at_odd_shapes(reader, tmp_path, shape):
    values = noise(shape)
    header = f"{{'descr': '<f4', 'fortran_order': True, 'shape': {shape}}}"
    path = with_header(tmp_path / "a", header, values.tobytes("F"))
    assert np.array_equal(np.load(path), values)
    assert np.array_equal(reader.columns(path)["data"], values)


@pytest.mark.parametrize("version", [(1, 0), (2, 0), (3, 0)])
def test_a_structured_array_gives_columns_in_every_version(reader, tmp_path, version):
    records = np.zeros(3000, RECORD)
    records["id"], records["x"] = noise(3000, "u1"), noise((3000, 2, 3))
    inner = records["größe"]
    inner["it's"], inner["ok"] = noise(3000, "i8"), noise(3000, "?")
    path = save(tmp_path / "a.npy", records, version)
    expected = {
        "größe/ok": inner["ok"],
        "x": records["x"],
        "id": records["id"],
        "größe/it's": inner["it's"],
    }
    reader.check(expected, path, columns=expected)
    assert 'column "note" that holds strings' in reader.error(path)
    assert 'no column "y". It has "id", "x"' in reader.error(path, columns=["y"])


@pytest.mark.parametrize("order", "CF")
def test_a_gzipped_file_reads_the_same(reader, tmp_path, order):
    values = np.asarray(noise((30, 4), ">f8"), order=order)
    (tmp_path / "packed").write_bytes(gzip.compress(save(tmp_path / "a", values).read_bytes()))
    reader.check({"data": values}, "packed")


def test_a_header_from_python_2_reads(reader, tmp_path):
    header = "{'descr': [(u'a', '|u1')], 'fortran_order': False, 'shape': (4L,), }  \n"
    reader.check({"a": np.uint8(list(b"abcd"))}, with_header(tmp_path / "a", header))


@pytest.mark.parametrize(
    ("values", "cause"),
    [
        (np.array([[1], [1, 2]], object), "pickled Python objects"),
        (np.zeros(2, [("a", "f4"), ("b", "O")]), "pickled Python objects"),
        (np.array(["cat"]), "holds strings"),
        (np.zeros(2, "c8"), "holds complex numbers"),
        (np.zeros(2, "M8[ns]"), "holds dates or times"),
        (np.array(1.5), "holds a single value"),
        (np.zeros((4, 0)), "which are empty"),
        (np.zeros((2, 2), "f4,f4"), "structured array of 2 dimensions"),
    ],
)
def test_an_array_that_holds_no_samples_is_explained(reader, values, cause):
    np.save("a.npy", values)
    assert cause in reader.error("a.npy")


def test_an_npz_archive_is_explained(reader):
    np.savez("a.npz", x=noise(3))
    assert ".npz files are: unpack it" in reader.error("a.npz")


def test_a_file_cut_anywhere_or_saved_to_twice_is_refused(reader, tmp_path):
    whole = save(tmp_path / "a", noise(3)).read_bytes()
    for size in (1, 6, 9, 50, 128, len(whole) - 1):
        (tmp_path / "a").write_bytes(whole[:size])
        assert "is cut short" in reader.error("a")
    (tmp_path / "a").write_bytes(whole * 2)
    assert "has trailing bytes" in reader.error("a")


@pytest.mark.parametrize(
    ("descr", "shape", "cause"),
    [
        ("'<f4'", (10**9, 10**6), "4000000000000000 bytes, but 4 follow"),
        ("'<f4'", (2**62, 2**62), "no file could hold"),
        ("'<f4'", (10**30,), "damaged .npy header"),
        ("'<f4'", (-1,), "damaged .npy header"),
        ("'<f4'", (1,) * 33, "over the limit of 32"),
        ("[('a', '<f4', (1000000, 1000000))]", (1,), "over the limit of 1 GiB"),
        ("[('a', '<f4', (1000,))]", (2**57,), "no file could hold"),
        pytest.param("[" * 100_000, (1,), "damaged .npy header", id="deep"),
        pytest.param(" " * 300_000 + "'<f4'", (1,), "over the limit of 262144", id="long"),
    ],
)
def test_a_header_past_the_limits_is_refused_without_memory(reader, tmp_path, descr, shape, cause):
    header = f"{{'descr': {descr}, 'fortran_order': False, 'shape': {shape}}}"
    reader.limit_memory(64)
    assert cause in reader.error(with_header(tmp_path / "a", header))
