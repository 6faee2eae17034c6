"""The training stream under real mpirun, against the order that the manual specifies."""

import re

import pytest

from support.job import run
from support.paths import SOURCE_DIR, program
from support.trial import checkpoints, series

SIZE, SEED, EPOCHS = 203, 7, 3
PREEMPTED = 75


def stream(storage, ranks, **options):
    words = [f"{key}={value}" for key, value in options.items()]
    return run([program("streamer"), storage, *words], ranks=ranks)


def batches(storage):
    return [[*map(int, text.split())] for text in series(storage / "streamer/main", "samples")]


def specified(epoch, size=SIZE, block_size=0):
    """An epoch's samples, from the Python in the manual."""
    manual = (SOURCE_DIR / "docs/reference/format.md").read_text()
    names = {}
    exec("\n".join(re.findall(r"```python\n(.*?)```", manual, re.S)), names)
    if block_size:
        return [names["block_index"](place, size, block_size, SEED, epoch) for place in range(size)]
    return [names["index"](place, size, SEED, epoch) for place in range(size)]


def cut(samples, size):
    return [samples[start : start + size] for start in range(0, len(samples), size)]


@pytest.mark.parametrize("block_size", [0, 2])
def test_a_run_on_1_3_2_and_5_ranks_has_every_batch_of_a_one_rank_run(tmp_path, block_size):
    assert stream(tmp_path / "unbroken", 1, block_size=block_size).code == 0
    for ranks, micro_size, stop_at in [(1, 0, 4), (3, 5, 12), (2, 0, 30), (5, 4, -1)]:
        outcome = stream(
            tmp_path, ranks, block_size=block_size, micro_size=micro_size, stop_at=stop_at
        )
        assert outcome.code == (PREEMPTED if stop_at >= 0 else 0)

    assert len(checkpoints(tmp_path / "streamer/main")) == 3
    assert batches(tmp_path) == batches(tmp_path / "unbroken")
    assert batches(tmp_path) == [
        batch for epoch in range(EPOCHS) for batch in cut(specified(epoch, SIZE, block_size), 16)
    ]


def test_another_batch_size_is_refused_until_allowed_and_then_loses_nothing(tmp_path):
    assert stream(tmp_path, 2, stop_at=4).code == PREEMPTED
    before = batches(tmp_path)

    refused = stream(tmp_path, 3, global_size=24)
    assert refused.code == 2
    assert refused.stderr.count(f'cannot resume {tmp_path}/streamer/main: dataset "train"') == 1
    assert f"checkpoint_{len(before):06} was written with 16" in refused.stderr
    assert ".may_change_order = true" in refused.stderr
    assert batches(tmp_path) == before

    allowed = stream(tmp_path, 3, global_size=24, may_change_order=1, stop_at=8)
    assert allowed.code == PREEMPTED
    assert allowed.stderr.count("changes (global_size from 16 to 24)") == 1
    later = stream(tmp_path, 2, global_size=24)
    assert later.code == 0
    assert "changes" not in later.stderr

    rest = [specified(0)[16 * len(before) :], specified(1), specified(2)]
    assert batches(tmp_path) == before + [batch for part in rest for batch in cut(part, 24)]


def test_a_grown_dataset_is_refused_until_allowed_and_then_begins_the_next_epoch(tmp_path):
    assert stream(tmp_path, 2, stop_at=4).code == PREEMPTED
    before = batches(tmp_path)

    refused = stream(tmp_path, 2, size=250)
    assert refused.code == 2
    assert "has 250 samples, but checkpoint_" in refused.stderr

    allowed = stream(tmp_path, 2, size=250, may_change_order=1)
    assert allowed.code == 0
    assert allowed.stderr.count(f"step {len(before)} begins epoch 1 in the new order") == 1
    assert batches(tmp_path) == before + cut(specified(1, 250), 16) + cut(specified(2, 250), 16)


@pytest.mark.parametrize("thread_safe", [1, 0])
def test_a_wait_for_slow_data_storage_is_no_hang(tmp_path, thread_safe):
    outcome = stream(tmp_path, 2, hang_timeout=2, stall_ms=6000, thread_safe=thread_safe)
    assert outcome.code == 0
    assert batches(tmp_path)[0] == specified(0)[:16]
