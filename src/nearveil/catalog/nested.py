"""Find or set the values of a field that a user names, such as `colour` or `payload.colour`."""

from collections.abc import Sequence
from contextlib import suppress
from typing import Any

import msgspec

from nearveil.catalog.fields import ABSENT, Fields
from nearveil.errors import InputError
from nearveil.tables import name_key


def field_values(fields: Fields, name: str) -> list[Any] | None:
    """Return each item's value of a field or `ABSENT`, or None if no item has the field.

    A dot in the name leads into an object, or into each object of a list. Other spellings of the
    name match too, so that no item slips past a filter.
    """
    found: list[Any] | None = None
    for column, rest in _matches(fields.names, name):
        values = list(fields.values(column))
        if rest:
            values = [value_inside(value, rest) for value in values]
            if all(value == ABSENT for value in values):
                continue
        pairs = zip(found or (), values, strict=False)
        found = [new if old == ABSENT else old for old, new in pairs] if found else values
    return found


def put(record: dict[str, Any], name: str, value: Any) -> None:
    """Set a field under the record's own spelling of it. A dotted name reaches into an object."""
    is_set = False
    for key, rest in _matches([*record], name):
        if not rest:
            record[key], is_set = value, True
            continue
        cell = _opened(record[key])
        objects = [one for one in (cell if isinstance(cell, list) else [cell]) if type(one) is dict]
        if len(objects) > 1:
            raise InputError(
                f"the patch's {name!r:.80} could mean any of {len(objects):,} objects in a list; "
                f"give the whole of {key!r:.80} instead"
            )
        if objects:
            put(objects[0], rest, value)
            is_text, is_set = isinstance(record[key], str), True
            record[key] = msgspec.json.encode(cell).decode() if is_text else cell
    if not is_set:
        record[name] = value


def _opened(value: Any) -> Any:
    if isinstance(value, str) and value.startswith(("{", "[")):  # as a CSV cell holds an object
        with suppress(msgspec.DecodeError, RecursionError):
            return msgspec.json.decode(value)
    return value


def _matches(keys: Sequence[str], name: str) -> list[tuple[str, str]]:
    """Return each key that matches the name or its start, best first, with the name's rest."""
    ends = [len(name), *(at for at in range(len(name) - 2, 0, -1) if name[at] == ".")]
    return [
        (key, name[end + 1 :])
        for end in ends
        for key in sorted(keys, key=lambda key: key != name[:end])
        if name_key(key) == name_key(name[:end])
    ]


def value_inside(value: Any, name: str) -> Any:
    """Return what a dotted name leads to inside one value, or `ABSENT`."""
    value = _opened(value)
    if isinstance(value, list):
        found = [value_inside(member, name) for member in value if isinstance(member, dict)]
        lists = [one if isinstance(one, list) else [one] for one in found if one != ABSENT]
        return [member for one in lists for member in one] if lists else ABSENT
    if not isinstance(value, dict):
        return ABSENT
    if name in value:
        return value[name]
    for key, rest in _matches([*value], name):
        if (inner := value_inside(value[key], rest) if rest else value[key]) != ABSENT:
            return inner
    return ABSENT
