"""Token files are cut into sequences, and nothing but tokens is taken for one."""

import gzip
import struct
from pathlib import Path

import h5py
import numpy as np
import pytest

from support.datasets import Reader, noise
from support.paths import program


@pytest.fixture
def reader(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    return Reader(program("dump_dataset"), tmp_path)


def windows(tokens, length, stride):
    return np.lib.stride_tricks.sliding_window_view(tokens, length)[::stride]


@pytest.mark.parametrize(("length", "stride"), [(8, None), (9, 8), (4, 1), (3, 10), (1003, 1)])
@pytest.mark.parametrize("name", ["uint16", "int32"])
def test_tokens_are_cut_into_sequences(reader, name, length, stride):
    tokens = noise(1003, name)
    tokens[0] = 0x8B1F  # As gzip starts.
    tokens.tofile("a.bin")
    np.save("a.npy", tokens.astype(tokens.dtype.newbyteorder(">")))
    expected = {"data": windows(tokens, length, stride or length)}
    flags = {"sequence_length": length} | ({"stride": stride} if stride else {})
    reader.check(expected, "a.bin", type=name, **flags)
    reader.check(expected, "a.npy", **flags)


def test_no_sequence_spans_two_files_or_takes_in_a_header(reader, tmp_path):
    parts = [noise(count, "u2", count) for count in (11, 2, 8)]
    for number, part in enumerate(parts):
        (tmp_path / f"{number}.bin").write_bytes(b"header!" + part.tobytes())
    expected = np.concatenate([windows(parts[0], 4, 4), windows(parts[2], 4, 4)])
    reader.check({"data": expected}, "*.bin", type="uint16", sequence_length=4, header_bytes=7)


@pytest.mark.parametrize(
    ("name", "flags", "cause"),
    [
        ("a.bin", {}, "Set TokenOptions::type"),
        ("a.bin", {"type": "uint32"}, "has 10 bytes, which is not a header of 0 and then whole"),
        ("a.bin", {"type": "uint16", "header_bytes": 12}, "not a header of 12"),
        ("a.bin", {"type": "float32"}, "the tokens' integer type"),
        ("a.bin", {"type": "uint16", "sequence_length": 6}, "too few tokens for a sequence of 6"),
        ("a.bin", {"type": "uint16", "sequence_length": 0}, "sequence_length is 0"),
        ("a.bin", {"type": "uint16", "sequence_length": 2**62}, "from 1 to 134217728"),
        ("a.bin", {"type": "uint16", "stride": 0}, "stride is 0"),
        ("a.bin.gz", {"type": "uint8"}, "is compressed"),
        ("a.h5", {"type": "uint8"}, "is an HDF5 file"),
        ("a.npy", {"type": "int32"}, "holds uint16, but TokenOptions::type is int32"),
        ("rows.npy", {}, "integers in one dimension"),
    ],
)
def test_tokens_that_cannot_be_right_are_refused(reader, tmp_path, name, flags, cause):
    tokens = noise(5, "u2")
    np.save("a.npy", tokens)
    tokens.tofile("a.bin")
    (tmp_path / "a.bin.gz").write_bytes(gzip.compress(tokens.tobytes()))
    with h5py.File("a.h5", "w", userblock_size=512) as file:
        file["data"] = tokens
    np.save("rows.npy", noise((5, 2), "u2"))
    assert cause in reader.error(name, **({"sequence_length": 2} | flags))


def save_megatron(prefix, tokens, code, has_documents=True):
    lengths = np.int32([3, len(tokens) - 3])
    header = b"MMIDIDX\0\0" + struct.pack("<QBQ", 1, code, 2)
    body = lengths.tobytes() + np.int64([0, 3 * tokens.itemsize]).tobytes()
    if has_documents:
        body = struct.pack("<Q", 3) + body + np.int64([0, 1, 2]).tobytes()
    Path(f"{prefix}.idx").write_bytes(header + body)
    tokens.tofile(f"{prefix}.bin")
    return tokens


def save_llmc(name, tokens, magic=20240520, version=1):
    header = np.int32([magic, version, len(tokens)] + [0] * 253)
    Path(name).write_bytes(header.tobytes() + tokens.tobytes())
    return tokens


@pytest.mark.parametrize("has_documents", [True, False], ids=["Megatron", "fairseq"])
@pytest.mark.parametrize(("name", "code"), [("uint16", 8), ("int32", 4), ("int64", 5)])
def test_an_index_gives_the_type_and_is_no_data(reader, name, code, has_documents):
    parts = [save_megatron(n, noise(12, name, n), code, has_documents) for n in range(2)]
    expected = {"data": np.concatenate(parts).reshape(-1, 4)}
    for files in (["*"], ["*.bin"], ["*.idx"], ["0.idx", "./0.bin", "1.idx"]):
        reader.check(expected, *files, sequence_length=4)
    reader.check(expected, "*", sequence_length=4, type=name)


@pytest.mark.parametrize(
    ("name", "magic", "version"), [("uint16", 20240520, 1), ("uint32", 20240801, 7)]
)
def test_an_llmc_header_gives_the_type_and_is_no_data(reader, name, magic, version):
    expected = {"data": save_llmc("a.bin", noise(12, name), magic, version).reshape(-1, 4)}
    for flags in ({}, {"type": name}, {"type": name, "header_bytes": 1024}):
        reader.check(expected, "a.bin", sequence_length=4, **flags)


def test_wider_tokens_than_an_llmc_header_says_need_their_type(reader):
    expected = {"data": save_llmc("a.bin", noise(12, "u4")).reshape(-1, 4)}
    assert "says 12 uint16 tokens, which makes 1048" in reader.error("a.bin", sequence_length=4)
    reader.check(expected, "a.bin", sequence_length=4, type="uint32")


@pytest.mark.parametrize(
    ("name", "flags", "cause"),
    [
        ("m.bin", {"type": "uint16"}, "holds int32 by its Megatron index, but"),
        ("m.idx", {"header_bytes": 4}, "from byte 0 by its Megatron index, but"),
        ("c.bin", {"type": "uint32"}, "holds uint16 by its llm.c header, but"),
        ("c.bin", {"header_bytes": 256}, "from byte 1024 by its llm.c header, but"),
        ("floats.bin", {}, "type code 7, which is no integer type"),
        ("eval.bin", {"type": "uint16"}, "evaluation file of llm.c"),
    ],
)
def test_what_contradicts_an_index_or_a_header_is_refused(reader, name, flags, cause):
    save_megatron("m", noise(12, "i4"), 4)
    save_megatron("floats", noise(12, "f4"), 7)
    save_llmc("c.bin", noise(12, "u2"))
    save_llmc("eval.bin", noise(12, "u2"), 20240522)
    assert cause in reader.error(name, sequence_length=4, **flags)


def test_tokens_or_an_index_that_are_cut_short_or_missing_are_refused(reader):
    save_megatron("m", noise(12, "u2"), 8)[:8].tofile("m.bin")
    assert 'its Megatron index "m.idx" says 24' in reader.error("m.bin", sequence_length=4)
    Path("m.idx").write_bytes(Path("m.idx").read_bytes()[:40])
    assert "a Megatron index that is damaged" in reader.error("m.bin", sequence_length=4)
    Path("m.bin").unlink()
    assert 'Put "m.bin" beside it' in reader.error("m.idx", sequence_length=4)
    save_llmc("c.bin", noise(12, "u2"))
    Path("c.bin").write_bytes(Path("c.bin").read_bytes()[:-8])
    assert "its llm.c header says 12" in reader.error("c.bin", sequence_length=4)


@pytest.mark.parametrize(
    "start",
    [
        b"\x1f\x8b\x08\0",
        b"\x80\x02",
        b"\x80\x04",
        b"ORC",
        b"\xff" * 4,
        b"\0\0\x08\1",
        b'{"',
        b"\xff\xfe",
    ],
)
def test_tokens_that_start_with_a_short_signature_are_read(reader, start):
    contents = (start + noise(500, "u2").tobytes())[:1000]
    Path("a.bin").write_bytes(contents)
    expected = {"data": np.frombuffer(contents, "u2").reshape(-1, 4)}
    reader.check(expected, "a.bin", type="uint16", sequence_length=4)


@pytest.mark.parametrize(
    "tokens",
    [
        np.frombuffer(b"Bytes are tokens too, with no tokenizer.\n" * 4, "u1"),
        np.uint16(list(b"And so are the letters of a text, in 16 bits.\n" * 4)),
        np.uint16([50256] * 99 + [0x4120]),
    ],
)
def test_tokens_that_look_like_text_are_read(reader, tokens):
    tokens.tofile("a.bin")
    reader.check({"data": tokens.reshape(-1, 4)}, "a.bin", type=tokens.dtype, sequence_length=4)
