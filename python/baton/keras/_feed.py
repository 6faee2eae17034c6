"""Runs Keras's fit, evaluate and predict on a shard.

Keras peeks at its data and reads ahead, which would move the stream's position past what has been
trained. So its loops iterate over placeholders, and each real batch is taken inside the step.
"""

import contextlib
import itertools
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any, TypeAlias

import keras
import numpy as np
from keras.src.trainers.data_adapters.data_adapter import DataAdapter

from baton import session
from baton._errors import Refusal
from baton._shard import Batch, BatchStream, DatasetShard, numbers_of
from baton.keras._callback import Logs, ReportCheckpointCallback
from baton.keras._variables import ON_TORCH, renew_derived

if ON_TORCH:
    from baton.keras import _ranks
    from baton.keras._whole_batch import whole_batch

Data: TypeAlias = str | Sequence[str] | Callable[[Batch], Any]
Step: TypeAlias = Callable[[Any], Any]  # Keras's own, from a batch's tensors to its logs.

_MAX_STEPS = 2**62


class _Source(DataAdapter):  # type: ignore[misc]
    """Shows Keras the length of an epoch, and a sample to build the model on."""

    def __init__(self, shard: DatasetShard, data: Data, steps: int) -> None:
        self._data = [data] if isinstance(data, str) else data
        self._steps = steps
        self.placeholder = self.tensors(next(shard.scan(session.get_world_size())))

    def tensors(self, batch: Batch) -> Any:
        data = self._data
        values = data(batch) if callable(data) else tuple(numbers_of(batch, name) for name in data)
        return keras.tree.map_structure(
            lambda one: None if one is None else keras.ops.convert_to_tensor(one),
            values if isinstance(values, tuple) else (values,),
        )

    def part(self, batch: Batch) -> tuple[Any, float]:
        """This rank's tensors, or stand-ins if it has none, and its share of the global batch."""
        tensors = self.tensors(batch) if batch.size() else self.placeholder
        return tensors, batch.size() / batch.global_size()

    def get_numpy_iterator(self) -> Iterator[Any]:
        return itertools.repeat(self.placeholder, self._steps)

    get_jax_iterator = get_torch_dataloader = get_numpy_iterator

    @property
    def num_batches(self) -> int:
        return self._steps

    @property
    def batch_size(self) -> None:
        return None


class _Scan(_Source):
    """An evaluation or a prediction."""

    def __init__(self, shard: DatasetShard, data: Data, global_size: int) -> None:
        self.batches: Callable[[], BatchStream] = lambda: _checked(shard).scan(global_size)
        super().__init__(shard, data, self.batches().steps_per_epoch())

    def loop(self, model: Any, callbacks: Iterable[Any], verbose: int | str) -> "_Loop":
        return _Loop(model, callbacks, self, verbose=verbose, epochs=1, steps=self.num_batches)


class _Loop(keras.callbacks.CallbackList):  # type: ignore[misc]
    """The callbacks of one call, which put the real batches into the model's step functions."""

    def __init__(
        self, model: Any, callbacks: Iterable[Any], scan: _Scan | None, **params: Any
    ) -> None:
        self.is_parallel = session.get_world_size() > 1
        backend = keras.backend.backend()
        if backend not in ("torch", "jax") or (self.is_parallel and not ON_TORCH):
            raise Refusal(
                "baton.keras feeds a model on Keras's torch backend, or on one rank with jax. "
                f"This is {backend}, on {session.get_world_size()} ranks."
            )
        if getattr(model, "steps_per_execution", 1) != 1:
            raise Refusal("baton.keras feeds only a model whose steps_per_execution is 1")
        if session.get_world_rank() != 0:
            params["verbose"] = 0
        super().__init__(list(callbacks), add_progbar=params["verbose"] != 0, model=model, **params)
        self._scan = scan
        self._originals: dict[str, Any] = {}
        self.indices: list[Any] = []

    @contextlib.contextmanager
    def attached(self) -> Iterator[None]:
        try:
            yield
        finally:
            for name, function in self._originals.items():
                setattr(self._model, name, function)

    def _replace(self, name: str, take_step: Callable[[Step], Any]) -> None:
        if self.is_parallel and not self._originals:
            _ranks.broadcast_from_rank_0(self._model.weights)
            renew_derived(self._model)
        original = self._originals.setdefault(name, getattr(self._model, name))

        def on_torch(_: Any) -> Any:
            return take_step(lambda tensors: original([tensors]))

        def on_jax(state: Any, _: Any) -> Any:
            def step(tensors: Any) -> Any:
                nonlocal state
                logs, state = original(state, iter([tensors]))
                return logs

            return take_step(step), state

        setattr(self._model, name, on_torch if ON_TORCH else on_jax)

    def _feed_scan(self, name: str, take_step: Callable[[Step, _Scan, Batch], Any]) -> None:
        if (scan := self._scan) is not None:
            batches = scan.batches()
            self._replace(name, lambda step: take_step(step, scan, next(batches)))

    def on_test_begin(self, logs: Logs = None) -> None:
        self._feed_scan("test_function", self._test)
        super().on_test_begin(logs)

    def on_predict_begin(self, logs: Logs = None) -> None:
        self._feed_scan("predict_function", self._predict)
        super().on_predict_begin(logs)

    def _test(self, step: Step, scan: _Scan, batch: Batch) -> Any:
        if not self.is_parallel:
            return step(scan.tensors(batch))
        tensors, share = scan.part(batch)
        with whole_batch(self._model, share):
            step(tensors)
        return self._model.get_metrics_result()

    def _predict(self, step: Step, scan: _Scan, batch: Batch) -> Any:
        self.indices.append(batch.indices())
        if batch.size():
            return step(scan.tensors(batch))
        return keras.tree.map_structure(lambda one: one[:0], step(scan.placeholder))


class _TrainingLoop(_Loop):
    """Takes the training steps, and tells the callback where the stream is."""

    def feed(self, source: _Source, stream: BatchStream, total: int) -> None:
        self._source, self._stream, self._total = source, stream, total

    def position(self) -> tuple[int, int]:
        return divmod(self._total - self._stream._core.steps_left(), int(self.params["steps"]))

    def has_more(self) -> bool:
        return self._stream._core.steps_left() > 0

    def on_train_begin(self, logs: Logs = None) -> None:
        self._replace("train_function", self._train)
        super().on_train_begin(logs)

    def _train(self, step: Step) -> Any:
        batch, model = next(self._stream), self._model
        tensors, share = self._source.part(batch)
        if self.is_parallel:
            with whole_batch(model, share):
                _ranks.train_step(model, share, lambda: step(tensors))
            logs = model.get_metrics_result()
        else:
            logs = step(tensors)
        batch.finish()
        return logs


def _checked(shard: object) -> DatasetShard:
    if not isinstance(shard, DatasetShard):
        raise Refusal(
            f"baton.keras takes a shard from session.get_dataset_shard, not {type(shard).__name__}"
        )
    return shard


def fit(
    model: Any,
    shard: DatasetShard,
    data: Data,
    *,
    global_size: int,
    epochs: int | None = None,
    steps: int | None = None,
    shuffle: bool = True,
    drop_last: bool = False,
    block_size: int = 0,
    shuffle_memory: float | None = None,
    validation_data: Any = None,
    validation_freq: int | Sequence[int] = 1,
    callbacks: Iterable[Any] = (),
    verbose: int | str = "auto",
) -> Any:
    """Calls `model.fit` on the shard's training stream, and returns its History. Collective.

    `data` names the columns of (x, y) or (x, y, sample_weight), or makes that tuple from a Batch.
    `validation_data` is a shard, or what Keras takes. If `callbacks` has no
    ReportCheckpointCallback, one is added.
    """
    options: dict[str, Any] = {"shuffle": shuffle, "drop_last": drop_last, "block_size": block_size}
    options |= {"global_size": global_size, "shuffle_memory": shuffle_memory}
    per_epoch = _checked(shard).batches(**options, epochs=epochs, steps=steps).steps_per_epoch()
    if per_epoch == 0:
        raise Refusal(f"with drop_last, {shard.dataset_size()} samples make no batch")
    limits = [epochs if epochs is None else epochs * per_epoch, steps]
    total = min(min((one for one in limits if one is not None), default=per_epoch), _MAX_STEPS)
    stream = shard.batches(**options, steps=total)
    epochs = -(-total // per_epoch)

    listed = list(callbacks)
    own = [one for one in listed if isinstance(one, ReportCheckpointCallback)]
    own = own or [ReportCheckpointCallback()]
    scan = None
    if isinstance(validation_data, DatasetShard):
        scan = validation_data = _Scan(validation_data, data, global_size)
    source = _Source(shard, data, per_epoch)
    params = {"verbose": verbose, "epochs": epochs, "steps": per_epoch}
    listed = [one for one in listed if one not in own] + own
    loop = _TrainingLoop(model, listed, scan, add_history=True, **params)
    loop.feed(source, stream, total)
    own[0]._stream = loop
    try:
        with loop.attached():
            return model.fit(
                source,
                epochs=epochs,
                callbacks=loop,
                validation_data=validation_data,
                validation_freq=validation_freq,
                validation_batch_size=None if scan else global_size,
            )
    finally:
        own[0]._stream = None


def evaluate(
    model: Any,
    shard: DatasetShard,
    data: Data,
    *,
    global_size: int,
    callbacks: Iterable[Any] = (),
    verbose: int | str = "auto",
) -> dict[str, Any]:
    """Calls `model.evaluate`, and returns the metrics of the whole dataset. Collective."""
    scan = _Scan(shard, data, global_size)
    loop = scan.loop(model, callbacks, verbose)
    with loop.attached():
        return dict(model.evaluate(scan, callbacks=loop, return_dict=True))


def predict(
    model: Any,
    shard: DatasetShard,
    data: Data,
    *,
    global_size: int,
    callbacks: Iterable[Any] = (),
    verbose: int | str = "auto",
) -> Any:
    """Calls `model.predict`, and returns the whole dataset's outputs, in its order. Collective."""
    scan = _Scan(shard, data, global_size)
    loop = scan.loop(model, callbacks, verbose)
    if not model.built:
        model(scan.placeholder[0])
    with loop.attached():
        outputs = model.predict(scan, callbacks=loop)
    if not loop.is_parallel:
        return outputs
    order = np.argsort(session.all_gather(np.concatenate(loop.indices)))
    return keras.tree.map_structure(lambda own: session.all_gather(own)[order], outputs)
