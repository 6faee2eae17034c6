"""Turns what a program passes into what `_core` takes."""

import enum
from collections.abc import Iterable
from typing import TypeVar

from baton._errors import Refusal

_Enum = TypeVar("_Enum", bound=enum.Enum)


def enum_member(kind: type[_Enum], name: object, context: str) -> _Enum:
    """The member of that name. `context` starts the Refusal for a wrong one, and `name` follows."""
    if isinstance(name, str) and (member := kind.__members__.get(name)) is not None:
        return member
    *others, last = (f'"{choice}"' for choice in kind.__members__)
    raise Refusal(f"{context} {name!r}. Choose {', '.join(others)} or {last}.")


def name_list(names: str | Iterable[str]) -> list[str]:
    """One name stands for a list of one."""
    return [names] if isinstance(names, str) else list(names)
