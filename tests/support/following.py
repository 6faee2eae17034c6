"""A job and a follower that each take a step only when a test lets them."""

import itertools
import json
import textwrap
from collections.abc import Sequence
from typing import Any

from support.job import Job, Outcome
from support.python import Python

_COMMON = """
    import itertools, json, os, sys, time
    import numpy as np
    import baton
    from baton import session

    asked = json.loads(sys.argv[1])
    storage = asked.pop("storage")

    def may_take(step):
        '''False once the test has asked for the end.'''
        while not os.path.exists(f"{sys.argv[2]}-{step}"):
            if os.path.exists(f"{sys.argv[2]}-end"):
                return False
            time.sleep(0.005)
        return True
"""
SAVER = (
    "saver",
    """
    def train():
        count = np.zeros(1)
        state = baton.State().replicated("model/count", count)
        if checkpoint := session.get_checkpoint():
            checkpoint.restore(state)
        for step in itertools.takewhile(may_take, itertools.count(1)):
            count += 1
            session.report({}, state)
            session.wait_for_checkpoint()
            print("saved", step, flush=True)

    rules = baton.CheckpointConfig(keep=2, export_best=bool(asked), **asked)
    sys.exit(baton.fit(baton.RunConfig(storage=storage, checkpoints=rules), train).exit_code())
""",
)
FOLLOWER = (
    "follower",
    """
    seen, following = [], baton.follow(f"{storage}/saver/main", **asked)
    for checkpoint in following:
        seen.append(checkpoint.iteration())
        print("has", seen[-1], flush=True)
        may_take(len(seen))
        count = np.zeros(1)
        checkpoint.restore(baton.State().replicated("model/count", count))
        checkpoint.add_metrics({"val/loss": abs(count[0] - 3.25)})
        print("scored", seen[-1], flush=True)
    print(json.dumps({"seen": seen, "skipped": following.skipped}))
""",
)
_numbers = itertools.count()


class Stepped(Job):
    """`prefix` goes before the interpreter, and other keywords to the script."""

    def __init__(
        self, python: Python, script: tuple[str, str], prefix: Sequence[object] = (), **asked: Any
    ) -> None:
        self._name, text = script
        file = python.folder / f"{self._name}.py"
        file.write_text(textwrap.dedent(_COMMON + text))
        self._gate = python.folder / f"gate-{next(_numbers)}"
        self._steps = 0
        self.trial = python.folder / "runs/saver/main"
        arguments = json.dumps({"storage": "runs"} | asked, default=str)
        command = [*prefix, python.executable, file, arguments, self._gate]
        super().__init__(command, env=python.env, cwd=python.folder, timeout=240)

    def wait_for(self, line: str) -> None:
        self.wait_until(lambda: f"{line}\n" in self.output)

    def advance(self, steps: int) -> None:
        """Waits for the job's saves, but not for a follower."""
        for _ in range(steps):
            self._steps += 1
            self._gate.with_name(f"{self._gate.name}-{self._steps}").touch()
        if self._name == "saver":
            self.wait_for(f"saved {self._steps}")

    def finish(self) -> Outcome:
        self._gate.with_name(f"{self._gate.name}-end").touch()
        return self.wait()
