"""The process group, and models and loaders whose ranks differ. For three ranks."""

import os
import socket
from pathlib import Path
from types import SimpleNamespace
from typing import Any
from unittest import mock

import numpy as np
import torch
import torch.distributed as dist
from torch.utils.data import DataLoader

import baton
from baton import session
from baton.torch import (
    init_distributed,
    loss_weight,
    prepare_data_loader,
    prepare_model,
    tensors,
)
from support.torch_data import PINNED_SUM, SIZE, fit, rows, two_epochs


def listening() -> set[tuple[str, int]]:
    """The addresses of this process's listening TCP sockets."""
    found = set()
    for path in list(Path("/proc/self/fd").iterdir()):
        if path.is_socket():
            with socket.socket(fileno=os.dup(int(path.name))) as one:
                is_tcp = one.family in (socket.AF_INET, socket.AF_INET6)
                if is_tcp and one.getsockopt(socket.SOL_SOCKET, socket.SO_ACCEPTCONN):
                    found.add(one.getsockname()[:2])
    return found


def test_only_ranks_with_one_and_the_same_gpu_are_refused():
    def check(uuids: list[int], buses: list[int]) -> Any:
        def train(_: Any) -> str:
            rank = session.get_world_rank()
            uuid = SimpleNamespace(bytes=[uuids[rank]] * 16)
            stand_in = SimpleNamespace(uuid=uuid, pci_bus_id=buses[rank])
            with mock.patch("torch.cuda.get_device_properties", return_value=stand_in):
                baton.torch._distributed._refuse_shared_gpu(torch.device("cuda", 0))
            return "taken"

        return train

    assert fit(check([1, 2, 3], [7, 7, 7])) == fit(check([0, 0, 0], [1, 2, 3])) == "taken"
    assert "ranks 0 and 1 have the same GPU" in fit(check([1, 1, 2], [7, 7, 8]), "refused")


def test_a_large_buffer_is_rank_0s_throughout():
    def train(_: Any) -> Any:
        model = torch.nn.Module()
        model.register_buffer("queue", torch.full((9, 1 << 20), session.get_world_rank() + 1.0))
        state = baton.torch.add(baton.State(), "model", model)
        if checkpoint := session.get_checkpoint():
            checkpoint.restore(state)
            return model.queue.min().item(), model.queue.max().item()
        return session.report({}, state)

    fit(train, trial="buffer")
    assert fit(train, trial="buffer") == (1, 1)


def test_each_fit_has_a_group_that_listens_on_one_address_and_ends_with_it():
    def train(_: Any) -> set[tuple[str, int]]:
        before = listening()
        assert init_distributed("gloo") == torch.device("cpu")
        assert dist.get_rank() == session.get_world_rank()
        assert dist.get_world_size() == 3
        total = torch.tensor([dist.get_rank() + 1])
        dist.all_reduce(total)
        assert total.item() == 6

        opened = listening() - before
        is_one_node = len(session.get_trial_resources().nodes) == 1
        own = "127.0.0.1" if is_one_node else socket.gethostbyname(socket.gethostname())
        assert {address for address, _ in opened} == {own}, opened
        store = dist.distributed_c10d._get_default_store()
        while isinstance(store, dist.PrefixStore):
            store = store.underlying_store
        if is_one_node:  # No other user can open it, and nothing is left after a kill.
            status = Path(store.path).stat()
            assert status.st_mode & 0o077 == 0
            session.barrier()
            assert Path(store.path).stat().st_nlink == 0
        return opened

    environment = dict(os.environ)
    for _ in range(2):
        assert not fit(train) & listening()
        assert not dist.is_initialized()
    assert dict(os.environ) == environment


def test_uneven_and_empty_parts_give_the_gradient_of_one_process():
    torch.manual_seed(0)
    x, y = torch.randn(SIZE, 3), torch.randn(SIZE, 1)
    model, reference = torch.nn.Linear(3, 1), torch.nn.Linear(3, 1)
    reference.load_state_dict(model.state_dict())

    def train(shard: Any) -> None:
        init_distributed("gloo")
        parallel = torch.nn.parallel.DistributedDataParallel(model)
        sizes = []
        dataset = torch.utils.data.TensorDataset(x, y)
        for batch, (inputs, targets) in two_epochs(shard, dataset, num_workers=1):
            model.zero_grad()
            reference.zero_grad()
            ((parallel(inputs) - targets).square().mean() * loss_weight(batch)).backward()
            whole = session.all_gather(batch.indices())
            (reference(x[whole]) - y[whole]).square().mean().backward()
            torch.testing.assert_close(model.weight.grad, reference.weight.grad)
            assert len(tensors(batch)["data"]) == batch.size()
            sizes.append(session.all_gather(batch.size()).tolist())
        assert sizes == [[2, 1, 1], [2, 1, 1], [1, 1, 0]] * 2

    fit(train)


def test_augmentation_does_not_depend_on_the_ranks():
    def train(shard: Any) -> None:
        everyone = session.all_gather(np.array(rows(shard)))
        assert everyone[:, 1:].sum().round(9) == PINNED_SUM

    fit(train)


def test_a_prepared_loader_keeps_its_order_and_refuses_a_sampler_that_it_would_lose():
    def train(_: Any) -> None:
        loader, rank = prepare_data_loader(DataLoader(range(9), 2)), session.get_world_rank()
        assert [batch.tolist() for batch in loader] == [[rank, rank + 3], [rank + 6]]

    fit(train)
    error = fit(lambda _: prepare_data_loader(DataLoader(range(9), sampler=[1, 2])), "refused")
    assert "add_dist_sampler=False" in error


def test_a_prepared_models_first_step_rounds_like_the_later_ones():
    def train(_: Any) -> None:
        torch.manual_seed(session.get_world_rank())
        model = prepare_model(torch.nn.Sequential(*(torch.nn.Linear(30, 30) for _ in range(3))))
        assert all(one.grad is None for one in model.parameters())
        inputs, gradients = torch.randn(4, 30), []
        for _ in range(3):
            model.zero_grad()
            model(inputs).square().mean().backward()
            gradients.append(torch.cat([one.grad.flatten() for one in model.parameters()]))
        assert all(torch.equal(one, gradients[0]) for one in gradients)

    fit(train)
