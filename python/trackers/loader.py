"""The program that `python -c` gets. It reads the other modules from its input, and serves."""

import os
import sys

if sys.version_info < (3, 9):  # noqa: UP036
    sys.exit("it is older than Python 3.9")
# Before other imports, since a wandb/ folder in the working folder would shadow the SDK.
sys.path[:] = [entry for entry in sys.path if entry not in ("", ".", os.getcwd())]  # noqa: PTH109


def main(vendor: str) -> None:
    import json
    import types

    for stem, text in [("", ""), *json.loads(sys.stdin.buffer.readline())]:
        name = ("baton_trackers." + stem).strip(".")
        module = sys.modules[name] = types.ModuleType(name)
        module.__package__ = "baton_trackers"
        exec(compile(text, name, "exec"), vars(module))
    adapter = getattr(sys.modules["baton_trackers." + vendor + "_adapter"], vendor.title())
    sys.modules["baton_trackers.protocol"].serve(adapter)


main(sys.argv[1])
