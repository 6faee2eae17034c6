"""Runs the cases of one group, for test_torch_data.py. Arguments: GROUP MODULE..."""

import importlib
import json
import os
import sys
import traceback
from pathlib import Path

from harness import GROUPS


def main() -> None:
    for module in sys.argv[2:]:
        importlib.import_module(module)
    verdicts = {}
    for case in GROUPS[sys.argv[1]]:
        try:
            case()
            verdicts[case.__name__] = "passed"
        except Exception:
            verdicts[case.__name__] = traceback.format_exc()
    Path(f"verdicts-{os.getpid()}.json").write_text(json.dumps(verdicts))


if __name__ == "__main__":
    main()
