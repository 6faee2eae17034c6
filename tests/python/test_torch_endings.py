"""How a PyTorch job ends when a rank fails or is killed."""

import os
import select
import signal

from support.python import Python


def test_a_rank_that_fails_while_another_waits_in_gloo_ends_the_job_with_its_traceback(tmp_path):
    script = """
        import sys, torch, baton, baton.torch

        def train():
            baton.torch.init_distributed()
            if baton.session.get_world_rank() == 1:
                raise ValueError("the real cause")
            torch.distributed.all_reduce(torch.ones(1))

        sys.exit(baton.fit(baton.RunConfig(), train).exit_code())
    """
    outcome = Python(tmp_path, "frameworks").run(script, ranks=2)
    assert outcome.code == 1
    assert "rank 1" in outcome.stderr
    assert 'raise ValueError("the real cause")' in outcome.stderr
    assert "Connection" not in outcome.stderr


def test_a_stuck_worker_does_not_outlive_a_killed_rank(tmp_path):
    script = """
        import os, signal, baton, baton.torch

        class Stuck(list):
            def __getitem__(self, index):
                os.symlink(f"/proc/{os.getpid()}/cmdline", "worker")
                while True:
                    signal.pause()

        def train():
            stream = baton.session.get_dataset_shard().scan(1)
            list(baton.torch.Loader(Stuck([0]), stream, num_workers=1))

        baton.fit(baton.RunConfig(datasets={"train": baton.Dataset.range(1)}), train)
    """
    with Python(tmp_path, "frameworks").start(script) as job:
        job.wait_until((tmp_path / "worker").exists)
        worker = os.pidfd_open(int((tmp_path / "worker").readlink().parent.name))
        job.signal(signal.SIGKILL)
        has_ended = select.select([worker], [], [], 60)[0]
        os.close(worker)
        assert has_ended
