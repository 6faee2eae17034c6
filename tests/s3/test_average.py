"""baton average and Checkpoint.read take addresses."""

from support.command import baton, error_line
from support.python import Python
from support.s3_bucket import rclone_copy
from support.trial import read_state

WRITE = """
    import numpy as np
    import baton

    for value in 1, 2:
        state = baton.State().replicated("model/w", np.full(300_000, value, float))
        baton.Checkpoint.write(f"made/{value}", state)
"""

READ = """
    import sys
    import baton

    assert (baton.Checkpoint.open(sys.argv[1]).read()["model/w"] == 2).all()
"""


def test_they_read_from_a_bucket_and_write_only_folders(trainee, tmp_path):
    python, storage = Python(tmp_path), trainee.storage
    assert python.run(WRITE).code == 0
    rclone_copy(tmp_path / "made", storage)

    assert python.run(READ, storage / "2").code == 0
    assert baton("average", storage / "1", storage / "2", "--to", tmp_path / "mean").code == 0
    assert (read_state(tmp_path / "mean")["model/w"] == 1.5).all()
    refused = baton("average", storage / "1", "--to", storage / "mean", cwd=tmp_path)
    assert str(storage / "mean") in error_line(refused)
