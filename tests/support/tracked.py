"""Drives tests/programs/tracked.cpp, and `baton sync` on its trial."""

import json
import os
from collections.abc import Mapping
from pathlib import Path

from support.job import Job, Outcome, run
from support.paths import program
from support.trial import read_journal


def step_of(iteration: int) -> int:
    """What `Tracked.run_with_steps` gives a report: 0, 0, 50, 50, 50, 100 and so on."""
    return iteration // 3 * 50


class Tracked:
    """One trial with these trackers and no others. Options are those that the program lists."""

    def __init__(
        self,
        storage: Path,
        trackers: str,
        env: Mapping[str, object] | None = None,
        **options: object,
    ) -> None:
        self.options = {"storage": storage, "trial": "main", "trackers": trackers} | options
        # A job inherits no BATON_* variable.
        python = os.environ.get("BATON_PYTHON", "")
        self.env = {"BATON_TRACKERS": trackers, "BATON_PYTHON": python, **(env or {})}
        self.trial_dir = storage / "test" / str(self.options["trial"])

    def start(self, ranks: int | None = None, **options: object) -> Job:
        words = [f"{key}={value}" for key, value in (self.options | options).items()]
        return Job([program("tracked"), *words], ranks=ranks, env=self.env, timeout=240)

    def run(self, ranks: int | None = None, **options: object) -> Outcome:
        with self.start(ranks, **options) as job:
            return job.wait()

    def sync_command(self, to: str, *flags: object) -> list[object]:
        return [program("baton"), "sync", self.trial_dir, "--to", to, *flags]

    def sync(self, to: str, *flags: object) -> Outcome:
        return run(self.sync_command(to, *flags), env=self.env, timeout=240)

    def run_with_steps(self, last: int, **options: object) -> None:
        """Feeds no tracker. Reports that share a step share their time too, across checkpoints."""
        untracked = Tracked(Path(str(self.options["storage"])), "none")
        assert untracked.run(steps=last, save_every=10, **options).code == 0
        lines = read_journal(self.trial_dir)
        for line in lines:
            line["step"] = step_of(line["iteration"])
            line["time"] = 1.7e9 + line["step"]
        text = "".join(json.dumps(line) + "\n" for line in lines)
        (self.trial_dir / "metrics.jsonl").write_text(text)

    def score(self, iteration: int, value: float, key: str = "val", attempt: int = 1) -> None:
        words = [f"iteration={iteration}", f"attempt={attempt}", f"key={key}", f"value={value}"]
        assert run([program("scorer"), f"trial={self.trial_dir}", *words]).code == 0

    def send_scores(self, **env: object) -> str:
        """What `baton.follow` does when the run has ended. Returns its warnings."""
        command = [program("scorer"), f"trial={self.trial_dir}", "send=1"]
        outcome = run(command, env=self.env | env, timeout=240)
        assert outcome.code == 0
        return outcome.stderr
