import contextlib
import dataclasses
import importlib
import os
import sys
import traceback
from collections.abc import Callable, Iterable, Mapping
from datetime import timedelta
from pathlib import Path
from typing import Any, NoReturn

from baton import _core, _exit, _scope, _signals
from baton._arguments import enum_member, name_list
from baton._checkpoint import Checkpoint
from baton._config import DEFAULT_INTERVAL, CheckpointConfig, RecoveryConfig, RunConfig
from baton._dataset import core_datasets
from baton._errors import Refusal, Stop
from baton._plain_lightning import refusing_plain_lightning
from baton._result import Result
from baton.trackers import _core_tracker

_PACKAGE = str(Path(__file__).parent) + "/"
_COMPOUND_SETTINGS: dict[str, tuple[type, str]] = {
    "checkpoints": (CheckpointConfig, "a baton.CheckpointConfig"),
    "datasets": (Mapping, "a dict from names to datasets"),
    "may_change": (Iterable, "a list of keys"),
    "recovery": (RecoveryConfig, "a baton.RecoveryConfig"),
    "trackers": (Iterable, "a list"),
}


def fit(config: RunConfig, train: Callable[[], object]) -> Result:
    """Runs `train` on every rank, resuming the trial if it has a checkpoint. Collective.

    It returns once every checkpoint is durable. An exception that leaves `train` is printed once,
    with its rank and traceback, and is returned in the Result, not raised.
    """
    scope = _scope.FitScope(is_in_train=True)

    def run() -> tuple[str, str] | None:
        """Unless `train` finishes, returns the run's status and a message."""
        _scope.current = scope  # Only here, since a `fit` inside another is refused before this.
        try:
            with _signals.watching_sigterm(), refusing_plain_lightning():
                _call_and_end_forked_children(train)
            for check in scope.final_checks:
                check()
        except Stop:
            # This failure counts only if the program raised Stop itself, with no stop under way.
            return "failed", "baton.Stop was raised"
        except BaseException as error:
            if isinstance(error, SystemExit) and _core.is_job_stopping():
                return "preempted", ""
            if isinstance(error, SystemExit) and not error.code:
                return None
            _core.rescue_protected()  # To gloo, a dead rank is an exception.
            return "refused" if isinstance(error, Refusal) else "failed", _describe(error)
        finally:
            _scope.current = _scope.FitScope(is_in_train=False)
            _flush_output()  # The job may be aborted before Python exits.
        return None

    if not isinstance(config, RunConfig) or not callable(train):
        raise TypeError("fit takes a baton.RunConfig, and then a function of no arguments")
    if hasattr(sys, "ps1") or "ipykernel" in sys.modules:
        _core.forget_job_stop()  # Whoever interrupted the last fit has asked for this one.
    if "torch" in sys.modules and os.environ.get("BATON_SUPERVISOR_STANDBY"):
        importlib.import_module("torch._dynamo")  # The first optimizer would, and take seconds.
    with scope:
        fields = _core.fit(_run_fields(config), run)
        scope.has_finished = fields["status"] == "finished"
    result = Result(fields)
    result._mark_unchecked()
    _exit.intended_code[0] = 0
    return result


def _call_and_end_forked_children(train: Callable[[], object]) -> None:
    """A child that `train` forks must not return into `fit`, where it would act as the rank."""
    rank_pid = os.getpid()
    try:
        train()
    except BaseException as error:
        if os.getpid() != rank_pid:
            _end_child(error)
        raise
    if os.getpid() != rank_pid:
        _end_child(SystemExit())


def _end_child(error: BaseException) -> NoReturn:
    """Exits as Python would, but skips the exit handlers, which belong to the rank."""
    code = 1
    try:
        if not isinstance(error, SystemExit):
            traceback.print_exception(error)
        elif isinstance(error.code, int | None):
            code = (error.code or 0) & 0xFF
        else:
            print(error.code, file=sys.stderr)
        _flush_output()
    finally:
        os._exit(code)


def _flush_output() -> None:
    for stream in (sys.stdout, sys.stderr):
        with contextlib.suppress(AttributeError, OSError, ValueError):
            stream.flush()


def _describe(error: BaseException) -> str:
    """The error and its traceback. The summary is first, since `baton status` shows one line."""
    frames = error.__traceback__
    while frames and frames.tb_frame.f_code.co_filename == __file__:
        frames = frames.tb_next
    if isinstance(error, Refusal):
        own = [f for f in traceback.extract_tb(frames) if not f.filename.startswith(_PACKAGE)]
        text = "".join([f"{error}\n", *traceback.format_list(own[-1:])])
    else:
        whole = traceback.TracebackException(type(error), error, frames)
        # Find the "Type: message" line: a SyntaxError has its indented location before it.
        heading = next(line for line in whole.format_exception_only() if not line.startswith(" "))
        text = "".join([heading.partition("\n")[0][:500], "\n", *whole.format()])
    return text.rstrip().encode(errors="replace").decode()


def _plain_fields(config: RunConfig | CheckpointConfig | RecoveryConfig) -> dict[str, Any]:
    values = {field.name: getattr(config, field.name) for field in dataclasses.fields(config)}
    return {
        name: value.total_seconds() if isinstance(value, timedelta) else value
        for name, value in values.items()
    }


def program_name() -> str:
    script = Path(sys.argv[0] if sys.argv else "")
    name = script.parent.name if script.stem == "__main__" else script.stem
    return name if name and not name.startswith("-") else "python"


def _versions() -> dict[str, str]:
    names = ("numpy", "torch", "jax", "tensorflow", "keras", "lightning", "transformers")
    found = {name: getattr(sys.modules.get(name), "__version__", None) for name in names}
    imported = {name: str(version) for name, version in found.items() if version}
    return {"python": sys.version.split()[0]} | imported


def _run_fields(config: RunConfig) -> dict[str, Any]:
    for name, (kind, wanted) in _COMPOUND_SETTINGS.items():
        if not isinstance(value := getattr(config, name), kind):
            raise Refusal(f"the setting {name} must be {wanted}, not {value!r}")
    rules = _plain_fields(config.checkpoints)
    if rules["order"] is not None:
        rules["order"] = enum_member(_core.Order, rules["order"], "the setting order is")
    if config.checkpoints.interval is DEFAULT_INTERVAL:
        rules["interval"] = None
    elif rules["interval"] is None:
        rules["interval"] = 0
    start = config.resume_from
    return _plain_fields(config) | {
        "experiment": config.experiment or program_name(),
        "checkpoints": rules,
        "recovery": _plain_fields(config.recovery),
        "arguments": [word.encode(errors="replace").decode() for word in sys.argv[1:]],
        "script": getattr(sys.modules["__main__"], "__file__", None) or sys.executable or "",
        "versions": _versions(),
        "datasets": dict(core_datasets(config.datasets)),
        "may_change": name_list(config.may_change),
        "resume_from": start.path() if isinstance(start, Checkpoint) else start or "",
        "trackers": [_core_tracker(tracker) for tracker in config.trackers],
    }
