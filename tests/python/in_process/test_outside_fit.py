"""Checkpoints that are written and read with no run, and restores that are lenient."""

import random

import numpy as np
import pytest

import baton
from baton import Checkpoint, Refusal, State, session


def state_of(**values):
    state = State()
    for name, value in values.items():
        state.replicated(name.replace("__", "/"), value)
    return state


def bits(kind, *values):
    return baton.external(len(values), kind, lambda to: np.copyto(to, values, "unsafe"), None)


def test_read_gives_back_what_write_stored(tmp_path):
    arrays = {
        "model/w": np.arange(12.0).reshape(3, 4).T,
        "model/flags": np.array([True, False]),
        "model/none": np.zeros((2, 0), np.float16),
        "models": np.array(7, np.uint8),
    }
    notes = {"seen": {1, 2}, "pair": (0.5, float("inf"))}
    state = state_of(**arrays, notes=notes, brain=bits("bfloat16", 0x3FC0, 0xFF80))
    checkpoint = Checkpoint.write(tmp_path / "a/b", state.per_rank("own", np.ones(1)))

    values = checkpoint.read()
    assert values.keys() == {*arrays, "notes", "brain", "own"}
    for name, array in arrays.items():
        np.testing.assert_array_equal(values[name], array, strict=True)
        assert values[name].flags.writeable
    assert values["notes"] == notes
    np.testing.assert_array_equal(values["brain"], np.float32([1.5, -np.inf]), strict=True)
    assert values["own"] == {0: np.ones(1)}
    assert checkpoint.read("model/").keys() == {"model/w", "model/flags", "model/none"}
    assert checkpoint.read("models").keys() == {"models"}
    with pytest.raises(Refusal, match=r'no entry under "mod". The prefix can be: "brain", "model"'):
        checkpoint.read("mod")


def test_write_changes_nothing_that_exists(tmp_path, save):
    state = state_of(w=np.ones(2))
    saved = save(state).path()
    (tmp_path / "empty").mkdir()
    before = sorted(tmp_path.rglob("*"))
    half = State().sharded("w", np.ones(2), offset=0, total=4)
    for path, written, problem in [
        (tmp_path / "empty", state, "exists already"),
        (saved.parent / "checkpoint_000009", state, "belongs to a run"),
        (saved / "inner", state, "belongs to a run"),
        (tmp_path / "new", half, "only a part of its array"),
        (tmp_path / "new", State(), "the State is empty"),
    ]:
        with pytest.raises(Refusal, match=problem):
            Checkpoint.write(path, written)
    with pytest.raises(baton.Error, match="ZeroDivisionError"):
        Checkpoint.write("new", state_of(w=baton.external(1, "int8", lambda _: 1 / 0, None)))
    assert sorted(tmp_path.rglob("*")) == before


def test_a_checkpoint_has_its_runs_params(fit):
    params = {"lr": 0.5, "name": "a"}
    result = fit(lambda: session.report({}, state_of(w=np.ones(1))), params=params)
    assert Checkpoint.open(result.latest_checkpoint.path()).params() == params


def test_a_lenient_restore_names_what_it_leaves_out():
    stored = state_of(body=np.ones(2), head=np.ones(3), half=np.ones(2), log=[1], spare=np.ones(1))
    checkpoint = Checkpoint.write("c", stored.replicated("rng", random.Random(1)))
    own = {"body": np.zeros(2), "head": np.zeros(4), "half": np.zeros(2, np.float16)}
    own |= {"new": np.zeros(1), "log": {"a": 1}, "rng": np.random.default_rng(0)}

    with pytest.raises(Refusal):
        checkpoint.restore(state_of(**own))
    assert not own["body"].any()
    left_out = checkpoint.restore(state_of(**own), strict=False)
    assert left_out == ["half", "head", "log", "new", "rng"]
    assert own["body"].all()
    assert not own["head"].any()
    assert own["log"] == {"a": 1}
    assert "half" not in checkpoint.restore(state_of(**own), strict=False, cast=True)
    assert own["half"].all()


@pytest.mark.parametrize("value", [np.zeros(4), [0.0]])
def test_damage_is_never_left_out_or_read(value):
    checkpoint = Checkpoint.write("c", state_of(x=value))
    file = checkpoint.path() / "state.h5"
    file.write_bytes(file.read_bytes()[:-1] + b"?")
    with pytest.raises(Refusal, match="is damaged"):
        checkpoint.restore(state_of(x=value), strict=False)
    with pytest.raises(Refusal, match="is damaged"):
        checkpoint.read()


@pytest.mark.parametrize(
    ("there", "here"),
    [("float32", "float16"), ("float16", "float64"), ("float64", "float32"), ("int64", "uint8")],
)
def test_a_cast_rounds_as_numpy_does(there, here):
    values = np.random.default_rng(0).uniform(0, 200, (3, 5001)).astype(there)
    checkpoint = Checkpoint.write("c", state_of(a=values, b=values))
    plain, strided, rows = (np.zeros(s, here) for s in ((3, 5001), (5001, 3), (1, 5001)))
    assert checkpoint.restore(state_of(a=plain, b=strided.T), cast=True) == []
    checkpoint.restore(State().sharded("a", rows, origin=(1, 0), total=(3, 5001)), cast=True)
    np.testing.assert_array_equal(plain, values.astype(here))
    np.testing.assert_array_equal(strided.T, plain)
    np.testing.assert_array_equal(rows, plain[1:2])


@pytest.mark.parametrize(
    ("stored", "here", "problem"),
    [
        (np.float32([1, 1e5]), "float16", "float16 cannot hold"),
        (np.float64([np.inf, 1e300]), "float32", "float32 cannot hold"),
        (np.int32([1, -1]), "uint64", "uint64 cannot hold"),
        (np.float32([1, 2]), "int32", r"but int32\[2\]"),
        (np.int8([1, 2]), "float32", r"but float32\[2\]"),
        (np.uint8([1, 0]), "bool", r"but boolean\[2\]"),
    ],
)
def test_a_cast_that_would_lose_the_value_changes_nothing(stored, here, problem):
    checkpoint = Checkpoint.write("c", state_of(a=np.ones(1), x=stored))
    other = np.zeros(1)
    with pytest.raises(Refusal, match=problem):
        checkpoint.restore(state_of(a=other, x=np.zeros(2, here)), cast=True)
    assert not other.any()


def test_a_branch_may_drop_what_is_left_out_but_a_resume_must_discard_it(fit, tmp_path):
    start = Checkpoint.write("c", state_of(body=np.ones(2), head=np.ones(3), log=[1]))

    def training(head, log, discarded=()):
        def train():
            state = state_of(body=(body := np.zeros(2)), head=np.zeros(head), log=log)
            session.get_checkpoint().restore(state, strict=False)
            for name in discarded:
                session.get_checkpoint().discard(name)
            session.report({"body": body.sum()}, state)
            raise KeyError("unfinished")

        config = baton.RunConfig(storage=tmp_path, trackers=[], resume_from=start.path())
        return baton.fit(config, train)

    branch = training(4, [])
    assert "unfinished" in branch.error
    assert branch.latest_checkpoint.metrics() == {"body": 2}
    assert 'has not restored "head", "log"' in training(5, {}).error
    assert "unfinished" in training(5, {}, ["head", "log"]).error
