"""What goes on behind the training: a CopyFence's copy, and the commit."""

import numpy as np

from support.python import Python
from support.trial import checkpoints, read_state


def test_a_checkpoint_has_the_values_of_its_report_even_if_the_array_is_dropped(tmp_path):
    python = Python(tmp_path)
    outcome = python.run(
        """
        import sys
        import numpy as np
        import baton

        def train():
            fence = baton.CopyFence()
            weights = np.ones(10 << 20, "f4")
            baton.session.report({}, baton.State().replicated("w", weights), fence=fence)
            fence.wait()
            weights += 1
            baton.session.report({}, baton.State().replicated("w", weights), fence=fence)
            del weights

        sys.exit(baton.fit(baton.RunConfig(), train).exit_code())
        """,
        ranks=2,
    )
    assert outcome.code == 0
    saved = checkpoints(python.trial_dir)
    assert [np.unique(read_state(path)["w"]).tolist() for path in saved.values()] == [[1], [2]]


def test_a_save_is_committed_while_the_program_makes_no_call(tmp_path):
    outcome = Python(tmp_path).run(
        """
        import sys, time
        import numpy as np
        import baton
        from baton import session

        def train():
            session.report({})
            session.report({}, baton.State().per_rank("w", np.ones(1 << 20)))
            while not (session.get_trial_dir() / "checkpoints/checkpoint_000002").exists():
                time.sleep(0.01)

        sys.exit(baton.fit(baton.RunConfig(), train).exit_code())
        """,
        ranks=3,
        timeout=60,
    )
    assert outcome.code == 0
