"""Named tuples and dataclasses, which are taken apart and made again without calling their code."""

import dataclasses
import functools
import inspect
import sys
import types
from collections.abc import Hashable, Iterable, Iterator
from typing import Any, cast


def fields_of(kind: type) -> list[str] | None:
    """None unless it is a named tuple, or a dataclass that has nothing but attributes."""
    if issubclass(kind, tuple):
        fields = getattr(kind, "_fields", None)
        return list(fields) if isinstance(fields, tuple) else None
    new: object = kind.__new__
    if dataclasses.is_dataclass(kind) and new is object.__new__:
        return [field.name for field in dataclasses.fields(kind)]
    return None


def is_mutable_dataclass(value: Any) -> bool:
    if isinstance(value, tuple) or fields_of(type(value)) is None:
        return False
    return not value.__dataclass_params__.frozen


def label_of(kind: type) -> list[Any]:
    """What `class_for` needs."""
    return [kind.__module__, kind.__qualname__, fields_of(kind)]


def class_for(label: list[Any]) -> type:
    """Looks only among the classes that exist, and so imports nothing."""
    module, name, fields = label
    found: Any = sys.modules.get(module)
    for part in name.split("."):
        found = inspect.getattr_static(found, part, None)  # A lazy module must stay unloaded.
    is_defined = issubclass(type(found), type) and fields_of(found) is not None
    if is_defined and fields_of(found) == fields:
        return cast(type, found)
    # It may be local to a function, or in a script that was __main__ and is now imported.
    named = [found] if is_defined else [one for one in _all_classes() if one.__qualname__ == name]
    fitting = [kind for kind in named if fields_of(kind) == fields]
    if same_module := [kind for kind in fitting if kind.__module__ == module]:
        return same_module[-1]  # The newest, if its definition ran twice.
    if len(fitting) == 1:
        return fitting[0]
    others = [fields_of(kind) for kind in named if fields_of(kind) not in (None, fields)]
    problem = f"this program's has the fields {others[-1]}" if others else "this program has none"
    raise TypeError(
        f"it holds the named tuple or dataclass {module}.{name} with the fields {fields}, but "
        f"{problem}. Define or import that class before the restore."
    )


def _all_classes() -> Iterator[type]:
    seen, kinds = set(), [object]
    for kind in kinds:
        for child in type.__subclasses__(kind):
            if id(child) not in seen:
                seen.add(id(child))
                kinds.append(child)
                yield child


@functools.lru_cache(maxsize=256)
def _slots(kind: type) -> dict[str, Any]:
    members = (item for base in reversed(kind.__mro__) for item in vars(base).items())
    return {name: one for name, one in members if isinstance(one, types.MemberDescriptorType)}


def contents_of(kind: type, records: list[Any]) -> list[Any]:
    """A named tuple's items, or a dict of a dataclass's attributes, be they fields or not."""
    if issubclass(kind, tuple):
        if hasattr(records[0], "__dict__") and any(map(vars, records)):
            raise TypeError(f"a {kind.__name__} has attributes beside its fields")
        return [*map(tuple, records)]
    if not (slots := _slots(cast(Hashable, kind))):
        return [*map(vars, records)]
    return [
        {name: getattr(one, name) for name in slots if hasattr(one, name)}
        | getattr(one, "__dict__", {})
        for one in records
    ]


def content_of(record: Any) -> Any:
    return contents_of(type(record), [record])[0]


def made(kind: type, contents: Iterable[Any]) -> list[Any]:
    """The reverse of `contents_of`."""
    if issubclass(kind, tuple):
        return [tuple.__new__(kind, items) for items in contents]
    return [with_attributes(object.__new__(kind), attributes) for attributes in contents]


def with_attributes(record: Any, attributes: dict[str, Any]) -> Any:
    if not (slots := _slots(cast(Hashable, type(record)))):
        vars(record).update(attributes)
        return record
    for name, value in attributes.items():
        if name in slots:
            slots[name].__set__(record, value)
        else:
            vars(record)[name] = value
    return record
