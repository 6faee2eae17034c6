"""Files that real NumPy wrote read back equal, or the message says why not."""

import gzip
import zipfile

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


@pytest.mark.parametrize("zip64", [False, True])
@pytest.mark.parametrize("savez", [np.savez, np.savez_compressed])
def test_the_arrays_of_an_npz_archive_are_columns(reader, monkeypatch, savez, zip64):
    if zip64:  # As for an archive of many gigabytes.
        monkeypatch.setattr(zipfile, "ZIP64_LIMIT", 10)
    records = np.zeros(700, [("a", "u1"), ("b", ">f4", (2,))])
    records["a"], records["b"] = noise(700, "u1"), noise((700, 2))
    arrays = {"x": noise((700, 300), ">f8"), "größe/y": np.asfortranarray(noise((700, 2, 3)))}
    savez("a.npz", **arrays, r=records)
    fields = {"r/a": records["a"], "r/b": records["b"]}
    reader.check(arrays | fields, "a.npz")
    reader.check(fields, "a.npz", columns=["r"])
    chosen = {"r/b": records["b"], "x": arrays["x"], "r/a": records["a"]}
    reader.check(chosen, "a.npz", columns=chosen)
    assert 'has no "r/c"' in reader.error("a.npz", columns=["r/c"])


@pytest.mark.parametrize(
    ("odd", "cause"),
    [
        (np.zeros(4), 'has 4 rows, but "good" has 3'),
        (np.array(1.5), "holds a single value"),
        (np.array(["a", "b", "c"]), "holds strings"),
        (np.array([[1], [], [2, 3]], object), "pickled Python objects"),
    ],
)
def test_an_archived_array_that_is_no_column_can_be_left_out(reader, odd, cause):
    np.savez("a.npz", good=noise(3), odd=odd)
    message = reader.error("a.npz")
    for part in ('"odd" in "a.npz"', cause, "OpenOptions::columns", '"good", "odd"'):
        assert part in message
    reader.check({"good": noise(3)}, "a.npz", columns=["good"])


def test_a_stored_array_is_read_in_place(reader):
    np.savez("a.npz", y=noise(800), x=noise((800, 500)))
    assert reader.dump("a.npz", columns=["x"], rows=[7])["bytes_read"] == 500 * 4


def test_a_damaged_npz_archive_is_refused(reader, tmp_path):
    np.savez_compressed("a.npz", x=noise(5000))
    whole = (tmp_path / "a.npz").read_bytes()
    checksum = zipfile.ZipFile("a.npz").infolist()[0].CRC.to_bytes(4, "little")
    for damaged in (whole[:-30], whole.replace(checksum, b"abcd")):
        (tmp_path / "a.npz").write_bytes(damaged)
        assert '"a.npz" is cut short or damaged' in reader.error("a.npz")


def test_a_sparse_matrix_is_named(reader):
    np.savez("a.npz", indices=[0], indptr=[0, 1], format="csr", shape=[1, 1], data=[1])
    assert "a sparse matrix of SciPy" in reader.error("a.npz")


@pytest.mark.parametrize("mebibytes", [63, 100])
@pytest.mark.parametrize("name", ["a.npy.gz", "a.npz"])
def test_a_compressed_array_past_the_memory_limit_names_both(reader, name, mebibytes):
    values = np.zeros(mebibytes << 20, "u1")
    if name == "a.npz":
        np.savez_compressed(name, x=values)
    else:
        with gzip.open(name, "wb", 1) as file:
            np.save(file, values)
    reader.limit_memory(64)
    message = reader.error(name, rows=[0])
    assert f'"{name}" is too large' in message
    assert f"`ulimit -d` limits the whole process to {64 << 20}" in message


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
