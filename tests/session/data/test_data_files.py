"""Patterns and lists, and what holds for a data file of any format."""

import os
import resource

import h5py
import numpy as np
import pytest

from support.datasets import Reader, noise
from support.idx import idx_bytes
from support.paths import program

FORMATS = ["npy", "idx", "hdf5"]


@pytest.fixture
def reader(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    return Reader(program("dump_dataset"), tmp_path)


def save(path, values, kind="npy"):
    path.parent.mkdir(exist_ok=True)
    if kind == "idx":
        path.write_bytes(idx_bytes(values))
    elif kind == "npy":
        with path.open("wb") as file:
            np.save(file, values)
    else:
        with h5py.File(path, "w") as file:
            file.create_dataset("data", data=values, compression="gzip" if kind == "gzip" else None)
    return values


def test_a_list_joins_files_of_any_format_in_the_order_given(reader, tmp_path):
    kinds = [*FORMATS, "gzip"]
    parts = [save(tmp_path / kind, noise((5 + n, 2), seed=n), kind) for n, kind in enumerate(kinds)]
    save(tmp_path / "none", noise((0, 2)))
    reader.check({"data": np.concatenate([*parts, parts[0]])}, "none", *kinds, "none", "npy")


def test_a_pattern_takes_files_in_the_order_of_their_numbers_and_bytes(reader, tmp_path):
    names = ["a-b/1.npy", "a/2.npy", "a/10.npy", "a/B.npy", "a/a.npy", "a/é.npy"]
    for number in (3, 0, 5, 1, 4, 2):
        save(tmp_path / names[number], np.int32([number]))
    save(tmp_path / "a/.hidden.npy", np.int32([-1]))
    (tmp_path / "a/folder.npy").mkdir()
    (tmp_path / "a.txt").touch()
    reader.check({"data": np.arange(6, dtype="i4")}, "a*/*.npy")
    reader.check({"data": np.int32([1, 4])}, tmp_path / "a/[0-9a-z].np?")


def test_a_name_that_exists_is_no_pattern(reader, tmp_path):
    save(tmp_path / "run1/a1.npy", noise(2, seed=1))
    values = save(tmp_path / "run[1]/a[1].npy", noise(3))
    reader.check({"data": values}, "run[1]/a[1].npy")
    reader.check({"data": values}, "run[1]/*.npy")


def test_finding_no_file_is_an_error(reader, tmp_path):
    save(tmp_path / "a.npy", noise(3))
    assert f'no file matches "b*.npy" in "{tmp_path}"' in reader.error("a.npy", "b*.npy")
    assert "no file matches" in reader.error("nowhere/*.npy")
    assert "each level of folders" in reader.error("**/*.npy")
    assert "list of files is empty" in reader.error()
    (tmp_path / "b.npy").symlink_to("gone")
    assert "broken link" in reader.error("*.npy")


def test_files_whose_columns_differ_are_named(reader, tmp_path):
    save(tmp_path / "a", noise((3, 2)))
    save(tmp_path / "b", noise((3, 2), "f8"))
    save(tmp_path / "c", noise((3, 5)))
    save(tmp_path / "d", np.ones(3, [("y", "u1"), ("data", "f4", 2)]))
    assert 'float32[2] in "a", but float64[2] in "b"' in reader.error("a", "a", "b")
    assert 'float32[2] in "a", but float32[5] in "c"' in reader.error("a", "c")
    for pair in ("ad", "da"):
        assert '"d" has the column "y", but "a" does not' in reader.error(*pair)
    assert reader.dump("a", "d", columns=["data"])["size"] == 6
    assert '"data" twice' in reader.error("a", columns=["data", "data"])


def test_columns_are_joined_by_name(reader, tmp_path):
    save(tmp_path / "a", np.array([(1, 2)], [("x", "u1"), ("y", "u1")]))
    save(tmp_path / "b", np.array([(4, 3)], [("y", "u1"), ("x", "u1")]))
    reader.check({"x": np.uint8([1, 3]), "y": np.uint8([2, 4])}, "a", "b")


@pytest.mark.parametrize(("kind", "count"), [("npy", 3000), ("hdf5", 300), ("gzip", 300)])
def test_many_files_need_few_descriptors(reader, tmp_path, kind, count):
    values = noise((count, 2))
    for number, part in enumerate(values):
        save(tmp_path / f"{number:04}", part, kind)
    reader.limits[resource.RLIMIT_NOFILE] = 32
    reader.check({"data": values.ravel()}, "*")


@pytest.mark.parametrize("kind", [*FORMATS, "tokens"])
def test_a_file_far_larger_than_memory_is_read_in_place(reader, tmp_path, kind):
    shape = (2**30 + 7, 64)  # 64 GiB, nearly all of it a hole.
    last = noise((1, 64), "u1")
    path, flags = tmp_path / "huge", {}
    if kind == "hdf5":
        with h5py.File(path, "w") as file:
            file.create_dataset("data", shape, "u1")[-1] = last
    else:
        with path.open("wb") as file:
            if kind == "npy":
                header = {"descr": "|u1", "fortran_order": False, "shape": shape}
                np.lib.format.write_array_header_1_0(file, header)
            elif kind == "idx":
                file.write(b"\0\0\x08\2" + np.array(shape, ">u4").tobytes())
            else:
                flags = {"type": "uint8", "sequence_length": 64}
            file.seek((shape[0] - 1) * 64, os.SEEK_CUR)
            file.write(last.tobytes())
    reader.limit_memory(64)
    found = reader.columns(path, rows=[shape[0] - 1, 2**29], **flags)["data"]
    assert np.array_equal(found, [last[0], np.zeros(64)])
    path.unlink()


@pytest.mark.parametrize("kind", FORMATS)
def test_a_rank_reads_only_its_own_samples(reader, tmp_path, kind):
    share = save(tmp_path / "a", noise((800, 500)), kind).nbytes // 4
    # The count includes one look at the file's header.
    assert share <= reader.dump("a", ranks=4)["bytes_read"] < share + 500 * 4


@pytest.mark.parametrize("order", "CF")
def test_a_file_cut_after_opening_is_an_error(reader, tmp_path, order):
    save(tmp_path / "a", np.asarray(noise((5000, 3)), order=order))
    assert "it had 60128 bytes, and now has 4096" in reader.error("a", cut=4096)
