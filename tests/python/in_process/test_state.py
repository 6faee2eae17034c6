"""Each kind of value goes into a checkpoint and comes back, or is refused by name."""

import random
import tracemalloc

import numpy as np
import pytest

import baton
from baton import session
from support.trial import checkpoints, journal_length, read_state

DTYPES = ["?", "i1", "i2", "i4", "i8", "u1", "u2", "u4", "u8", "f2", "f4", "f8"]
VIEWS = {
    "whole": lambda a: a,
    "transposed": lambda a: a.transpose(2, 0, 1),
    "reversed": lambda a: a[::-1, :, ::-1],
    "stepped": lambda a: a[1:, ::2],
    "column": lambda a: a[:, 1:2, 3],
    "no_axes": lambda a: a[1, 2, 3, ...],
    "empty": lambda a: a[:, :0],
}


def state_of(**values):
    state = baton.State()
    for name, value in values.items():
        state.replicated(name, value)
    return state


def read_only(array):
    array.flags.writeable = False
    return array


class OnlyDlpack:
    def __init__(self, array):
        self._array = array

    def __dlpack__(self, **options):
        return self._array.__dlpack__(**options)


@pytest.mark.parametrize("dtype", DTYPES)
def test_an_array_comes_back_in_place_whatever_its_strides(save, dtype):
    source = np.random.default_rng(1).integers(0, 2 if dtype == "?" else 99, (3, 4, 5))
    source = source.astype(dtype)
    checkpoint = save(state_of(**{name: view(source) for name, view in VIEWS.items()}))
    stored, shapes = read_state(checkpoint.path()), {e.name: e.shape for e in checkpoint.entries()}
    for name, view in VIEWS.items():
        np.testing.assert_array_equal(stored[name], view(source), strict=True)
        assert shapes[name] == view(source).shape
        target, expected = np.zeros_like(source), np.zeros_like(source)
        view(expected)[...] = view(source)
        checkpoint.restore(state_of(**{name: view(target)}))
        np.testing.assert_array_equal(target, expected)


def test_read_only_and_broadcast_arrays_can_be_saved(save):
    values = {"fixed": read_only(np.arange(3.0)), "wide": np.broadcast_to(np.arange(3), (2, 3))}
    np.testing.assert_equal(read_state(save(state_of(**values)).path()), values)


def test_anything_with_dlpack_is_an_array(save):
    target = np.zeros(4)
    save(state_of(x=OnlyDlpack(np.arange(4.0)))).restore(state_of(x=OnlyDlpack(target)))
    assert target.tolist() == [0, 1, 2, 3]


def test_a_state_names_arrays_and_copies_none(save):
    whole = np.zeros((1000, 1000))
    tracemalloc.start()  # NumPy tells it of every array that it allocates.
    state = state_of(whole=whole, strided=whole.T)
    whole += 7
    checkpoint = save(state)
    whole += 1
    checkpoint.restore(state)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < whole.nbytes / 8
    assert (whole == 7).all()


def test_an_array_may_change_as_soon_as_report_returns(fit):
    def train():
        values = np.ones(1 << 20)
        session.report({}, state_of(x=values))
        values[:] = 2

    assert (read_state(fit(train).latest_checkpoint.path())["x"] == 1).all()


def test_dicts_and_lists_keep_their_values_types_and_bits(save):
    plain = {
        "numbers": [0.1, -0.0, 5e-324, float("inf"), float("nan"), 2**80, True, None],
        "text": ["é\0\udc80", b"\0\xff"],
        "keys": {1: "a", (2, 3): {4}, "$float": "no tag"},
        "looks like a tag": {"$tuple": [1]},
    }
    own, history = {"stale": 1}, [9]
    checkpoint = save(state_of(plain=plain, history=[np.float32(0.5), np.int8(3), np.True_]))
    checkpoint.restore(state_of(plain=own, history=history))
    assert repr(own) == repr(plain)
    assert repr(history) == "[0.5, 3, True]"


@pytest.mark.parametrize(
    "make",
    [
        lambda: random,
        lambda: np.random,
        random.Random,
        np.random.RandomState,
        lambda: np.random.RandomState(np.random.PCG64()),
        *(
            lambda bits=bits: np.random.Generator(getattr(np.random, bits)())
            for bits in ("PCG64", "PCG64DXSM", "MT19937", "Philox", "SFC64")
        ),
    ],
)
def test_a_generator_goes_on_from_where_it_was_saved(save, make):
    def draw(engine):  # An odd number of these leaves a spare value in some engines.
        return [(getattr(engine, "gauss", None) or engine.normal)(0, 1) for _ in range(3)]

    saved = make()
    draw(saved)
    checkpoint = save(baton.State().per_rank("noise", saved))
    expected, own = draw(saved), make()
    checkpoint.restore(baton.State().per_rank("noise", own))
    assert draw(own) == expected


@pytest.mark.parametrize(
    ("dtype", "stored"), [("f4", "float32"), (bool, "boolean"), ("bfloat16", "bfloat16")]
)
def test_external_memory_goes_through_its_callbacks(save, dtype, stored):
    taken = []
    value = baton.external((2, 3), dtype, lambda a: a.fill(1), lambda a: taken.append(a.tolist()))
    checkpoint = save(state_of(x=value))
    assert checkpoint.entries() == [("x", stored, (2, 3))]
    checkpoint.restore(state_of(x=value))
    assert taken == [[[1] * 3] * 2]


def test_include_adds_all_or_nothing(save):
    state = state_of(**{"m/b": [1]})
    with pytest.raises(baton.Refusal, match='"m/b" is named twice'):
        state.include("m", state_of(a=[2], b=[3]))
    state.include("n", state)
    assert [entry.name for entry in save(state).entries()] == ["m/b", "n/m/b"]


@pytest.mark.parametrize(
    ("bad", "problem"),
    [
        (np.zeros(3, "f4"), r"float64\[3\] there, but float32\[3\]"),
        (np.zeros((3, 1)), r"float64\[3\] there"),
        (np.zeros(3, ">f8"), "dtype >f8"),
        (read_only(np.zeros(3)), "read-only"),
        ({}, "there, but"),
        (random.Random(), "there, but"),
        (baton.external(3, "f8", print, None), "no copy_in"),
    ],
)
def test_a_restore_that_does_not_fit_names_the_entry_and_changes_nothing(save, bad, problem):
    checkpoint = save(state_of(a=np.ones(2), b=[1], c=random.Random(1), z=np.ones(3)))
    array, items, engine = np.zeros(2), [0], random.Random(2)
    with pytest.raises(baton.Refusal, match=f'"z".*{problem}'):
        checkpoint.restore(state_of(a=array, b=items, c=engine, z=bad))
    assert (array.tolist(), items, engine.random()) == ([0, 0], [0], random.Random(2).random())


@pytest.mark.parametrize(
    ("saved", "own"),
    [([1], {}), (np.random.default_rng(), np.random.Generator(np.random.SFC64()))],
)
def test_text_of_another_kind_changes_nothing(save, saved, own):
    array = np.zeros(2)
    with pytest.raises(baton.Refusal, match='"z"'):
        save(state_of(a=np.ones(2), z=saved)).restore(state_of(a=array, z=own))
    assert not array.any()


def test_what_cannot_be_saved_is_named_and_stores_nothing(fit):
    cycle = []
    cycle.append(cycle)
    arrays = [np.zeros(2, dtype) for dtype in ("c8", "g", ">i4", "O", "U1", "M8[s]", "i4,i4")]
    misaligned = np.zeros(3, "i1,f8")["f1"]

    def train():
        for bad in [*arrays, misaligned, {"f": print}, [np.zeros(2, "O")], cycle, [10**5000]]:
            with pytest.raises(baton.Refusal, match='cannot save the state entry "z"'):
                session.report({}, state_of(a=np.ones(2), z=bad))
        with pytest.raises(baton.Refusal, match='"a//b"'):
            session.report({}, state_of(**{"a//b": []}))
        session.report({}, state_of(a=np.ones(2)))

    trial_dir = fit(train).trial_dir
    assert (list(checkpoints(trial_dir)), journal_length(trial_dir)) == ([1], 1)


@pytest.mark.parametrize("bad", [1.5, "text", (1,), np.int8(1), None, print, random.SystemRandom()])
def test_a_value_that_no_restore_could_change_is_refused_at_once(bad):
    state = baton.State()
    with pytest.raises(baton.Refusal, match=f'"z" is a {type(bad).__name__}'):
        state.replicated("z", bad)
    assert state.empty()


@pytest.mark.parametrize(("offset", "total"), [(0.5, 12), (0, "12"), (0, (6, 2))])
def test_a_bad_slice_is_refused_by_name(offset, total):
    with pytest.raises(baton.Refusal, match='"z"'):
        baton.State().sharded("z", np.zeros((4, 3)), offset=offset, total=total)


def test_an_error_in_a_callback_names_the_entry(save):
    checkpoint = save(state_of(z=np.ones(2)))
    with pytest.raises(baton.Error, match=r'(?s)"z".*ZeroDivisionError'):
        checkpoint.restore(state_of(z=baton.external(2, "f8", None, lambda _: 1 / 0)))
