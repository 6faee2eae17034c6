"""baton average, and Checkpoint.read, on checkpoints that ranks have cut in different ways."""

import shutil

import numpy as np
import pytest

from support.command import baton, contents, error_line
from support.python import Python
from support.trial import checkpoints, read_state

SHAPE = (1502, 1501)  # More than one window.

WRITE = f"""
    import os
    import numpy as np
    import baton
    from baton import session

    def values(step):
        random = np.random.default_rng(step)
        return {{
            "model/big": random.normal(size={SHAPE}).astype(np.float32),
            "model/half": np.full(3, 60_000 + 32 * step, np.float16),
            "model/frozen": np.array([0.1, -0.0, -np.inf]),
            "model/count": np.array(step),
            "model/mask": np.array([step == 3, True]),
            "model/codes": np.int8([1, 2]),
            "model/none": np.zeros((0, 2)),
            "model/notes": {{"step": step}},
            "optimizer/moment": np.ones(2),
            **{{f"model/small/{{n}}": np.full(n % 7 * 90 + 1, n + step, float) for n in range(60)}},
        }}

    def state_of(entries):
        state = baton.State()
        for name, value in entries.items():
            state.replicated(name, value)
        return state

    def train():
        rank = session.get_world_rank()
        for step, axis in (1, 0), (2, 1), (3, None):
            entries = values(step)
            big = entries.pop("model/big")
            state = state_of(entries).per_rank("own/w", np.float32([rank * step]))
            state.replicated("stages/w", np.float32([rank]))
            if axis is None:
                state.replicated("model/big", big)
            else:
                origin = [0, 0]
                origin[axis] = 751 * rank
                part = np.array_split(big, 2, axis)[rank]
                state.sharded("model/big", part, origin=origin, total=big.shape)
            session.report({{}}, state)

    config = baton.RunConfig(params={{"width": 3}}, checkpoints=baton.CheckpointConfig(keep=3))
    assert baton.fit(config, train).exit_code() == 0
    for step in 1, 2, 3:
        path = f"runs/script/main/checkpoints/checkpoint_00000{{step}}"
        read = baton.Checkpoint.open(path).read()
        assert (read["model/big"] == values(step)["model/big"]).all()
        assert read["own/w"] == {{0: 0, 1: step}}
        assert read["stages/w"] == {{0: 0, 1: 1}}

    if os.environ["OMPI_COMM_WORLD_RANK"] == "0":
        for name, change in {{
            "longer": {{"model/half": np.ones(4, np.float16)}},
            "wider": {{"model/half": np.ones(3, np.float32)}},
            "more": {{"model/extra": np.ones(1)}},
            "quantized": {{"model/codes": np.int8([1, 3])}},
        }}.items():
            baton.Checkpoint.write(name, state_of(values(1) | change))
"""

BRANCH = """
    import numpy as np
    import baton
    from baton import session

    def train():
        state = baton.State().replicated("model/half", half := np.zeros(3, np.float16))
        session.get_checkpoint().restore(state)
        assert session.get_checkpoint().params() == {"width": 3}
        assert session.get_checkpoint().read("model/notes") == {"model/notes": {"step": 3}}
        assert (half == 60_064).all()
        session.report({}, state)

    raise SystemExit(baton.fit(baton.RunConfig(resume_from="mean"), train).exit_code())
"""


@pytest.fixture(scope="module")
def made(tmp_path_factory):
    python = Python(tmp_path_factory.mktemp("made"))
    outcome = python.run(WRITE, ranks=2)
    assert outcome.code == 0, outcome.output
    return python


@pytest.fixture
def saved(made):
    return checkpoints(made.trial_dir)


def test_floats_are_the_mean_and_the_rest_is_the_newests(saved, tmp_path):
    outcome = baton("average", saved[2], saved[3], saved[1], "--to", "mean", cwd=tmp_path)
    assert outcome.stdout == (
        "mean: 64 arrays, the mean of 3 checkpoints\n"
        f'not averaged, but taken from {saved[3]}: "model/count", "model/mask"\n'
    )
    mean, inputs = read_state(tmp_path / "mean"), [read_state(saved[n]) for n in (3, 2, 1)]
    assert mean.keys() == {name for name in inputs[0] if name.startswith("model/")}
    for name in mean.keys() - {"model/notes"}:
        expected = inputs[0][name]
        if expected.dtype.kind == "f" and name != "model/frozen":
            expected = (sum(one[name].astype(float) for one in inputs) / 3).astype(expected.dtype)
        assert mean[name].tobytes() == expected.tobytes(), name
    assert baton("verify", tmp_path / "mean").code == 0
    outcome = Python(tmp_path).run(BRANCH)
    assert outcome.code == 0, outcome.output


def test_each_ranks_own_values_are_averaged_apart(saved, tmp_path):
    assert baton("average", *saved.values(), "--prefix", "own", "--to", tmp_path / "m").code == 0
    mean = read_state(tmp_path / "m")
    assert mean == {"own/w/rank-00000": np.float32([0]), "own/w/rank-00001": np.float32([2])}


def test_a_refusal_names_the_cause_and_changes_nothing(made, saved, tmp_path):
    damaged = shutil.copytree(saved[2], tmp_path / "damaged")
    data = bytearray((file := damaged / "rank-00001.h5").read_bytes())
    data[len(data) // 2] ^= 1
    file.write_bytes(data)
    before = contents(tmp_path), sorted(tmp_path.iterdir())

    def error(*words, to=tmp_path / "mean"):
        return error_line(baton("average", saved[1], *words, "--to", to, cwd=made.folder))

    assert '"model/half" is float16[3] in the first, but float16[4]' in error("longer")
    assert "but float32[3] in the second" in error("wider")
    assert 'only the second has "model/extra"' in error("more")
    assert '"model/codes", which is int8 and so may be quantized' in error("quantized")
    assert f"{file} is damaged" in error(damaged)
    assert "no such folder" in error("nowhere")
    assert "is a trial. Name checkpoints" in error(made.trial_dir)
    assert 'no entry under "ema"' in error("--prefix", "ema")
    assert "no floats" in error("--prefix", "model/count")
    assert 'its ranks differ in "stages/w"' in error("--prefix", "stages")
    assert "exists already" in error(saved[2], to=damaged)
    assert "belongs to a run" in error(saved[2], to=saved[1].parent / "mean")
    assert (contents(tmp_path), sorted(tmp_path.iterdir())) == before
