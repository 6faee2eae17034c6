"""What only some ranks have, in a run that goes from two ranks to one."""

from support.python import Python

SCRIPT = """
    import torch, baton, baton.torch
    from torch import nn, optim
    from torch.distributed.optim import ZeroRedundancyOptimizer
    from torch.utils.data import DataLoader
    from baton import session
    from support.torch_state import state_of

    def resume(state):
        if checkpoint := session.get_checkpoint():
            checkpoint.restore(state)
        return checkpoint

    def loader():
        loader = baton.torch.prepare_data_loader(DataLoader(range(8), 2, shuffle=True))
        state = baton.State().replicated("seen", stored := [])
        is_resumed = resume(state)
        for batch in loader:
            stored += session.all_gather(batch.numpy()).tolist()
            if not is_resumed:
                return session.report({}, state)
        assert sorted(stored) == [*range(8)]

    def gradients(discards=False):
        weight = nn.Parameter(torch.zeros(()))
        state = state_of(weight=weight, optimizer=optim.SGD([weight]))
        if (checkpoint := resume(state)) and discards:
            checkpoint.discard("optimizer/gradients")
        weight.backward()
        session.report({}, state)

    def discarded():
        gradients(discards=True)

    def gan():
        weights = nn.ParameterList([torch.ones(()), torch.ones(())])
        critic, maker = (optim.SGD([one]) for one in weights)
        resume(state := state_of(model=weights, critic=critic, maker=maker))
        for optimizer in (critic, maker):
            optimizer.zero_grad()
            (weights[0] * weights[1]).backward()
            optimizer.step()
        session.report({}, state)

    def zero():
        baton.torch.init_distributed()
        model = nn.Linear(2, 2)
        optimizer = ZeroRedundancyOptimizer(model.parameters(), optim.Adam)
        resume(state := state_of(model=model, optimizer=optimizer))
        session.report({}, state)

    for train in (loader, gradients, discarded, gan, zero):
        result = baton.fit(baton.RunConfig(trial=train.__name__, trackers=[]), train)
        print(f"<{train.__name__} {result.status}>", flush=True)
"""


def test_it_goes_on_or_is_refused_by_name(tmp_path):
    python = Python(tmp_path, "frameworks")
    first = python.run(SCRIPT, ranks=2)
    assert first.stdout.count("finished>") == 10, first.output
    second = python.run(SCRIPT)
    for name in ("loader", "discarded", "gan"):
        assert f"<{name} finished>" in second.stdout, second.output
    for name, entry in (("gradients", "optimizer/gradients"), ("zero", "optimizer/part")):
        assert f"<{name} refused>" in second.stdout, second.output
        assert entry in second.stderr
