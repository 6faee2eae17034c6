"""Programs that would lose work or go on wrongly, beside the like ones that are right."""

import queue
import threading
from collections import Counter, defaultdict, deque, namedtuple

import numpy as np
import pytest

import baton
from baton import session
from support.trial import checkpoints, read_run


@pytest.fixture
def refusal(tmp_path):
    def run(train, **settings):
        config = baton.RunConfig(storage=tmp_path, experiment="test", trackers=[], **settings)
        result = baton.fit(config, train)
        assert result.status == "refused", result.error
        return result.error

    return run


def state_of(*names):
    state = baton.State()
    for name in names:
        state.replicated(name, np.zeros(2))
    return state


def resuming(restored, discarded=None):
    def train():
        checkpoint = session.get_checkpoint()
        checkpoint.restore(state_of(*restored))
        if discarded is not None:
            checkpoint.discard(discarded)
        session.report({}, state_of("model/w", "adam/m"))

    return train


@pytest.mark.parametrize(
    ("restored", "discarded", "named"),
    [
        ([], None, '"adam/m", "model/w"'),
        (["model/w"], None, '"adam/m"'),
        (["model/w"], "ad", "adam"),
    ],
)
def test_a_save_that_would_drop_stored_entries_is_refused(
    fit, save, refusal, restored, discarded, named
):
    first = save(state_of("model/w", "adam/m"))
    assert named in refusal(resuming(restored, discarded))
    assert list(checkpoints(first.path().parents[1])) == [1]
    assert fit(resuming(["model/w"], "adam")).latest_checkpoint.iteration() == 2


def test_a_branch_may_leave_entries_behind_but_not_change_its_source(fit, save, refusal):
    first = save(state_of("model/w", "adam/m"))
    assert "has not restored" in refusal(resuming([]), trial="b", resume_from=first)
    fit(resuming(["model/w"]), trial="b", resume_from=first)
    other = fit(resuming(["model/w", "adam/m"])).latest_checkpoint
    assert "it began from" in refusal(lambda: None, trial="b", resume_from=other)
    result = fit(resuming(["model/w", "adam/m"]), trial="b")
    assert read_run(result.trial_dir)["settings"]["resume_from"] == str(first.path())


@pytest.mark.parametrize("make", [lambda: np.ones(3), lambda: np.arange(6.0).reshape(2, 3).T])
def test_an_array_that_the_program_has_replaced_is_refused(refusal, make):
    def train():
        w = first = make()
        state = baton.State().replicated("w", w)
        w = w - 0.1
        session.report({"moved": (w - first).sum()}, state)

    assert 'state entry "w"' in refusal(train)


def test_a_value_that_a_helper_declared_or_a_dict_held_is_watched_too(refusal):
    def made():
        w = np.ones(3)
        return w, baton.State().replicated("w", w)

    def from_helper():
        w, state = made()
        w = w - 0.1
        session.report({"first": w[0]}, state)

    def from_dict():
        weights = {"w": np.ones(3)}
        state = baton.State().replicated("w", weights["w"])
        weights["w"] = weights["w"] - 0.1
        session.report({}, state)

    assert 'state entry "w"' in refusal(from_helper)
    assert 'state entry "w"' in refusal(from_dict)


def test_views_constants_and_states_made_for_one_save_are_not_refused(fit):
    def made_now():
        counters = {"step": 1}
        return baton.State().replicated("counters", counters)

    def train():
        whole, frozen = np.ones(4), np.ones(4)
        frozen.flags.writeable = False
        view = whole[:2]
        state = baton.State().replicated("view", view).replicated("frozen", frozen)
        state.replicated("never held", np.arange(3))
        del view, frozen
        for number in range(3):
            constant = np.full(2, number)
            state.replicated(f"constants/{number}", constant)
        state.include("helper", made_now())
        for _ in range(2):
            session.report({}, state)
            session.report({}, made_now())

    assert fit(train).latest_checkpoint.iteration() == 4


def test_a_dict_comes_back_with_its_types_and_in_its_own_containers(save):
    point = namedtuple("point", "x y")
    stored = {"f": np.float32(0.1), "d": np.float64(2), "log": [[1], [2]], "p": point(1, 2)}
    stored |= {"c": Counter("aa"), "by": defaultdict(list, a=[1]), "q": deque([1], 3)}
    checkpoint = save(baton.State().replicated("d", stored))
    log = [[]] * 2
    own = {"log": log, "p": point(0, 0)}
    checkpoint.restore(baton.State().replicated("d", own))
    assert own == stored
    assert [type(value) for value in own.values()] == [type(value) for value in stored.values()]
    assert own["log"] is log
    assert own["q"].maxlen == 3
    with pytest.raises(baton.Refusal, match="masked"):
        baton.State().replicated("m", np.ma.masked_array([1.0], [True]))


def test_other_samples_of_the_same_number_are_refused(fit, refusal):
    def training(steps, **options):
        def train():
            session.get_checkpoint()
            for batch in session.get_dataset_shard().batches(
                global_size=10, steps=steps, **options
            ):
                session.report({"epoch": batch.epoch()}, baton.State())

        return train

    values = np.arange(1000)
    turned = {"train": baton.Dataset.from_array(np.roll(values, 500))}
    fit(training(2), datasets={"train": baton.Dataset.from_array(values)})
    assert "in another order" in refusal(training(3), datasets=turned)
    assert fit(training(3, may_change_order=True), datasets=turned).metrics == {"epoch": 1}
    fit(training(4), datasets=turned)


def in_a_thread(stream):
    batches = queue.Queue()
    thread = threading.Thread(target=lambda: [batches.put(batch) for batch in stream])
    thread.start()
    thread.join()
    return list(batches.queue)


@pytest.mark.parametrize("ahead", [list, in_a_thread])
def test_a_stream_that_is_fetched_ahead_needs_finish(fit, refusal, ahead):
    seen = []

    def train(finishes=True):
        session.get_checkpoint()
        for batch in ahead(session.get_dataset_shard().batches(global_size=1, shuffle=False))[:2]:
            index = int(batch.indices()[0])
            if finishes:
                seen.append(index)
                batch.finish()
            session.report({}, baton.State())

    datasets = {"train": baton.Dataset.range(6)}
    assert "batch.finish()" in refusal(lambda: train(False), datasets=datasets)
    fit(train, datasets=datasets)
    fit(train, datasets=datasets)
    assert seen == [0, 1, 2, 3]
