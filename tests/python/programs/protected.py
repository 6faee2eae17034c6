"""A protected job whose rank 1 dies once. It notes each step that rank 1 begins.

usage: protected.py numpy|mpi|gloo|keras TRIAL STEP_TO_DIE_IN
"""

import os
import random
import signal
import sys
import time
from typing import Any

import numpy as np

import baton
from baton import session

KIND, TRIAL, FATAL = sys.argv[1], sys.argv[2], int(sys.argv[3])
STEPS = 8


def begin_step(step: int) -> None:
    folder = session.get_trial_dir()
    if session.get_world_rank() == 1:
        with (folder / "steps").open("a") as file:
            file.write(".")
        if step == FATAL and not (folder / "acted").exists():
            (folder / "acted").touch()
            time.sleep(0.3)  # The other rank is now waiting for this one.
            os.kill(os.getpid(), signal.SIGKILL)
    time.sleep(0.05)


def batches() -> baton.BatchStream:
    return session.get_dataset_shard().batches(global_size=4, steps=STEPS)


def train_numpy() -> None:
    weights, past, noise = np.zeros(50_000), [], np.random.default_rng(session.get_world_rank())
    state = baton.State().replicated("w", weights).replicated("past", past)
    state.per_rank("noise", noise)
    if checkpoint := session.get_checkpoint():
        checkpoint.restore(state)
        assert checkpoint.metrics() == {"first": weights[0]}
    fence = baton.CopyFence()
    session.protect(state, fence=fence)
    for batch in batches():
        begin_step(batch.step() + 1)
        gradient = noise.random(50_000)
        past.append(batch.step())  # Before the wait, which only large arrays need.
        if KIND == "mpi":
            gradient = session.get_communicator().allreduce(gradient)
        else:
            session.all_reduce(gradient)
        fence.wait()
        weights += gradient
        session.report({"first": weights[0]}, state if session.should_checkpoint() else None)


def train_torch() -> None:
    import torch

    import baton.torch

    baton.torch.init_distributed()
    for seed in (torch.manual_seed, np.random.seed, random.seed):
        seed(session.get_world_rank())
    layers = [torch.nn.Linear(200, 200), torch.nn.BatchNorm1d(200), torch.nn.Dropout()]
    model = torch.nn.Sequential(*layers)
    parallel = torch.nn.parallel.DistributedDataParallel(model)
    optimizer = torch.optim.Adam(model.parameters())
    schedule = torch.optim.lr_scheduler.ExponentialLR(optimizer, 0.9)
    state = baton.torch.add_random(baton.State())
    for name, part in {"model": model, "optimizer": optimizer, "schedule": schedule}.items():
        baton.torch.add(state, name, part)
    if checkpoint := session.get_checkpoint():
        checkpoint.restore(state)
    fence = baton.CopyFence()
    session.protect(state, fence=fence)
    for batch in batches():
        optimizer.zero_grad()
        loss = parallel(torch.randn(4, 200)).square().mean()
        begin_step(batch.step() + 1)
        loss.backward()
        fence.wait()
        optimizer.step()
        schedule.step()
        # Both put new memory in the place of what the last point had.
        model[0].weight.data = model[0].weight.data * 0.99
        model[1].running_mean = model[1].running_mean + 1
        session.report({"loss": baton.mean(loss)}, state if session.should_checkpoint() else None)


def train_keras() -> None:
    import keras

    import baton.keras

    class Stepper(keras.layers.Layer):
        def call(self, inputs: Any, training: bool = False) -> Any:
            if training:
                begin_step(int(model.optimizer.iterations) + 1)
            return inputs

    keras.utils.set_random_seed(0)
    layers = [keras.layers.Dense(200), keras.layers.BatchNormalization(), keras.layers.Dropout(0.5)]
    model = keras.Sequential([keras.Input((200,)), *layers, Stepper()])
    model.compile("adam", "mse")
    rows = np.random.default_rng(0).random((32, 200), np.float32)

    def pairs(batch: baton.Batch) -> tuple[Any, Any]:
        return rows[batch.indices()], rows[batch.indices()]

    callbacks = [baton.keras.ReportCheckpointCallback()]
    shard = session.get_dataset_shard()
    baton.keras.fit(model, shard, pairs, global_size=4, callbacks=callbacks, verbose=0)


train = {"gloo": train_torch, "keras": train_keras}.get(KIND, train_numpy)
datasets = {"train": baton.Dataset.range(4 * STEPS)}
recovery = baton.RecoveryConfig(interval=3600, folder="points")
config = baton.RunConfig(trial=TRIAL, datasets=datasets, trackers=[], recovery=recovery)
sys.exit(baton.fit(config, train).exit_code())
