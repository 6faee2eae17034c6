from typing import Any, Literal

from baton import _core
from baton._arguments import enum_member


class Image:
    """A copy of an array of uint8 or floats: height by width, or with 1, 3 or 4 channels too.

    `low` and `high` become 0 and 255. `high` is 255 for bytes and 1 for floats, unless it is given.
    """

    def __init__(
        self,
        values: Any,
        *,
        channels: Literal["automatic", "first", "last"] = "automatic",
        low: float = 0,
        high: float | None = None,
    ) -> None:
        layout = enum_member(_core.Channels, channels, "channels is")
        self._core = _core.Image.from_array(values, layout, low, high)


def core_image(image: Any) -> _core.Image:
    return (image if isinstance(image, Image) else Image(image))._core
