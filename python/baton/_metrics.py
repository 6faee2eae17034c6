from collections.abc import Mapping
from typing import Any, SupportsFloat, TypeAlias

from baton import _core

# Nested mappings and lists flatten to keys with slashes, and None is left out.
Metrics: TypeAlias = Mapping[str, Any]


def mean(value: SupportsFloat, weight: SupportsFloat = 1) -> _core.Reduced:
    """The weighted mean over all ranks. A weight of 0 leaves this rank's value out, even a NaN."""
    return _core.mean(value, weight)


def sum(value: SupportsFloat) -> _core.Reduced:  # noqa: A001
    """The sum over all ranks."""
    return _core.sum(value)


def min(value: SupportsFloat) -> _core.Reduced:  # noqa: A001
    """The least of all ranks' values."""
    return _core.min(value)


def max(value: SupportsFloat) -> _core.Reduced:  # noqa: A001
    """The greatest of all ranks' values."""
    return _core.max(value)
