"""JSON Lines, against Python's own reading of it."""

import gzip
import json
from pathlib import Path

import pytest

import baton

ROWS = [
    {"text": 'say "hi" \\ {[, \u00e9\U0001f600\\', "ids": [1, 2], "day": "2020-01-01", "n": 1},
    {"text": "", "ids": [], "day": "2020-01-02 03:04:05", "n": 2**63 - 1},
]
CLEAN = "".join(json.dumps(row, ensure_ascii=False) + "\n" for row in ROWS)


def write(rows, path="data"):
    Path(path).write_text("".join(json.dumps(row) + "\n" for row in rows))


@pytest.mark.parametrize(
    "saved",
    [
        CLEAN.encode(),
        CLEAN.rstrip().encode(),
        CLEAN.replace("\n", "\r\n").encode("utf-8-sig"),
        CLEAN.replace("\n", "\r").encode(),
        ("\n" + CLEAN.replace("\n", "  \n\n \t")).encode(),
        gzip.compress(CLEAN.encode()),
    ],
    ids=["clean", "no last end", "windows", "old mac", "blank lines", "gzip"],
)
def test_a_file_as_people_save_it_reads_the_same_and_dates_stay_text(read, saved):
    Path("data").write_bytes(saved)
    assert read("data") == {key: [row[key] for row in ROWS] for key in ROWS[0]}


def test_the_nan_that_python_writes_is_a_null(read):
    write([{"x": 0.1, "t": "NaN"}, {"x": float("nan"), "t": "a"}, {"x": 1e300, "t": "b"}])
    assert read("data") == {"x": [0.1, None, 1e300], "t": ["NaN", "a", "b"]}


@pytest.mark.parametrize("items", [[1, 2], [0.5, 1.5], ["x", "y"], [[1], []]])
def test_a_first_list_that_begins_with_a_null_keeps_it(read, items):
    write([{"a": [None, None, *items]}, {"a": items}])
    assert read("data") == {"a": [[None, None, *items], items]}


def test_a_nested_key_can_be_left_out(read):
    write([{"m": [{"c": "hi", "r": "user"}, None, {"r": "bot", "c": [{"t": 1}]}]}, {"m": []}, {}])
    assert read("data", columns=["m/r"]) == {"m/r": [["user", None, "bot"], [], None]}


def test_types_and_keys_that_come_late_hold_for_all_rows(read):
    first = {"n": 1, "tags": [], "meta": None, "chat": [{"role": "user"}]}
    last = {"n": 0.5, "tags": [["a"]], "meta": {"k": True}, "chat": [{"tool": 7}], "new": "x"}
    write([first] * 5000 + [last])
    found = read("data")
    assert {name: [values[0], values[-1]] for name, values in found.items()} == {
        "n": [1.0, 0.5],
        "tags": [[], [["a"]]],
        "chat/role": [["user"], [None]],
        "meta/k": [None, True],
        "chat/tool": [[None], [7]],
        "new": [None, "x"],
    }
    write([first], "a")
    write([last], "b")
    assert read(["a", "b"]) == {name: [values[0], values[-1]] for name, values in found.items()}


@pytest.mark.parametrize(
    ("wrong", "cause"),
    [
        ('{"t": "a", "x": "one"}', "line 3: .*changed from number to string"),
        ('{"t": "a", "x": 1, "x": 2}', "line 3: .*specified twice"),
        ('{"t": "a", "x": 18446744073709551615}', '"x" has whole numbers that would lose digits'),
        ('{"t": "a", "x": ' + "[" * 10**5 + "]" * 10**5 + "}", "line 3 is nested over 30 deep"),
        (json.dumps({"t": "a", "y": dict.fromkeys(range(5000))}), "line 3 brings the keys to over"),
    ],
    ids=["type", "twice", "digits", "deep", "keys"],
)
def test_a_column_that_cannot_be_read_is_refused_unless_it_is_left_out(read, wrong, cause):
    Path("data").write_text('{"x": 1, "t": "b"}\n\n' + wrong + "\n")
    with pytest.raises(baton.Refusal, match=cause):
        read("data")
    assert read("data", columns=["t"]) == {"t": ["b", "a"]}


@pytest.mark.parametrize(
    ("saved", "cause"),
    [
        (b'{"x": 1}\n{"x": "cut', "line 2 is not one whole object"),
        (b'{"x": 1}{"x": 2}\n', "line 1 is not one whole object"),
        (b'# note\n{"x": 1, "y": 2}\n{"x": 3, "y": 4}\n', "line 1 is not one whole object"),
        (b'{"x": {"0": 1, "1": 2}}', "all is one object"),
        (b'{"a/b": 1, "a": {"b": 2}}\n', "two fields would both be"),
        (b'{"x": []}\n' * 4096 + b'{"x": {"y": 1}}\n', '"x/y" holds int64 from line 4097 on'),
        (b'{"x": 1}\n[1]\n', "line 2 is not one whole object"),
        (json.dumps({"data": [{"x": 1}]}, indent=1).encode(), "line 1 is not one whole object"),
        (b'{"x": 1}\n{"x": tru}\n', "line 2: "),
        ('{"x": "\u00e9"}\n'.encode("cp1252"), "line 1 is not in UTF-8"),
        ('{"x": 1}\n'.encode("utf-16"), "line 1 is not in UTF-8"),
        (b'{"x": 1}\n' * 4096 + b'{"x": "a"}\n', "holds text from line 4097 on"),
        (b'{"x": 1}\n' * 4096 + b'{"x": {"y": 1}}\n', '"x/y" holds int64 from line 4097 on'),
        (gzip.compress(b'{"x": "' + b"a" * (70 << 20), 1), "line 1 has over 64 MiB"),
    ],
    ids=range(14),
)
def test_a_wrong_file_is_refused_with_its_line(read, saved, cause):
    Path("data").write_bytes(saved)
    with pytest.raises(baton.Refusal, match=cause):
        read("data")
