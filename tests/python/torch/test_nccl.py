"""How an NCCL group is made and ended, with stand-ins for the calls that need a GPU."""

import threading

import pytest
import torch
import torch.distributed as dist

import baton
import baton.torch
from baton.torch import _distributed

GPU = torch.device("cuda", 0)


@pytest.fixture
def calls(monkeypatch):
    made = {}
    monkeypatch.setattr(_distributed, "_choose_device", lambda _: GPU)
    monkeypatch.setattr(_distributed, "_refuse_shared_gpu", lambda _: None)
    monkeypatch.setattr(dist, "is_initialized", lambda: "init" in made)
    monkeypatch.setattr(dist, "init_process_group", lambda _, **given: made.update(init=given))
    monkeypatch.setattr(dist, "destroy_process_group", lambda: made.update(end="destroy"))
    abort = lambda: made.update(end="abort")  # noqa: E731
    monkeypatch.setattr(dist.distributed_c10d, "_abort_process_group", abort)
    return made


def fit(*, fails: bool) -> baton.Result:
    def train():
        baton.torch.init_distributed("nccl")
        if fails:
            raise ValueError("the loss exploded")

    return baton.fit(baton.RunConfig(trackers=[]), train)


def test_the_group_is_bound_to_its_gpu_and_ends_in_order_after_a_finished_run(calls):
    assert fit(fails=False).status == "finished"
    assert calls["init"]["device_id"] == GPU
    assert calls["end"] == "destroy"


def test_after_a_failure_it_is_aborted(calls):
    assert fit(fails=True).status == "failed"
    assert calls["end"] == "abort"


@pytest.mark.usefixtures("calls")
def test_an_abort_that_hangs_does_not_hold_fit(monkeypatch):
    never = threading.Event()
    monkeypatch.setattr(dist.distributed_c10d, "_abort_process_group", never.wait)
    monkeypatch.setattr(_distributed, "_LONGEST_ABORT_SECONDS", 0.1)
    assert fit(fails=True).status == "failed"
    never.set()
