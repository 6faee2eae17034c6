"""Files that real h5py wrote read back equal, or the message says why not."""

import fcntl

import h5py
import numpy as np
import pytest

from support.datasets import Reader, noise
from support.paths import program

TYPES = [
    "?",
    "i1",
    "u1",
    *(
        order + code
        for order in "<>"
        for code in ("i2", "u2", "i4", "u4", "i8", "u8", "f2", "f4", "f8")
    ),
]
LAYOUTS = {
    "contiguous": {},
    "chunked": {"chunks": (16, 5, 7)},
    "tiled": {"chunks": (10, 2, 3)},
    "resizable": {"chunks": (500, 8, 7), "maxshape": (None, None, 7)},
    "gzip": {"chunks": (16, 5, 7), "compression": "gzip"},
    "gzip by sample": {"chunks": (1, 5, 7), "compression": "gzip"},
    "gzip, shuffled and tiled": {"chunks": (10, 2, 3), "compression": "gzip", "shuffle": True},
    "gzip as h5py chunks it": {"compression": "gzip", "shuffle": True},
    "checksummed": {"chunks": (10, 3, 7), "compression": "gzip", "fletcher32": True},
    "lzf": {"chunks": (16, 5, 7), "compression": "lzf"},
    "lzf, shuffled and checksummed": {"compression": "lzf", "shuffle": True, "fletcher32": True},
    "only shuffled": {"chunks": (10, 5, 4), "shuffle": True},
}


@pytest.fixture
def reader(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    return Reader(program("dump_dataset"), tmp_path)


def save(path, arrays, file_options=None, **options):
    with h5py.File(path, "w", **(file_options or {})) as file:
        for name, values in arrays.items():
            file.create_dataset(name, data=values, **options)
    return arrays


@pytest.mark.parametrize("libver", ["earliest", "latest"])
@pytest.mark.parametrize("layout", LAYOUTS)
def test_every_type_reads_back_in_every_layout(reader, layout, libver):
    arrays = {f"{index:02}": noise((101, 5, 7), code) for index, code in enumerate(TYPES)}
    reader.check(save("a.h5", arrays, {"libver": libver}, **LAYOUTS[layout]), "a.h5")


@pytest.mark.parametrize("options", [{}, {"compression": "gzip", "shuffle": True}])
def test_a_file_is_known_by_content_even_behind_a_user_block(reader, options):
    arrays = save("a.npy", {"y": noise(5000, "i8")}, {"userblock_size": 1024}, **options)
    reader.check(arrays, "a.npy")


def test_a_compact_dataset_and_an_enumeration_read_back(reader):
    values = noise((9, 2), "i2")
    with h5py.File("a.h5", "w") as file:
        compact = h5py.h5p.create(h5py.h5p.DATASET_CREATE)
        compact.set_layout(h5py.h5d.COMPACT)
        file.create_dataset("x", data=values, dcpl=compact)
        assert file["x"].id.get_create_plist().get_layout() == h5py.h5d.COMPACT
        file.create_dataset(
            "y", data=np.arange(9) % 2, dtype=h5py.enum_dtype({"cat": 0, "dog": 1}, ">i2")
        )
    reader.check({"x": values, "y": np.int16(np.arange(9) % 2)}, "a.h5")


@pytest.mark.parametrize("options", [{}, {"shuffle": True}, {"scaleoffset": 0}])
def test_lzf_chunks_that_shrink_read_back(reader, options):
    arrays = save(
        "a.h5", {"x": np.arange(60_000).reshape(-1, 6) // 50}, compression="lzf", **options
    )
    with h5py.File("a.h5") as file:
        assert file["x"].id.get_chunk_info(0).filter_mask == 0
    reader.check(arrays, "a.h5")


@pytest.mark.parametrize("shape", [(300,), (300, 2)])
@pytest.mark.parametrize("note", ["S3", h5py.string_dtype()])
@pytest.mark.parametrize(
    "options", [{}, {"chunks": True}, {"compression": "gzip", "shuffle": True}]
)
def test_the_fields_of_records_are_columns(reader, shape, note, options):
    inner = [("n", ">i8"), ("ok", "?")]
    fields = [("id", "u1"), ("note", note), ("x", ">f4", (2, 3)), ("in", inner)]
    records = np.zeros(shape, np.dtype(fields, align=True))
    records["note"] = b"ab"
    expected = {
        "r/id": records["id"],
        "r/x": records["x"],
        "r/in/n": records["in"]["n"],
        "r/in/ok": records["in"]["ok"],
    }
    for seed, values in enumerate(expected.values()):
        values[:] = noise(values.shape, values.dtype, seed)
    save("a.h5", {"r": records}, **options)
    reader.check(expected, "a.h5", columns=["r/id", "r/x", "r/in"])
    assert 'no "r/y". That dataset has "r/id", "r/note"' in reader.error("a.h5", columns=["r/y"])
    if len(shape) == 1:
        found = reader.dump("a.h5")["columns"]
        assert [column["name"] for column in found] == ["r/id", "r/note", *list(expected)[1:]]
        assert found[1]["values"] == ["ab"] * 300


@pytest.mark.parametrize("options", [{}, {"compression": "gzip", "shuffle": True}])
def test_a_type_that_is_an_array_adds_dimensions(reader, options):
    values = noise((50, 2, 3))
    with h5py.File("a.h5", "w") as file:
        file.create_dataset("x", (50,), np.dtype(("f4", (2, 3))), **options)[:] = values
    reader.check({"x": values}, "a.h5")


@pytest.mark.parametrize("compression", [None, "gzip", "lzf"])
def test_strings_are_text_and_rows_of_varying_length_are_lists(reader, compression):
    texts = ["", "größe", "a b ", "x" * 9] * 50
    lists = [np.arange(row % 4, dtype="i2") + row for row in range(200)]
    with h5py.File("a.h5", "w") as file:
        file.create_dataset("fixed", data=np.char.encode(texts), compression=compression)
        file.create_dataset("free", data=texts, dtype=h5py.string_dtype(), compression=compression)
        ragged = file.create_dataset(
            "lists", (200,), h5py.vlen_dtype("i2"), compression=compression
        )
        for row, items in enumerate(lists):
            ragged[row] = items
    rows = [199, 1, 0, 1, 102, 4]
    fixed, free, ragged = reader.dump("a.h5", rows=rows)["columns"]
    assert fixed["values"] == [texts[row] for row in rows]
    assert free["values"] == [texts[row] for row in rows]
    assert ragged["type"] == "list of int16"
    assert ragged["values"] == [[item.tobytes().hex() for item in lists[row]] for row in rows]


def test_a_string_that_is_not_utf8_is_refused(reader):
    save("a.h5", {"x": np.array([b"ok", b"gr\xf6\xdfe"])})
    assert '"x" has a string in row 1 that is not UTF-8' in reader.error("a.h5")


@pytest.mark.parametrize("libver", ["earliest", "latest"])
@pytest.mark.parametrize("layout", ["chunked", "tiled", "resizable", "gzip", "lzf"])
@pytest.mark.parametrize("written", [np.s_[:500], np.s_[500:], np.s_[::1000]], ids=str)
def test_a_chunk_that_was_never_written_is_refused(reader, libver, layout, written):
    with h5py.File("a.h5", "w", libver=libver) as file:
        file.create_dataset("x", (1001, 5, 7), "f4", **LAYOUTS[layout])[written] = 1
    assert "that was never written" in reader.error("a.h5", rows=[0])


@pytest.mark.parametrize("dtype", ["i4", h5py.string_dtype()])
@pytest.mark.parametrize("compression", [None, "gzip"])
def test_a_gap_among_many_chunks_is_refused_when_it_is_read(reader, dtype, compression):
    values = np.full(5000, 1 if dtype == "i4" else "a", dtype)
    with h5py.File("a.h5", "w") as file:
        x = file.create_dataset("x", (5000,), dtype, chunks=(1,), compression=compression)
        x[:4001], x[4002:] = values[:4001], values[4002:]
    assert reader.dump("a.h5", rows=[0])["size"] == 5000
    assert '"x" has a chunk at row 4001 that was never written' in reader.error("a.h5", rows=[4001])


@pytest.mark.parametrize(
    ("attributes", "cause"),
    [
        ({"MATLAB_class": np.bytes_("double")}, "is a MATLAB array"),
        ({"scale_factor": 0.01}, "packed by netCDF's conventions"),
        ({"add_offset": np.float32([273.15])}, "packed by netCDF's conventions"),
        ({"_Unsigned": np.bytes_("true")}, "packed by netCDF's conventions"),
    ],
)
def test_values_that_a_convention_changes_are_refused(reader, attributes, cause):
    save("a.h5", {"x": noise((3, 4), "i2")})
    with h5py.File("a.h5", "a") as file:
        file["x"].attrs.update(attributes)
    assert cause in reader.error("a.h5")


def save_netcdf(values, attributes, **options):
    """With the marks that the netCDF library leaves."""
    with h5py.File("a.nc", "w") as file:
        file.attrs["_NCProperties"] = np.bytes_("version=2")
        dimension = file.create_dataset("n", (len(values),), ">f4")
        dimension.make_scale("This is a netCDF dimension but not a netCDF variable.         3")
        file.create_dataset("x", data=values, **options).attrs.update(attributes)


@pytest.mark.parametrize(
    ("values", "attributes", "fill"),
    [
        (np.float32([1, 2, 3]), {"_FillValue": np.nan, "scale_factor": 1, "add_offset": 0.0}, None),
        (np.int16([1, -32767, 3]), {"_FillValue": np.int16(-1)}, -1),
        (np.uint8([0, 255, 3]), {"missing_value": -9999}, 255),
    ],
)
def test_a_netcdf_variable_with_nothing_missing_reads_back(reader, values, attributes, fill):
    save_netcdf(values, attributes, fillvalue=fill)
    reader.check({"x": values}, "a.nc")


@pytest.mark.parametrize(
    ("values", "attributes", "fill"),
    [
        (np.array([1, -9, 3], ">i2"), {"_FillValue": np.int16(-9)}, -9),
        (np.float32([1, 1e20, 3]), {"missing_value": [-1.0, 1e20]}, None),
        (np.int32([1, -2147483647, 3]), {}, -2147483647),
    ],
)
def test_what_netcdf_marks_as_missing_is_null(reader, values, attributes, fill):
    save_netcdf(values, attributes, fillvalue=fill)
    (column,) = reader.dump("a.nc")["columns"]
    assert column["values"] == [values[0].tobytes().hex(), None, values[2].tobytes().hex()]


def test_unwritten_chunks_hold_a_chosen_fill_value_and_raw_ones_are_not_inflated(reader):
    with h5py.File("a.h5", "w") as file:
        x = file.create_dataset("x", (12,), "i4", chunks=(4,), compression="gzip", fillvalue=-1)
        x[4:8] = 7
        x.id.write_direct_chunk((8,), np.int32([1, 2, 3, 4]).tobytes(), filter_mask=1)
    reader.check({"x": np.int32([-1] * 4 + [7] * 4 + [1, 2, 3, 4])}, "a.h5")


@pytest.mark.parametrize("options", [{}, {"compression": "gzip"}])
def test_columns_are_named_by_path_through_groups_and_links(reader, tmp_path, options):
    far = save("far.h5", {"pad": noise(99), "z": noise(9, seed=1)}, **options)["z"]
    near = save("a.h5", {"train/größe/x": noise((9, 2))}, **options)["train/größe/x"]
    with h5py.File("a.h5", "a") as file:
        file["external"] = h5py.ExternalLink("far.h5", "z")
        file["soft"] = h5py.SoftLink("/train/größe/x")
        file["train/loop"] = file["train"]
    reader.check({"external": far, "soft": near, "train/größe/x": near}, "a.h5")
    reader.check({"/soft": near, "external": far}, "a.h5", columns=["/soft", "external"])
    (tmp_path / "far.h5").unlink()
    assert '"external": HDF5 cannot open it, or what it links to' in reader.error("a.h5")


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"data": [[b"a", b"b"]] * 3}, "several strings or lists in each row"),
        ({"data": np.zeros(3, "V4")}, "values of an unusual type"),
        ({"data": 1.5}, "is a single value"),
        ({"data": h5py.Empty("f4")}, "is a single value"),
        ({"data": np.zeros(4)}, '"good" has 3 rows, but "odd" has 4'),
        ({"data": np.zeros((3, 0))}, "which are empty"),
        (
            {"data": np.zeros(3), "compression": 32123, "allow_unknown_filter": True},
            "(number 32123), which this HDF5 library lacks",
        ),
        ({"shape": (3,), "dtype": "f4"}, "no values were written"),
        ({"shape": (3,), "dtype": "f4", "chunks": (2,)}, "no values were written"),
        ({"data": np.zeros(3), "external": "odd.raw"}, "raw files outside"),
        ({"shape": (3, 2**40), "dtype": "f4", "chunks": (1, 8)}, "over the limit of 1 GiB"),
        ({"shape": (2**40, 2**20), "dtype": "u1", "chunks": (1, 8)}, "no file could hold"),
    ],
)
def test_a_dataset_that_is_no_column_is_explained_and_can_be_left_out(reader, options, cause):
    arrays = save("a.h5", {"good": noise(3)})
    with h5py.File("a.h5", "a") as file:
        file.create_dataset("odd", **options)
    message = reader.error("a.h5")
    for part in ('"a.h5"', cause, "OpenOptions::columns", '"good", "odd"'):
        assert part in message
    reader.check(arrays, "a.h5", columns=["good"])


@pytest.mark.parametrize("name", ["y", "train", "no/such/x", ""])
def test_a_wrong_column_lists_the_datasets(reader, name):
    save("a.h5", {"train/x": noise(3)})
    message = reader.error("a.h5", columns=[name])
    assert f'no dataset "{name}"' in message
    assert '"train/x"' in message


def test_groups_past_the_limit_need_their_columns_named(reader):
    name = "g/" * 40 + "x"
    arrays = save("a.h5", {name: noise(3)})
    assert "over 32 deep" in reader.error("a.h5")
    reader.check(arrays, "a.h5", columns=[name])


def test_a_file_without_datasets_or_cut_short_is_refused(reader, tmp_path):
    save("none.h5", {})
    assert "holds no datasets" in reader.error("none.h5")
    save("a.h5", {"x": noise(1000)})
    (tmp_path / "cut.h5").write_bytes((tmp_path / "a.h5").read_bytes()[:-1])
    assert "truncated" in reader.error("cut.h5")


@pytest.mark.parametrize("layout", ["contiguous", "chunked", "gzip", "checksummed"])
def test_a_file_cut_after_opening_is_an_error_and_never_zeros(reader, tmp_path, layout):
    save("a.h5", {"x": noise((500, 5, 7))}, **LAYOUTS[layout])
    size = (tmp_path / "a.h5").stat().st_size
    assert "has changed while in use" in reader.error("a.h5", cut=size - 9)


def test_only_the_chunks_of_the_rows_asked_for_are_unpacked(reader, tmp_path):
    x = save("a.h5", {"x": noise((64, 5, 7))}, **LAYOUTS["gzip"])["x"]
    with h5py.File("a.h5") as file:
        second = file["x"].id.get_chunk_info(1)
    with (tmp_path / "a.h5").open("r+b") as file:
        file.seek(second.byte_offset + second.size // 2)
        file.write(b"damage")
    assert np.array_equal(reader.columns("a.h5", rows=[40, 15, 32])["x"], x[[40, 15, 32]])
    assert '"x" is unreadable near row 16' in reader.error("a.h5", rows=[20])


def test_chunks_that_unpack_to_more_than_memory_pass_through_a_bounded_cache(reader):
    rows, chunks = 2**20, 128  # 512 MiB
    with h5py.File("a.h5", "w") as file:
        x = file.create_dataset("x", (rows * chunks,), "i4", chunks=(rows,), compression="gzip")
        x[:rows] = 7
        _, packed = x.id.read_direct_chunk((0,))
        for index in range(1, chunks):
            x.id.write_direct_chunk((index * rows,), packed)
    reader.limit_memory(256)
    assert list(reader.columns("a.h5", rows=range(5, rows * chunks, rows))["x"]) == [7] * chunks


@pytest.mark.parametrize("layout", ["contiguous", "gzip"])
def test_a_locked_file_is_read(reader, tmp_path, monkeypatch, layout):
    monkeypatch.delenv("HDF5_USE_FILE_LOCKING", raising=False)
    arrays = save("a.h5", {"x": noise((20, 5, 7))}, **LAYOUTS[layout])
    with (tmp_path / "a.h5").open("rb") as file:
        fcntl.flock(file, fcntl.LOCK_EX)
        reader.check(arrays, "a.h5")


def save_virtual(path, shape, mappings):
    layout = h5py.VirtualLayout(shape, "f4")
    for where, source in mappings:
        layout[where] = source
    with h5py.File(path, "w") as file:
        file.create_virtual_dataset("x", layout)


@pytest.fixture
def sources(reader):
    a = save("a.h5", {"x": noise((6, 3), seed=1)})["x"]
    b = save("b.h5", {"x": noise((6, 3), seed=2)}, compression="gzip")["x"]
    return a, b, *(h5py.VirtualSource(name, "x", (6, 3)) for name in ("a.h5", "b.h5"))


def test_a_virtual_dataset_joins_or_stacks_its_sources_wherever_they_move(
    reader, tmp_path, sources
):
    a, b, from_a, from_b = sources
    save_virtual("joined.h5", (9, 3), [(np.s_[3:], from_a), (np.s_[:3], from_b[2:5])])
    save_virtual("stacked.h5", (2, 6, 3), [(0, from_a), (1, from_b)])
    (tmp_path / "moved").mkdir()
    for path in tmp_path.glob("*.h5"):
        path.rename(tmp_path / "moved" / path.name)
    reader.check({"x": np.concatenate([b[2:5], a])}, "moved/joined.h5")
    reader.check({"x": np.stack([a, b])}, "moved/stacked.h5")


def test_a_virtual_dataset_joins_records_with_text(reader):
    records = np.array([(1, b"a"), (2, b"bc")], [("n", "u1"), ("s", "S2")])
    save("a.h5", {"x": records})
    layout = h5py.VirtualLayout((4,), records.dtype)
    layout[:2] = layout[2:] = h5py.VirtualSource("a.h5", "x", (2,))
    with h5py.File("v.h5", "w") as file:
        file.create_virtual_dataset("x", layout)
    numbers, texts = reader.dump("v.h5")["columns"]
    assert numbers["hex"] == "01020102"
    assert texts["values"] == ["a", "bc", "a", "bc"]


def test_what_a_virtual_dataset_lacks_is_never_zeros(reader, tmp_path, sources):
    *_, from_a, from_b = sources
    save_virtual("gap.h5", (13, 3), [(np.s_[:6], from_a), (np.s_[7:], from_b)])
    assert "row 6 has no source" in reader.error("gap.h5")
    save_virtual("narrow.h5", (6, 4), [(np.s_[:, :3], from_a)])
    assert "not mapped as a run of whole rows" in reader.error("narrow.h5")

    save_virtual("v.h5", (12, 3), [(np.s_[:6], from_a), (np.s_[6:], from_b)])
    save("b.h5", {"x": noise((5, 3))})
    assert '"b.h5", but' in reader.error("v.h5")
    save("b.h5", {"other": noise((6, 3))})
    assert '"b.h5", but HDF5 cannot open it' in reader.error("v.h5")
    (tmp_path / "b.h5").unlink()
    assert '"b.h5", but that file is missing' in reader.error("v.h5")
