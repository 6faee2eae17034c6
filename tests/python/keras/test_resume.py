"""Keras runs that another process began."""

import signal

import baton
import baton.keras
from support.keras_trials import Fed, X, Y, at_step, make_model, preempt, run, saved, values
from support.python import Python


def test_a_killed_run_resumes_bit_for_bit_in_a_new_process(tmp_path):
    script = """
        import signal
        import baton.keras
        from support.keras_trials import Fed, at_step, run

        def die():
            baton.session.wait_for_checkpoint()
            signal.raise_signal(signal.SIGKILL)

        run("killed", Fed(at_step(5, die), baton.keras.ReportCheckpointCallback("train_batch_end")))
    """
    assert Python(tmp_path).run(script).code == -signal.SIGKILL

    whole, rest = Fed(), Fed()
    run("killed", rest)
    run("unbroken", whole)
    assert rest.batches == whole.batches[4:]
    assert values(rest.model) == values(whole.model)


def test_one_rank_goes_on_inside_an_epoch_of_two(tmp_path):
    script = """
        from support.keras_trials import Fed, at_step, preempt, run

        run("stopped", Fed(at_step(4, preempt)), ends="preempted")
    """
    assert Python(tmp_path).run(script, ranks=2).code == 0
    checkpoint = saved(baton.Result.open("runs/keras/stopped"))[1]
    assert checkpoint.world_size() == 2
    assert checkpoint.metrics()["step"] == 4

    rest = Fed()
    run("alone", rest, resume_from=checkpoint)
    assert [len(batch) for batch in rest.batches] == [5, 1]
    assert int(rest.model.optimizer.iterations.numpy()) == 6


def test_a_report_of_keras_own_fit_has_its_step_across_a_stop():
    def train(*callbacks):
        callbacks = [*callbacks, baton.keras.ReportCheckpointCallback()]
        make_model().fit(X[:10], Y[:10], batch_size=2, epochs=2, verbose=0, callbacks=callbacks)

    run("main", lambda: train(at_step(7, preempt)), ends="preempted", datasets={})
    result = run("main", train, datasets={})
    assert baton.history(result.trial_dir)["step"] == [5, 7, 10]
