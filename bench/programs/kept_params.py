"""A run that keeps every checkpoint. It prints the seconds of its `fit`, and its peak MiB.

usage: kept_params.py PARAMS SAVES
"""

import resource
import sys
import time

import numpy as np

import baton
from baton import session


def main() -> None:
    params, saves = map(int, sys.argv[1:])
    state = baton.State().replicated("weights", np.zeros(1))
    config = baton.RunConfig(
        trial=str(params),
        params={f"model/layer{i}/learning_rate": i / 7 for i in range(params)},
        checkpoints=baton.CheckpointConfig(keep=10**6),
    )
    ranks = []

    def train() -> None:
        ranks.append(session.get_world_rank())
        if checkpoint := session.get_checkpoint():
            checkpoint.restore(state)
        for _ in range(saves):
            session.report({"loss": 1.0}, state)

    began = time.perf_counter()
    result = baton.fit(config, train)
    if ranks == [0]:
        print(
            time.perf_counter() - began, resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024
        )
    sys.exit(result.exit_code())


if __name__ == "__main__":
    main()
