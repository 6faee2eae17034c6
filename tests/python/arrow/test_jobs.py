"""Whole jobs under real mpirun, on Parquet that is too large for the shuffle's budget."""

import json
import re
import zlib

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from support.command import baton, error_line
from support.paths import SOURCE_DIR
from support.python import Python
from support.trial import series

SCRIPT = """
    import collections, json, sys
    import numpy as np
    import baton
    from baton import _arrow, session

    asked = json.loads(sys.argv[1])
    calls = collections.Counter()
    for name in ("list_blocks", "read"):
        def counted(*given, name=name, real=getattr(_arrow.ParquetFile, name)):
            calls[name] += 1
            return real(*given)
        setattr(_arrow.ParquetFile, name, counted)

    def train():
        state = baton.State().replicated("nothing", np.zeros(1))
        if checkpoint := session.get_checkpoint():
            checkpoint.restore(state)
        shard = session.get_dataset_shard()
        for batch in shard.batches(global_size=32, steps=asked["steps"], shuffle_memory=10**5):
            rows = session.all_gather(np.array([int(text) for text in batch.column("text")]))
            counts = {name: baton.sum(calls[name]) for name in ("list_blocks", "read")}
            saved = state if batch.step() % 5 == 4 else None
            session.report({"rows": json.dumps(rows.tolist())} | counts, saved)

    data = baton.Dataset.open(asked.get("files", "part-*.parquet"))
    if "weights" in asked:
        parts = {"a": data.slice(0, 40), "b": data.slice(40, 50)}
        data = baton.Dataset.mix(parts, asked["weights"])
    config = baton.RunConfig(datasets={"train": data}, seed=7, trackers=[])
    sys.exit(baton.fit(config, train).exit_code())
"""
SIZE, GROUP = 9600, 100


@pytest.fixture
def python(tmp_path):
    for part, rows in enumerate(np.split(np.arange(SIZE), 12)):
        table = pa.table({"text": rows.astype(str)})
        pq.write_table(table, f"part-{part}.parquet", row_group_size=GROUP)
    return Python(tmp_path)


def train(python, ranks, code=0, **asked):
    outcome = python.run(SCRIPT, json.dumps(asked), ranks=ranks)
    assert outcome.code == code
    return outcome.stderr if code else [json.loads(one) for one in series(python.trial_dir, "rows")]


def manual():
    text = (SOURCE_DIR / "docs/reference/format.md").read_text()
    names = {"zlib": zlib}
    exec("\n".join(re.findall(r"```python\n(.*?)```", text, re.S)), names)
    return names


def specified(steps):
    names, ends = manual(), range(GROUP, SIZE + 1, GROUP)
    samples = [row for epoch in (0, 1) for row in names["stratified"](ends, 16, 7, epoch)]
    turns = sorted(range(32), key=lambda place: f"{place % 16:04b}"[::-1])
    return [[samples[32 * step + place] for place in turns] for step in range(steps)]


def test_a_run_on_1_3_and_2_ranks_has_the_order_of_the_manual(python):
    train(python, 1, steps=5)
    train(python, 3, steps=20)
    assert train(python, 2, steps=310) == specified(310)


def test_four_ranks_index_each_file_once_and_decode_each_row_group_once(python):
    train(python, 4, steps=SIZE // 32)
    assert series(python.trial_dir, "list_blocks")[-1] == 12
    assert series(python.trial_dir, "read")[-1] == SIZE // GROUP


def test_a_mixture_has_the_order_of_the_manual(python):
    names = manual()
    expected = []
    for part, number in (names["draw"](at, [540_540_000_000, 180_180_000_000]) for at in range(50)):
        size, seed = (40, 10)[part], 7 + zlib.crc32(b"ab"[part : part + 1])
        expected.append(40 * part + names["index"](number % size, size, seed, number // size))
    assert train(python, 2, steps=2, weights=[3, 1]) == [expected[:32], expected[32:]]


def test_the_same_files_in_another_order_refuse_a_resume(python):
    train(python, 1, steps=5)
    files = [f"part-{part}.parquet" for part in reversed(range(12))]
    assert "or the same in another order" in train(python, 1, code=2, steps=9, files=files)


def test_a_rewind_skips_batches_and_records_that(python):
    order, trial = specified(40), python.trial_dir
    train(python, 1, steps=15)
    for wrong, cause in [("x", "cannot be"), ("5-9", "finished step 5"), ("a=3", '"train"')]:
        assert cause in error_line(baton("rewind", trial, 5, "--skip", wrong))
    assert len(series(trial, "rows")) == 15

    for again in (3, "6-8"):
        assert "skip 3 batches after step 5." in baton("rewind", trial, 5, "--skip", again).stdout
    assert train(python, 2, steps=15) == order[:5] + order[8:18]
    assert "skip 2 batches after step 12." in baton("rewind", trial, 10, "--skip", "13-14").stdout
    recorded = json.loads((trial / "run.json").read_text())["skips"]
    assert [(one["first"], one["end"]) for one in recorded] == [(5, 8), (5, 8), (15, 17)]
    assert baton("rewind", trial, 5).stdout.count("will skip") == 2
    assert train(python, 1, steps=15) == order[:5] + order[8:15] + order[17:20]

    assert "No skip lies ahead." in baton("rewind", trial, 5, "--skip", 0).stdout
    assert train(python, 1, steps=15) == order[:15]


def test_python_without_pyarrow_names_it(python):
    script = """
        import sys
        sys.modules["pyarrow"] = None
        import baton
        baton.fit(baton.RunConfig(datasets={"train": baton.Dataset.open("part-0.parquet")}), print)
    """
    assert "pip install pyarrow" in python.run(script).stderr
