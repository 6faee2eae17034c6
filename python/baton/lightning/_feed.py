"""Puts Baton's order in the place of the training loader's."""

import contextlib
import functools
import os
import random
import zlib
from collections.abc import Iterator
from typing import Any

import numpy as np
import torch
from lightning.pytorch.trainer.states import RunningStage
from lightning.pytorch.utilities.seed import isolate_rng
from torch.utils import data

from baton import _core, session
from baton._checkpoint import Checkpoint
from baton._errors import Refusal
from baton._replaced import replaced
from baton.lightning._begun import Begun
from baton.torch._fetch import Fetcher
from baton.torch._split import derive_seed
from baton.torch._trainers import Batches, Order, Stream, is_plain, is_stream

_IN_BATCHES = ("val_check_interval", "limit_train_batches")  # Where they are whole numbers.


class _BatchFetcher(Fetcher):
    def __getitem__(self, task: tuple[int, list[int]]) -> Any:
        """Seeds once for a batch. A seed for each sample would cost 14 µs each."""
        step, indices = task
        self._reseed(0, step, indices[0])
        fetch_all = getattr(self.dataset, "__getitems__", None)
        return self.collate(fetch_all(indices) if fetch_all else [self.dataset[i] for i in indices])


class _LateBatches(Batches):
    _fetcher = _BatchFetcher

    def __iter__(self) -> Iterator[Any]:
        """Starts at the first fetch: Lightning makes an iterator before it has its position."""
        yield from super().__iter__()


class Feed:
    """The training data of one fit. `stored` is an earlier attempt's `record()`."""

    def __init__(
        self, trainer: Any, stored: dict[str, Any] | None, checkpoint: Checkpoint | None
    ) -> None:
        self._trainer, self._stored, self._checkpoint = trainer, stored, checkpoint
        # For the next loader. Where they differ by epoch, the first is only asked for its length.
        self._resuming = None if trainer.reload_dataloaders_every_n_epochs else stored
        self._accumulation: int = trainer.accumulate_grad_batches  # As the program gave it.
        self._own_seed = int(os.environ.get("PL_GLOBAL_SEED", "0"))
        self._seed = int(session.broadcast(np.array([self._own_seed]))[0])
        # On several devices Lightning shuffles even a loader that does not ask for it.
        connector = trainer._accelerator_connector
        splits = connector.is_distributed and connector.use_distributed_sampler
        self._shuffles = stored["shuffles"] if stored else splits and not trainer.overfit_batches
        self._batches: Batches | Stream | None = None
        self._subset = 0
        self.begun: Begun | None = None  # For a run that goes on from a file of Lightning's.

    @property
    def order(self) -> Order | Stream:
        assert self._batches is not None
        return self._batches.order

    @property
    def stream(self) -> Stream | None:
        return self._batches if isinstance(self._batches, Stream) else None

    def record(self) -> dict[str, Any]:
        loop = self._trainer.fit_loop
        return {
            "order": self.order.record(),
            "shuffles": self._shuffles,
            "epoch": loop._last_train_dl_reload_epoch,
            "validation_epoch": loop.epoch_loop.val_loop._last_val_dl_reload_epoch,
            "subset": self._subset,
            "accumulation": self.order.accumulation,
        }

    @contextlib.contextmanager
    def loading(self) -> Iterator[None]:
        """Surrounds Lightning's request for the loader."""
        trainer, earlier = self._trainer, self._batches
        connector = trainer._data_connector
        prepare_other = connector._prepare_dataloader

        def prepare(loader: Any, shuffle: bool, mode: RunningStage) -> Any:
            if mode != RunningStage.TRAINING:
                return prepare_other(loader, shuffle, mode)
            if self._batches is not earlier:
                raise Refusal(
                    "the training data is several loaders, but Baton keeps the position of one. "
                    "Join their datasets, as with StackDataset or ConcatDataset."
                )
            return self._take_over(loader)

        with contextlib.ExitStack() as stack:
            stack.enter_context(replaced(connector, "_prepare_dataloader", prepare))
            if trainer.reload_dataloaders_every_n_epochs:
                # A resume asks again at another moment, and must get the same data.
                stack.enter_context(isolate_rng())
                seed = derive_seed(self._seed, trainer.current_epoch) % 2**32
                for set_seed in (torch.default_generator.manual_seed, np.random.seed, random.seed):
                    set_seed(seed)
            yield

    def load_as_stored(self) -> None:
        """Asks for the loaders that the run last used, in the epochs in which it did."""
        trainer, loop, stored = self._trainer, self._trainer.fit_loop, self._stored
        if stored is None:
            return
        if trainer.reload_dataloaders_every_n_epochs:
            loop._combined_loader, self._resuming = None, stored
        with replaced(loop.epoch_progress.current, "completed", stored["epoch"]):
            loop.setup_data()
        if stored["validation_epoch"] >= 0:
            with replaced(loop.epoch_progress.current, "completed", stored["validation_epoch"]):
                trainer.validating = True
                loop.epoch_loop.val_loop.setup_data()
                trainer.training = True

    def follow_loop(self) -> None:
        """Goes to where Lightning's counters are. A `ckpt_path` may have set them."""
        loop, order = self._trainer.fit_loop, self.order
        order.begin_epoch(loop.epoch_progress.current.processed)
        order.steps_in_epoch = loop.epoch_loop.batch_progress.current.ready // order.accumulation
        order.steps = order.steps or self._trainer.global_step
        _core.set_loop_steps(order.steps)

    def _take_over(self, loader: Any) -> Batches | Stream:
        earlier, stored, self._resuming = self._batches, self._resuming, None
        batches = (self._stream if is_stream(loader) else self._ordered)(loader, stored)
        order = batches.order
        self._trainer.fit_loop.global_batch = order.global_size
        if earlier:
            order.steps = max(order.steps, earlier.order.steps)
            earlier.close()
        if order.accumulation != self._accumulation:
            self._accumulate(order.accumulation)
        self._batches = batches
        return batches

    def _stream(self, loader: Any, stored: dict[str, Any] | None) -> Stream:
        """As in Lightning, an iterable dataset must split itself among the ranks."""
        splits = self._trainer._accelerator_connector.use_distributed_sampler
        is_indexed = isinstance(loader, data.DataLoader) and not isinstance(
            loader.dataset, data.IterableDataset
        )
        stream = Stream(
            loader,
            is_whole=splits and is_indexed,
            accumulation=self._accumulation,
            own_seed=self._own_seed,
            seed=self._seed,
            stored=stored and stored["order"],
            checkpoint=self._checkpoint,
        )
        first = self.begun.first(stream) if self.begun and not self._batches else None
        if first and first["global_size"] != stream.global_size:
            raise Refusal(
                f"cannot resume: the run has a global batch of {first['global_size']}, but this "
                f"job has {stream.global_size}. Change the ranks, batch_size or the accumulation."
            )
        return stream

    def _ordered(self, loader: Any, stored: dict[str, Any] | None) -> Batches:
        _refuse_own_iteration(loader)
        _refuse_own_split(self._trainer, loader)
        make_order = functools.partial(
            Order,
            self._with_lightnings_shuffle(loader),
            accumulation=self._accumulation,
            seed=self._seed,
            stored=stored and stored["order"],
            # The next epoch's samples, which follow a skip, are not to be had yet.
            can_skip=not self._trainer.reload_dataloaders_every_n_epochs,
        )
        order = make_order()
        if self.begun is not None and self._batches is None:
            order = make_order(first=self.begun.first(order))
        self._subset = _subset_checksum(loader.dataset)
        sums = {*session.all_gather(self._subset).tolist(), *([stored["subset"]] if stored else [])}
        if len(sums) > 1:
            raise Refusal(
                "the training data is a Subset whose samples differ between ranks or attempts. "
                "Call seed_everything before random_split, or give that a seeded generator."
            )
        return _LateBatches(loader, order)

    def _with_lightnings_shuffle(self, loader: Any) -> Any:
        batches: Any = getattr(loader, "batch_sampler", None)
        is_in_order = (
            is_plain(batches, data.BatchSampler) and type(batches.sampler) is data.SequentialSampler
        )
        if not (self._shuffles and is_in_order and len(loader.dataset)):
            return loader
        return data.DataLoader(
            loader.dataset, batches.batch_size, True, drop_last=batches.drop_last
        )

    def _accumulate(self, count: int) -> None:
        """Keeps the global batch on another number of ranks."""
        trainer, given = self._trainer, self._accumulation
        counts = {name: n for name in _IN_BATCHES if isinstance(n := getattr(trainer, name), int)}
        obstacles = [f"{name}={n}" for name, n in counts.items() if n * count % given]
        if not trainer.lightning_module.automatic_optimization:
            obstacles.append("manual optimization")
        if trainer.reload_dataloaders_every_n_epochs:
            obstacles.append("reload_dataloaders_every_n_epochs")
        if obstacles:
            raise Refusal(
                f"cannot resume on {session.get_world_size()} ranks: the run's global batch needs "
                f"accumulate_grad_batches={count}, which does not go with {obstacles[0]}. Change "
                "the batch_size instead, or the number of ranks."
            )
        trainer.accumulate_grad_batches = count
        for name, number in counts.items():
            setattr(trainer, name, number * count // given)


def _refuse_own_iteration(loader: Any) -> None:
    kind = type(loader)
    is_torchs = kind.__module__.startswith("torchdata.") or not isinstance(loader, data.DataLoader)
    if not is_torchs and kind.__iter__ is not data.DataLoader.__iter__:
        raise Refusal(
            f"the training loader, a {kind.__name__}, has an __iter__ of its own, which Baton's "
            "order would bypass. Do that work in collate_fn or on_after_batch_transfer."
        )


def _refuse_own_split(trainer: Any, loader: Any) -> None:
    if trainer._accelerator_connector.use_distributed_sampler or trainer.world_size == 1:
        return
    if not is_plain(getattr(loader, "sampler", None), data.DistributedSampler):
        raise Refusal(
            "with use_distributed_sampler=False the training data may be split among the ranks "
            "already, and Baton would split it again. Give every rank the whole dataset, and leave "
            "that argument out."
        )


def _subset_checksum(dataset: Any) -> int:
    """An unseeded random_split would train on the validation's samples after a resume."""
    checksum = 0
    while isinstance(dataset, data.Subset):
        checksum = zlib.crc32(np.asarray(dataset.indices, np.int64).tobytes(), checksum)
        dataset = dataset.dataset
    return checksum
