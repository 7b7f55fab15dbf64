"""Find the values of a field that a user names, such as `colour` or `payload.colour`."""

from collections.abc import Sequence
from contextlib import suppress
from typing import Any

import msgspec

from nearveil.catalog.fields import ABSENT, Fields
from nearveil.tables import name_key


def field_values(fields: Fields, name: str) -> list[Any] | None:
    """Each item's value or `ABSENT`, or None if no item has the field.

    A dot leads into an object, or into each of a list of objects. An item that spells a name
    otherwise is found too, since it must not slip past a filter.
    """
    found: list[Any] | None = None
    for column, rest in _matches(fields.names, name):
        values = list(fields.values(column))
        if rest:
            values = [_inside(value, rest) for value in values]
            if all(value == ABSENT for value in values):
                continue
        pairs = zip(found or (), values, strict=False)
        found = [new if old == ABSENT else old for old, new in pairs] if found else values
    return found


def _matches(keys: Sequence[str], name: str) -> list[tuple[str, str]]:
    """Each key that the name or its start may mean, likeliest first, with the rest of the name."""
    ends = [len(name), *(at for at in range(len(name) - 2, 0, -1) if name[at] == ".")]
    return [
        (key, name[end + 1 :])
        for end in ends
        for key in sorted(keys, key=lambda key: key != name[:end])
        if name_key(key) == name_key(name[:end])
    ]


def _inside(value: Any, name: str) -> Any:
    if isinstance(value, str) and value.startswith(("{", "[")):  # as a CSV cell holds an object
        with suppress(msgspec.DecodeError, RecursionError):
            value = msgspec.json.decode(value)
    if isinstance(value, list):
        found = [_inside(member, name) for member in value if isinstance(member, dict)]
        lists = [one if isinstance(one, list) else [one] for one in found if one != ABSENT]
        return [member for one in lists for member in one] if lists else ABSENT
    if not isinstance(value, dict):
        return ABSENT
    if name in value:
        return value[name]
    for key, rest in _matches([*value], name):
        if (inner := _inside(value[key], rest) if rest else value[key]) != ABSENT:
            return inner
    return ABSENT
