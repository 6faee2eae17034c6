"""CSV and TSV files, as pandas, NumPy, Python's csv module and people write them."""

import csv
import gzip
import json
import random
import subprocess
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from support.datasets import Reader
from support.paths import program

NAN, INF = float("nan"), float("inf")
TYPES = {"int64": np.int64, "float64": np.float64, "boolean": np.bool_}

CLEAN = "id,name,x,ok\n1,ann,0.5,true\n2,bo,-1234.25,false\n3,cy,0.001,true\n"
EXPECTED = {
    "id": [1, 2, 3],
    "name": ["ann", "bo", "cy"],
    "x": [0.5, -1234.25, 0.001],
    "ok": [True, False, True],
}
HEADER, BODY = CLEAN.split("\n", 1)
GERMAN = CLEAN.replace(",", ";").replace(".", ",")


def dump(*words):
    command = [program("dump_dataset"), *map(str, words)]
    return subprocess.run(command, capture_output=True, text=True, timeout=120, check=False)


def columns_of(*words):
    result = dump(*words)
    assert result.returncode == 0, result.stderr
    assert result.stderr == ""
    return {column["name"]: column for column in json.loads(result.stdout)["columns"]}


def read(*words):
    """An array for each column of numbers, and a list for each one of text."""
    return {
        name: column["values"]
        if column["type"] == "text"
        else np.frombuffer(bytes.fromhex(column["hex"]), TYPES[column["type"]])
        for name, column in columns_of(*words).items()
    }


def refusal(*words):
    result = dump(*words)
    assert result.returncode == 2, result.stdout[:500] + result.stderr
    return result.stderr


def assert_same(columns, expected):
    assert list(columns) == list(expected)
    for name, values in expected.items():
        if isinstance(columns[name], list):
            assert columns[name] == list(values), name
        else:
            assert columns[name].dtype == np.asarray(values).dtype, name
            np.testing.assert_array_equal(columns[name], values, err_msg=name)


@pytest.fixture
def save(tmp_path):
    def write(contents, name="data.csv") -> Path:
        path = tmp_path / name
        path.write_bytes(contents.encode() if isinstance(contents, str) else contents)
        return path

    return write


@pytest.fixture(scope="module")
def frame():
    generator = np.random.default_rng(1)
    size = 3000
    any_double = generator.integers(0, 2**64, size, dtype=np.uint64).view(np.float64)
    return pd.DataFrame(
        {
            "whole": generator.integers(-(2**63), 2**63, size),
            "text": generator.choice(["a,b;c\td", '"hi" ', "two\nlines", "\r\n", " é😀"], size),
            "größe": np.where(np.isnan(any_double), 5e-324, any_double),
            "gaps": generator.choice([NAN, INF, -INF, 1.5, 2.0], size),
            "flag": generator.random(size) < 0.5,
        }
    )


@pytest.mark.parametrize(
    "options",
    [
        {},
        {"index": False},
        {"sep": "\t", "na_rep": "NA"},
        {"sep": ";", "decimal": ",", "encoding": "utf-8-sig", "lineterminator": "\r\n"},
        {"decimal": ","},
        {"sep": "|", "quoting": csv.QUOTE_ALL},
        {"sep": "\t", "encoding": "utf-16"},
        {"encoding": "utf-16-be", "index": False},
        {"compression": "gzip"},
    ],
    ids=str,
)
def test_what_pandas_writes_reads_back_exactly_in_any_order(tmp_path, frame, options):
    path = tmp_path / "frame.csv"
    frame.to_csv(path, **options)
    assert_same(read(path), dict(frame.items()))
    rows = [2999, 0, 7, 7, 8, *random.Random(2).sample(range(3000), 100)]
    assert_same(read("rows=" + ",".join(map(str, rows)), path), dict(frame.iloc[rows].items()))


@pytest.mark.parametrize("dialect", ["excel", "excel-tab", "unix"])
def test_what_the_csv_module_writes_reads_back(tmp_path, dialect):
    path = tmp_path / "rows.csv"
    with path.open("w", newline="") as file:
        rows = [['a "b", c', "note", "y"], [1, '"\n,', 0.1], [2, "", None]]
        csv.writer(file, dialect).writerows(rows)
    assert_same(read(path), {'a "b", c': [1, 2], "note": ['"\n,', None], "y": [0.1, NAN]})


@pytest.mark.parametrize("delimiter", [" ", ",", "\t"])
def test_what_numpy_writes_reads_back(tmp_path, delimiter):
    values = np.random.default_rng(3).normal(size=(2, 5))
    path = tmp_path / "array.txt"
    np.savetxt(path, values.T, delimiter=delimiter, header=f"a{delimiter}b", footer="the end")
    assert_same(read(path), {"a": values[0], "b": values[1]})
    np.savetxt(path, values.T, delimiter=delimiter)
    assert_same(read(path), {"column_1": values[0], "column_2": values[1]})
    np.savetxt(path, values[0])
    assert_same(read(path), {"data": values[0]})


def test_a_missing_value_in_a_lone_column_keeps_its_row(tmp_path):
    pd.DataFrame({"y": [NAN, 1, NAN]}).to_csv(tmp_path / "y.csv", index=False)
    assert_same(read(tmp_path / "y.csv"), {"y": [NAN, 1, NAN]})


AS_SAVED = {
    "bom": "\ufeff" + CLEAN,
    "utf-16": CLEAN.replace(",", "\t").encode("utf-16"),
    "utf-16 with no bom": CLEAN.encode("utf-16-le"),
    "crlf": CLEAN.replace("\n", "\r\n"),
    "cr": CLEAN.replace("\n", "\r"),
    "cr crlf": CLEAN.replace("\n", "\r\r\n"),
    "no last newline": CLEAN.rstrip(),
    "ctrl-z": CLEAN + "\x1a",
    "decimal commas": GERMAN,
    "thousands points": GERMAN.replace("1234", "1.234"),
    "thousands spaces": GERMAN.replace("1234", "1\u202f234"),
    "thousands commas": CLEAN.replace("-1234.25", '"-1,234.25"'),
    "minus sign": CLEAN.replace("-", "\u2212"),
    "plus sign": CLEAN.replace("0.5", "+.5"),
    "fortran exponent": CLEAN.replace("0.001", "1.0D-03"),
    "sep line": "sep=:\n" + CLEAN.replace(",", ":"),
    "spaces": CLEAN.replace(",", " , ").replace("ann", '"ann"').replace("0.5", "0.5\u00a0"),
    "aligned": CLEAN.replace(",", "   ").replace("\n", " \n  "),
    "empty rows": "\n" + CLEAN.replace("\n", "\n\n  \n"),
    "rows of delimiters": ",,,\n" + CLEAN.replace("\n", '\n,,,\n"","","",""\n'),
    "trailing delimiters": CLEAN.replace("\n", ",\n"),
    "trailing delimiters in rows": HEADER + "\n" + BODY.replace("\n", ",\n"),
    "trailing delimiter in header": HEADER + ",\n" + BODY,
    "leading delimiters": "".join("," + line for line in CLEAN.splitlines(keepends=True)),
    "title": "Results; first try, 2024\n\n" + CLEAN,
    "title over decimal commas": "Results, first try\n" + GERMAN,
    "padded title": "Results,,,\nVersion,2,,\n3,,,\n" + CLEAN,
    "comments": '# a,"b\n' * 300 + CLEAN.replace("\n2", "\n# checked, once\n2") + "#end\n",
    "header as a comment": "# " + CLEAN,
    "repeated header": CLEAN.replace("\n3", f"\n\ufeff{HEADER}\n3"),
    "upper case": CLEAN.replace("true", "TRUE").replace("false", "False"),
}


@pytest.mark.parametrize("kind", AS_SAVED)
def test_a_file_as_people_save_it_reads_like_a_clean_one(save, kind):
    assert_same(read(save(AS_SAVED[kind])), EXPECTED)


@pytest.mark.parametrize("encoding", ["utf-8", "cp1252", "utf-16", "utf-16-le", "utf-16-be"])
@pytest.mark.parametrize("name", ["café", "in €", "Müller", "it\u2019s", "año", "in µm"])
def test_a_short_file_keeps_its_one_character_beyond_ascii(save, name, encoding):
    assert_same(read(save(f"{name},b\r\n1,2\r\n".encode(encoding))), {name: [1], "b": [2]})


def test_utf_16_reads_on_past_surrogates_that_are_alone(save):
    text = f"a,note\n1,\ud83d\n2,{'😀' * 100_000}\n3,\ude00x\n4,\ud83d"
    path = save(text.encode("utf-16", "surrogatepass"))
    notes = ["\ufffd", "😀" * 100_000, "\ufffdx", "\ufffd"]
    assert_same(read(path), {"a": [1, 2, 3, 4], "note": notes})
    assert_same(read("rows=3,2", path), {"a": [4, 3], "note": [notes[3], notes[2]]})


@pytest.mark.parametrize(
    ("contents", "options", "expected"),
    [
        (
            "a,b\n1,NA\n,n/a\n3,#N/A\n#N/A,null\n",
            [],
            {"a": [1, NAN, 3, NAN], "b": [NAN] * 4},
        ),
        ("a,b\ntrue,1\n,2\n", [], {"a": [1, NAN], "b": [1, 2]}),
        ("a\n1e999\n-1e999\n1e-999\n-Infinity\n", [], {"a": [INF, -INF, 0, -INF]}),
        ("a\n9007199254740993\n0.5\n", [], {"a": [9007199254740992.0, 0.5]}),
        ("Größe €\n1\n".encode("cp1252"), [], {"Größe €": [1]}),
        ("a;b\n1\u00a0234,5;1\u2019000\n".encode("cp1252"), [], {"a": [1234.5], "b": [1000]}),
        ("a\tb\n1\t2\n".encode("utf-16-le"), [], {"a": [1], "b": [2]}),
        ("Author,Jo\nSite,North\n\na,b\n1,2\n", ["header_line=4"], {"a": [1], "b": [2]}),
        (
            "# run 0\nann 4\nbo 5\n",
            ["header_line=0"],
            {"column_1": ["ann", "bo"], "column_2": [4, 5]},
        ),
        ("# name 0\nann 4\nbo 5\n", [], {"name": ["ann", "bo"], "0": [4, 5]}),
        ("1,,3\n4,5,6\n", [], {"column_1": [1, 4], "column_2": [NAN, 5], "column_3": [3, 6]}),
        ("1,5;2\n3,5;4\n", [], {"column_1": [1.5, 3.5], "column_2": [2, 4]}),
        (",0,1\n0,5,6\n1,7,8\n", [], {"0": [5, 7], "1": [6, 8]}),
        ("0,1\n0,1\n", ["header_line=1"], {"0": [0], "1": [1]}),
        ("0,1\n5,6\n", ["header_line=0"], {"column_1": [0, 5], "column_2": [1, 6]}),
        ('"x,y\na,b\n1,2\n', ["header_line=2"], {"a": [1], "b": [2]}),
        ("a:b\n1:2\n", ["delimiter=:"], {"a": [1], "b": [2]}),
        ("a\n1,5\n2\n", ["decimal_mark=,"], {"a": [1.5, 2]}),
        ("a;b\n1.234;2\n", ["decimal_mark=,"], {"a": [1234], "b": [2]}),
        ("a;b\n1.234;2\n", ["decimal_mark=."], {"a": [1.234], "b": [2]}),
        ("a;b\n1.234;2,5\n", [], {"a": [1234], "b": [2.5]}),
        ("a,b\n1.234,2\n", [], {"a": [1.234], "b": [2]}),
        ("op,n\nsum,1\nmean,2\nsum,3\n", [], {"op": ["sum", "mean", "sum"], "n": [1, 2, 3]}),
        (CLEAN, ["column=x", "column=id"], {"x": EXPECTED["x"], "id": EXPECTED["id"]}),
        (",a\n7,1\n", ["column=column_1"], {"column_1": [7]}),
        ("a,,c\n1,2,3\n", [], {"a": [1], "column_2": [2], "c": [3]}),
        ("a,a,b\n1,2,3\n", [], {"a": [1], "a_2": [2], "b": [3]}),
        ("a,b\n1.5,7\n2.5,?\n", [], {"a": [1.5, 2.5], "b": [7, NAN]}),
        ("63,?\n67,1\n", [], {"column_1": [63, 67], "column_2": [NAN, 1]}),
        ("0,0\n0.5,1.5\n", [], {"column_1": [0, 0.5], "column_2": [0, 1.5]}),
        ("2019,5\n2021,7\n", [], {"column_1": [2019, 2021], "column_2": [5, 7]}),
        ("id,2019,2023\n1,1.5,2\n", [], {"id": [1], "2019": [1.5], "2023": [2]}),
        ("n,2019\nx,1.5\n", ["header_line=1"], {"n": ["x"], "2019": [1.5]}),
        ("a,b\n0,1.5,2\n1,2.5,3\n", [], {"a": [1.5, 2.5], "b": [2, 3]}),
        ('"a" "b"\n"7" 1.5 2\n"4" 2.5 3\n', [], {"a": [1.5, 2.5], "b": [2, 3]}),
        ("a\tb\nFiat\t1.5\t2\nVolvo\t2.5\t3\n", [], {"a": [1.5, 2.5], "b": [2, 3]}),
        ("a,b\n7,1.5,2\n4,2.5,3\n", ["header_line=1"], {"a": [1.5, 2.5], "b": [2, 3]}),
        (
            "2,1,red\n0.5,0\n1.5,1\n",
            ["header_line=1"],
            {"column_1": [0.5, 1.5], "column_2": [0, 1]},
        ),
        ("w,n\nfree,3\nmean,5\n", ["header_line=1"], {"w": ["free", "mean"], "n": [3, 5]}),
        (
            "a,b\n1,x\n,\n\n3,y\n,\n",
            ["header_line=1"],
            {"a": [1, NAN, 3], "b": ["x", None, "y"]},
        ),
        ('a,b\n"3,07",1\n"2,5",2\n', [], {"a": [3.07, 2.5], "b": [1, 2]}),
        ('a,b\n"3,17",1\n4,2\n', ["decimal_mark=,"], {"a": [3.17, 4], "b": [1, 2]}),
        ("a\tb\n3,17\t1\n2,5\t2\n", [], {"a": [3.17, 2.5], "b": [1, 2]}),
        ("a,b\n3 170,1\n4,2\n", ["decimal_mark=."], {"a": [3170, 4], "b": [1, 2]}),
        ("a;b\n3 170;1\n4,5;2\n", [], {"a": [3170, 4.5], "b": [1, 2]}),
    ],
)
def test_cells_and_options_give_these_values(save, contents, options, expected):
    assert_same(read(*options, save(contents)), expected)


@pytest.mark.parametrize(
    ("contents", "options", "expected"),
    [
        ("n,t\n1,Zoë\n2,5 €x y z w\n".encode("cp1252"), [], ["Zoë", "5 €x y z w"]),
        ('n,t\n1,5" disk\n2,"Hi" she said\n', [], ['5" disk', '"Hi" she said']),
        ("n,t\n1,NA\n2,\n3,None\n4,red\n", [], ["NA", None, "None", "red"]),
        ("n,t\n1, a\n2,b \n", [], [" a", "b "]),
        ('n, t\n1, a\n2, " b"\n', [], ["a", " b"]),
        ("t,n\n#ff0000,1\n#00ff00,2\n", [], ["#ff0000", "#00ff00"]),
        ("t,n\n2024-01-31,1\n2024-02-01,2\n", [], ["2024-01-31", "2024-02-01"]),
        ("t,n\nred,1\n7,2\nblue,3\ngreen,4\n", [], ["red", "7", "blue", "green"]),
        ('n,t\n1,"a\nb,c"\n2,d\n', [], ["a\nb,c", "d"]),
        ('n,t\n1,"3,17,5"\n2,3 17\n3,"[1, 2]"\n', [], ["3,17,5", "3 17", "[1, 2]"]),
        (
            't,label\n"Good, I think",yes\nI give it 2 stars,no\n',
            [],
            ["Good, I think", "I give it 2 stars"],
        ),
        ('t,n\n",",\n"""",\nword,1\n', [], [",", '"', "word"]),
        ('t,u,n\n# Title,"a, b",1\nplain,c,2\n', [], ["# Title", "plain"]),
        ('n,t\n1,"so\n2,it"\n', ["delimiter=,"], ["so\n2,it"]),
        ("t\n# one\nt\n", ["header_line=1"], ["# one", "t"]),
    ],
)
def test_a_column_of_text_keeps_what_its_cells_say(save, contents, options, expected):
    column = columns_of(*options, save(contents))["t"]
    assert column["values"] == expected
    assert column["why_not_numbers"] == ""


@pytest.mark.parametrize("delimiter", [",", "\t"])
@pytest.mark.parametrize(
    ("cells", "blamed", "cause"),
    [
        (["1.5", "#DIV/0!", "2"], 1, "not a number"),
        (["1.5", "2", "(0.75)"], 2, "not a number"),
        (["1.5", "about 12.5", "2"], 1, "not a number"),
        (["1.5", "-", "-", "7", "8"], 1, "not a number"),
        (["12 kg", "13.5 kg"], 0, "not a number"),
        (["$5", "€7", "15%"], 0, "not a number"),
        (["3,17", "4", "2,5", "11,20"], 0, ".decimal_mark"),
        (["1.5", "2.5", "3,25"], 2, ".decimal_mark"),
        (["4", "3 170", "12 345 678"], 1, "may be a list"),
        (["1", "true"], 1, "numbers on others"),
        (["1", "18446744073709551615"], 1, "lose digits"),
        (["9007199254740993", "NA"], 0, "lose digits"),
    ],
    ids=str,
)
def test_text_that_is_mostly_numbers_says_where_it_is_not(
    tmp_path, delimiter, cells, blamed, cause
):
    path = tmp_path / "data.csv"
    frame = pd.DataFrame({"n": range(len(cells)), "t": cells})
    frame.to_csv(path, sep=delimiter, index=False)
    column = columns_of("header_line=1", path)["t"]
    assert column["values"] == cells
    assert f'data.csv" has "{cells[blamed]}" on line {blamed + 2}' in column["why_not_numbers"]
    assert cause in column["why_not_numbers"]


@pytest.mark.parametrize(
    ("contents", "options", "parts"),
    [
        ("a;b\n1;2\n1.234;3\n", [], ["line 3", '"1.234"', ".decimal_mark"]),
        ('a,b\n"1,234",2\n', [], ["line 2", '"1,234"', ".decimal_mark"]),
        ("a;b;c\n1,5;2.5;1.234\n", [], ["line 2", '"1.234"', ".decimal_mark"]),
        ("a\n1,5\n2,5\n", [], ["line 1", "2 cells", ".decimal_mark"]),
        ("n,2019,2021,2023\nx,1.5,2,3\n", [], ["line 1", "header or a row", ".header_line"]),
        ("400.5,410.5\n0.25,0.5\n0.5,0.75\n", [], ["line 1", "header or a row"]),
        ("0\n0.25\n0.5\n", [], ["line 1", "header or a row"]),
        ("63,x,145\n67,1,160\n37,1,130\n", [], ["line 1", "header or a row"]),
        ("ann,Paris,\nbo,Rome,4\ncy,Oslo,5\n", [], ["line 1", "header or a row"]),
        ("ann,Paris\nbo,Rome\n", [], ["line 1", "header or a row", ".header_line"]),
        ("ham,Hi\nspam,Buy now\nham,See you\n", [], ["line 1", "header or a row"]),
        ("2,1,red\n0.5,0\n1.5,1\n", [], ["line 1", ".header_line to 1"]),
        (
            't\tn\nok\t0\n"so\t1\nit goes"\t2\nok\t3\n',
            ["delimiter=\t"],
            ["line 3", "full row without it"],
        ),
        ('n,t\n1,"so\n2,it\n3,goes"\n', ["header_line=1"], ["line 2", "full row without it"]),
        ("0,1,2\n5,6,7\n", [], ["line 1", "header or a row", ".header_line"]),
        ("land,2020,2021\nNL,6,7\n", [], ["line 1", "header or a row", ".header_line"]),
        ("a,b\nm,kg\n1,2\n", [], ["line 2", '"m,kg"', ".header_line"]),
        ("n,a\nx,1\ny,2\nTotal,3\n", [], ["line 4", '"Total,3"', "totals"]),
        ("n,a\nx,1\ny,2\n,3\n", [], ["line 4", '",3"', "totals"]),
        ("n,a\nx,1\ny,2\nSource: us,\n", [], ["line 4", "Source: us", "note"]),
        ('a,b\n1,"x\r\ny"\n2,z\n3\n4,z\n', [], ["line 5", "1 cell,", "have 2"]),
        ("a,b\n1,2\n1,234,5\n3,4\n", [], ["line 3", "3 cells", '"1,234,5"']),
        ("a,b\n1,2,3\n4,5,6\n", [], ["line 1", "3 cells", "index"]),
        ("a,b\n1,2,\n4,5,\n6,7,\n8,9,\n" + "1,2,\n" * 300 + "1,2,3\n", [], ["line 306", "header"]),
        ("a,b,c\n1,2\n3,4\n", [], ["line 1", "2 cells"]),
        ('a,b\n1,x\n2,"y\n3,z\n', [], ["line 3", "opens a quote"]),
        ('a,b\n1,x\n2,"y\n3,"z"\n', [], ["line 3", "opens a quote"]),
        ("a\tb\n1\t2\n3\t4\n5\t6\t7\n", [], ["line 4", r'"5\t6\t7"', r'a "\t"']),
        ("a,b\n", ["header_line=1"], ["no rows"]),
        ("a:b\n1:2\n", [], ['"a:b"', ".delimiter"]),
        ("# a,b\n\n", [], ["only empty lines and comments"]),
        (CLEAN, ["column=y"], ['no column "y"', '"id", "name", "x", "ok"']),
        (CLEAN, ["header_line=9"], ["ends before line 9"]),
        (CLEAN, ["header_line=-1"], [".header_line cannot be -1"]),
        (CLEAN, ["decimal_mark=x"], ['.decimal_mark cannot be "x"']),
        (CLEAN, ['delimiter="'], [".delimiter cannot be"]),
        (CLEAN, ["cut=20"], ["has changed while in use"]),
        (CLEAN.encode("utf-32"), [], ["UTF-32"]),
        (CLEAN.encode("utf-16")[:-1], [], ["cut short"]),
        (gzip.compress(CLEAN.encode(), mtime=0)[:-5], [], ["cut short"]),
    ],
    ids=lambda value: ascii(value)[:30],
)
def test_a_refusal_names_the_line_the_value_and_the_fix(save, contents, options, parts):
    message = refusal(*options, save(contents))
    assert [part for part in parts if part not in message] == [], message


def test_the_limits_are_those_that_the_manual_states(save):
    assert len(read(save("7," * 65535 + "7\n"))) == 65536
    assert "more than 65536 columns" in refusal(save("7," * 65536 + "7\n"))
    longest = "1," + "x" * (4 * 2**20 - 2)
    assert_same(read(save(f"a,b\n{longest}\r\n2,y\n")), {"a": [1, 2], "b": [longest[2:], "y"]})
    assert "line 2 of" in refusal(save(f"a,b\n{longest}x\n"))


def test_an_endless_line_is_refused_without_reading_on(save):
    path = save("a,b\n" + "1,2\n" * 2000)
    with path.open("r+b") as file:
        file.truncate(2**40)
    assert "more than 4 MiB" in refusal(path)


def test_gzipped_text_past_the_limit_is_refused_in_little_memory(save):
    path = save(gzip.compress(b"1,2\n" * 2**22) * 65, "big.csv.gz")
    reader = Reader(program("dump_dataset"), path.parent)
    reader.limit_memory(256)
    assert 'big.csv.gz" has more than 1 GiB' in reader.error(path)


def test_a_batch_reads_only_around_its_rows_and_once_for_all_columns(save):
    path = save("a,b,c,d\n" + "".join(f"{i},{i}.5,{-i},1\n" for i in range(200_000)))
    rows = random.Random(4).sample(range(200_000), 50)
    words = ["rows=" + ",".join(map(str, rows)), path]
    np.testing.assert_array_equal(read(*words)["c"], [-row for row in rows])
    assert 0 < json.loads(dump(*words).stdout)["bytes_read"] <= 50 * 600


def test_several_files_get_one_type_for_each_column(save, tmp_path):
    save("n,x,ok,note\n1,2,true,\n", "part-1.csv")
    save("x;n;ok;note\n0,5;2;;fine\n", "part-2.csv")
    expected = {"n": [1, 2], "x": [2, 0.5], "ok": [1, NAN], "note": [None, "fine"]}
    assert_same(read(tmp_path / "part-*.csv"), expected)
    assert columns_of(tmp_path / "part-*.csv")["note"]["why_not_numbers"] == ""


def test_a_column_that_is_text_in_one_file_is_text_in_all(save):
    column = columns_of(save("a,b\n1.50,1\n", "1.csv"), save("a,b\ny,2\n", "2.csv"))["a"]
    assert column["values"] == ["1.50", "y"]
    assert '2.csv" has "y" on line 2' in column["why_not_numbers"]


def test_a_column_that_another_file_would_round_is_text(save):
    long = "1700000000000000001"
    column = columns_of(save("id,x\n5,3\n,4\n", "1.csv"), save(f"id,x\n{long},1\n", "2.csv"))["id"]
    assert column["values"] == ["5", None, long]
    assert "lose digits" in column["why_not_numbers"]


def test_a_row_of_text_that_looks_like_a_comment_is_a_row_or_is_refused(tmp_path):
    path = tmp_path / "text.csv"
    path.write_text("text,note\nsome words,a\n# Heading one,\nmore words,b\nlast words,c\n")
    assert read(path, "header_line=1")["text"][1] == "# Heading one"
    path.write_text("text,a,b\nsome words,a,b\n#tag foo,c\nmore words,d,e\nlast words,f,g\n")
    assert "line 3" in dump(path, "header_line=1").stderr
