"""A file's format is told by its content, and one that Baton does not read is named."""

import bz2
import gzip
import io
import lzma
import pickle
import sqlite3
import struct
import tarfile
import zipfile
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

from support.datasets import Reader
from support.idx import idx_bytes
from support.paths import program


@pytest.fixture
def reader(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    return Reader(program("dump_dataset"), tmp_path)


def zipped(name, contents=b"x"):
    out = io.BytesIO()
    with zipfile.ZipFile(out, "w") as archive:
        archive.writestr(name, contents)
    return out.getvalue()


def tarred(name, kind):
    out = io.BytesIO()
    with tarfile.open(fileobj=out, mode="w", format=kind) as archive:
        archive.addfile(tarfile.TarInfo(name))
    return out.getvalue()


def image(kind):
    out = io.BytesIO()
    Image.new("RGB", (4, 4)).save(out, kind)
    return out.getvalue()


def database():
    connection = sqlite3.connect(":memory:")
    connection.execute("create table t (x)")
    return connection.serialize()


TENSOR = b'{"x":{"dtype":"U8","shape":[1],"data_offsets":[0,1]}}'
PARQUET = b"PAR1\x15\x04\x15\x10" + bytes(20) + b"PAR1"
ARROW_STREAM = b"\xff\xff\xff\xff" + struct.pack("<II", 120, 16) + bytes(116)
BINARY = [
    ("a tar archive", tarred("sample-with-a-long-name-0001.jpg", tarfile.PAX_FORMAT)),
    ("a tar archive", tarred("0.cls", tarfile.GNU_FORMAT)),
    ("torch.save", zipped("archive/data.pkl")),
    ("Excel workbook", zipped("[Content_Types].xml")),
    ("OpenDocument", zipped("mimetype", b"application/vnd.oasis.opendocument.spreadsheet")),
    ("a zip archive", zipped("a.csv")),
    *(("pickle", pickle.dumps({"x": [1, 2], "y": [3, 4]}, protocol)) for protocol in (0, 2, 3, 5)),
    ("pickle", pickle.dumps(np.zeros(3), 3)),
    ("safetensors", struct.pack("<Q", len(TENSOR)) + TENSOR + b"\1"),
    ("TFRecord", bytes.fromhex("0000000000000000 29039807 d8ea82a2")),
    ("SQLite", database()),
    ("Avro", b"Obj\1\4\x16avro.schema"),
    ("Feather", b"FEA1" + bytes(12)),
    ("MATLAB", b"MATLAB 5.0 MAT-file, Platform: posix".ljust(124) + b"\0\1IM"),
    ("classic netCDF", b"CDF\1" + bytes(28)),
    ("bzip2", bz2.compress(b"a,b\n1,2\n")),
    ("xz", lzma.compress(b"a,b\n1,2\n")),
    *((f"a {kind} image", image(kind)) for kind in ("PNG", "JPEG", "GIF")),
]
TEXT = [
    ("JSON Lines of arrays", "[2004, 3935, 1583]\n[397, 293, 3356]\n"),
    ("JSON Lines of arrays", '["a]", "\\"", 1]\r\n["b", "", 2]\r\n' * 2000),
    ("one JSON array", '[{"x":0.1,"y":2},{"x":0.3,"y":4}]'),
    ("one JSON array", ' [\n  {\n    "x": 1\n  },\n  {\n    "x": 2\n  }\n]\n'),
    ("one JSON array", "[" + "[1, 2],\n" * 5000 + "[1, 2]]"),
    ("LIBSVM", "-1 1:0.288 2:0.413\n1 1:0.627 7:1e-3\n" * 2000),
    ("LIBSVM", "# Column indices are zero-based\n2 qid:1 0:1 3:5 # doc\n0\n1,3 2:1\n"),
    ("ARFF", "% Iris\n\n@RELATION iris\n@attribute x real\n@data\n1\n2\n"),
    ("Matrix Market", "%%MatrixMarket matrix coordinate real general\n2 2 1\n1 1 5\n"),
    ("XML", "<rows>\n<row>1,2</row>\n</rows>\n"),
    ("web page", "\n<!DOCTYPE html>\n<title>Not found</title>"),
    ("Git LFS pointer", "version https://git-lfs.github.com/spec/v1\nsize 5\n"),
]


def as_tokens(reader, name):
    return reader.error(name, type="uint16", sequence_length=1)


@pytest.mark.parametrize(("name", "contents"), BINARY, ids=[name for name, _ in BINARY])
def test_a_binary_format_is_named(reader, name, contents):
    Path("a").write_bytes(contents)
    Path("b").write_bytes(gzip.compress(contents))
    assert name in reader.error("a")
    assert name in reader.error("b")
    assert name in as_tokens(reader, "a")


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
@pytest.mark.parametrize(("name", "text"), TEXT, ids=[name for name, _ in TEXT])
def test_text_that_is_no_table_is_named(reader, name, text, encoding):
    Path("a").write_bytes(text.encode(encoding))
    assert name in reader.error("a")
    assert name in as_tokens(reader, "a")


@pytest.mark.parametrize(
    ("name", "contents"),
    [("a.orc", b"ORC\x0a\x06" + bytes(11)), ("a.TIF", image("TIFF"))],
    ids=["ORC", "TIFF"],
)
def test_a_short_signature_counts_for_tokens_with_its_extension(reader, name, contents):
    Path(name).write_bytes(contents)
    assert name[2:].upper() in reader.error(name)
    assert name[2:].upper() in as_tokens(reader, name)


@pytest.mark.parametrize(
    ("name", "contents"),
    [
        ("a Parquet file", PARQUET),
        ("an Arrow file", b"ARROW1\0\0" + ARROW_STREAM),
        ("an Arrow stream", ARROW_STREAM),
        ("an .npz archive", zipped("x.npy")),
    ],
    ids=["Parquet", "Arrow file", "Arrow stream", "npz"],
)
def test_a_format_that_is_read_in_place_is_neither_gzipped_nor_tokens(reader, name, contents):
    Path("a").write_bytes(contents)
    Path("b").write_bytes(gzip.compress(contents))
    assert f"is {name}. Use Dataset::open" in as_tokens(reader, "a")
    assert f"is {name}, but gzipped: unpack it" in reader.error("b")
    assert "compressed with gzip" in as_tokens(reader, "b")


@pytest.mark.parametrize(
    ("name", "contents"),
    [
        ("an IDX file", idx_bytes(np.zeros((4, 2), "u1"))),
        ("JSON Lines", b'{"text": "a (b)"}\n{"text": "c"}\n'),
        ("JSON Lines", '\n {"x": NaN, "y": [1]}\r\n'.encode("utf-16")),
        ("JSON Lines", b'{\n  "text": "a"\n},\n'),
        ("text", b"x,y\n1,2\n3,4\n5,6\n"),
        ("text", "Größe und Gewicht der Proben, in Gramm\n".encode("cp1252")),
        ("text", ("日本語の文章です。\n" * 2000).encode()),
        ("text", b"{id},{x}\n1,2\n3,4\n5,6\n"),
    ],
    ids=range(8),
)
def test_tokens_refuses_what_open_reads(reader, name, contents):
    Path("a").write_bytes(contents)
    assert f'"a" is {name}. ' in as_tokens(reader, "a")


@pytest.mark.parametrize(
    "first",
    [
        "[m]",
        "[1] mass",
        "[0 10)",
        "{id}",
        "{a:b}",
        "PAR1",
        "ARROW1",
        "BZh9",
        "ORC",
        "<DATE>",
        "<!>",
        "@relation",
    ],
)
def test_a_table_whose_first_cell_starts_as_another_format_does_is_read(reader, first):
    Path("a").write_text(f"{first},y\n1,2\n3,5\n")
    reader.check({first: np.int64([1, 3]), "y": np.int64([2, 5])}, "a")


@pytest.mark.parametrize("text", ["[0],[1]\n1,2\n3,5\n", "1 12:30 2\n3 9:05 5\n"])
def test_a_table_with_brackets_or_times_of_day_is_read(reader, text):
    Path("a").write_text(text)
    assert reader.dump("a")["size"] == 2
