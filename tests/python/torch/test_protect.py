"""`session.protect` beside the adapter's own additions to a State."""

import torch

import baton
import baton.torch
from baton import session


def test_a_protected_state_is_saved_with_a_prepared_loaders_position():
    def train():
        loader = baton.torch.prepare_data_loader(torch.utils.data.DataLoader(range(4)))
        state = baton.torch.add(baton.State(), "model", torch.nn.Linear(2, 2))
        fence = baton.CopyFence()
        session.protect(state, fence=fence)
        for _ in loader:
            fence.wait()
            session.report({}, state)

    result = baton.fit(baton.RunConfig(trackers=[]), train)
    assert result.status == "finished", result.error
    assert any(entry.name.startswith("baton/") for entry in result.latest_checkpoint.entries())
