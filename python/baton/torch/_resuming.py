"""Keeps the place of each prepared loader in every checkpoint, and goes on from it."""

import dataclasses
import itertools
import json
import weakref
from collections.abc import Iterator
from typing import Any

import torch
from torch.utils import data

from baton import _scope
from baton.torch import _attachments, _steps
from baton.torch._fetch import preserving_generators
from baton.torch._split import Place, SplitSampler, derive_seed

_NAME = "torch_loaders"
_RANDOM_SAMPLERS = (data.RandomSampler, data.SubsetRandomSampler, data.WeightedRandomSampler)


class _Loaders:
    """The prepared loaders of one `fit`. Those of one kind are told apart by their order."""

    def __init__(self) -> None:
        self.all: list[weakref.ref[Progress]] = []
        self.numbers = itertools.count()
        self._has_read = False
        self._stored: list[Any] | None = None

    def alive(self) -> list["Progress"]:
        self.all = [one for one in self.all if one() is not None]
        return [progress for one in self.all if (progress := one()) is not None]

    def resume(self) -> None:
        """Late, since a program may prepare its loaders before it asks for its checkpoint."""
        if not self._has_read:
            if not _attachments.has_checkpoint():
                return
            self._has_read = True
            self._stored = json.loads(_attachments.read(_NAME) or "null")
        for progress in self.alive():
            if progress.is_new:
                progress.start(self._stored)

    def text(self) -> str:
        self.resume()
        return json.dumps([(one.kind, dataclasses.asdict(one.place)) for one in self.alive()])


class Progress:
    """Counts the epochs and batches of one loader."""

    def __init__(self, kind: str, place: Place, sampler: Any, *, is_resumed: bool) -> None:
        self.kind, self.place, self.is_new = kind, place, True
        self._sampler = sampler
        self._is_resumed = is_resumed  # Whether this attempt goes on with the trial's own run.
        self._stored: Place | None = None
        self._passes = 0
        scope = _scope.current
        if _NAME not in scope.values:
            scope.values[_NAME] = _Loaders()
            _attachments.attach(_NAME, scope.values[_NAME].text)
        self._loaders: _Loaders = scope.values[_NAME]
        self._loaders.all.append(weakref.ref(self))
        if not isinstance(sampler, SplitSampler):
            place.seed = next(self._loaders.numbers)  # Two loaders must not share an order.

    def start(self, stored: list[Any] | None) -> None:
        """Takes the first place of its kind out of a checkpoint's, if that has any."""
        self.is_new = False
        if stored is None:
            if self._is_resumed:
                self.place.seed, self.place.is_format_1 = 0, True  # The only order of format 1.
        elif own := next((one for one in stored if one[0] == self.kind), None):
            stored.remove(own)
            vars(self.place).update(own[1])
            self._stored = dataclasses.replace(self.place)

    def iterate(self, begin: Any) -> Iterator[Any]:
        """One pass. `begin` makes torch's own iterator."""
        self._loaders.resume()
        place, stored, steps = self.place, self._stored, _steps.count()
        self._enter_epoch()
        self._passes += 1
        first, own_pass = place.done, self._passes
        try:
            for batch in self._rest(begin):
                place.done += own_pass == self._passes
                yield batch
        except GeneratorExit:
            if own_pass == self._passes:
                place.is_left = True
                if stored and own_pass == 1 and place.done <= first + 1 and steps == _steps.count():
                    # The program only looked at a batch, which must not cost it the stored place.
                    vars(place).update(vars(stored))
                    self._stored = stored
            raise
        if own_pass == self._passes:
            place.epoch, place.offset, place.done = place.epoch + 1, 0, 0

    def _enter_epoch(self) -> None:
        place, sampler, stored = self.place, self._sampler, self._stored
        is_split = isinstance(sampler, SplitSampler)
        # A sampler of the program's own has no other epoch than the one that it was told.
        was_told = sampler.was_told if is_split else getattr(sampler, "epoch", 0) != 0
        is_begun = place.is_left or (stored is None and place.done > 0)
        if stored and stored.is_told and is_split and not was_told:
            # This is not the training loop, and it may expect a batch where none is left.
            is_begun |= place.done >= sampler.steps(len(sampler.dataset) - place.offset)
        epoch = sampler.epoch if was_told else place.epoch + is_begun
        if stored is None or epoch != place.epoch:
            place.offset = place.done = 0
        place.epoch, place.is_told, place.is_left, self._stored = epoch, was_told, False, None
        if is_split:
            sampler.epoch, sampler.was_told = epoch, False
            if (place.ranks, place.batch_size) != (sampler.num_replicas, sampler.batch_size):
                place.offset += place.done * place.ranks * place.batch_size
                place.done, place.ranks, place.batch_size = (
                    0,
                    sampler.num_replicas,
                    sampler.batch_size,
                )

    def _rest(self, begin: Any) -> Iterator[Any]:
        place = self.place
        if isinstance(self._sampler, SplitSampler):
            return begin()
        has_seed = isinstance(self._sampler, _RANDOM_SAMPLERS) and not place.is_format_1
        if not has_seed and place.done == 0:
            return begin()
        with preserving_generators():  # The stored run has made these draws already.
            if has_seed:  # Such a sampler draws its whole order at the first batch.
                seed = derive_seed(torch.initial_seed(), place.seed, place.epoch)
                torch.default_generator.manual_seed(seed)
            batches = begin()
            first = list(itertools.islice(batches, 1))
            if place.done == 0:
                return itertools.chain(first, batches)
            for _ in itertools.islice(batches, place.done - 1):
                pass
        return batches
