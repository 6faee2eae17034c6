from collections.abc import Iterator

import keras
import pytest


@pytest.fixture(autouse=True, params=["cpu", pytest.param("cuda", marks=pytest.mark.gpu)])
def _device(request: pytest.FixtureRequest, monkeypatch: pytest.MonkeyPatch) -> Iterator[None]:
    """Each test runs on each device, as do the programs that it starts."""
    monkeypatch.setenv("KERAS_TORCH_DEVICE", request.param)
    with keras.device(request.param):
        yield
