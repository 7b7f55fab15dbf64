"""Filters as users write them, and the spelling in which values are compared."""

import re
import unicodedata
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import Any

from nearveil.errors import InputError

Where = str | Mapping[str, Any] | Iterable["str | Condition"] | None

_CONDITION = re.compile(r"([^=]*[^\s=!<>~])\s*(!?)==?(.*)", re.DOTALL)
_WHOLE_NUMBER = re.compile(r"(-?\d+)\.0+")
# "US, CA" and "en-GB;fr" are lists, while "Home, Garden" is one name.
_CODE = r"[a-z]{1,3}(?:-[a-z]{2,4})?"
_CODES = re.compile(rf"(?:{_CODE} ?[,;|] ?)+(?:{_CODE})?")


@dataclass(frozen=True)
class Condition:
    field: str
    value: object
    wanted: bool = True


def parse_where(where: Where) -> list[Condition]:
    """Read "FIELD=VALUE", "FIELD!=VALUE", a list of those, or a dict of the values wanted."""
    if not isinstance(where, Mapping):
        return [] if where is None else [_condition(text) for text in _listed(where)]
    lists = {field: _listed(values) for field, values in where.items()}
    if not all(lists.values()):
        raise InputError("a filter lists no values, so nothing could match; give one or more")
    return [Condition(field, value) for field, values in lists.items() for value in values]


def spellings(value: object) -> tuple[str, ...]:
    """What a value matches: itself in any case or spacing and, if it lists codes, each of those."""
    text = unicodedata.normalize("NFKC", "" if value is None else str(value))
    text = " ".join(text.casefold().replace("_", " ").split())
    if whole := _WHOLE_NUMBER.fullmatch(text):
        return (whole[1],)
    if isinstance(value, float) and round(value, 2) == value:  # as a price is typed
        return text, f"{value:.2f}"
    codes = re.findall(_CODE, text) if _CODES.fullmatch(text) else []
    return (text, *codes) if text else ()


def _listed(values: Any) -> list[Any]:
    return (
        list(values) if isinstance(values, Iterable) and not isinstance(values, str) else [values]
    )


def _condition(text: object) -> Condition:
    if isinstance(text, Condition):
        return text
    if not (parts := _CONDITION.fullmatch(str(text))):
        raise InputError(
            f"the filter {text!r:.80} is not FIELD=VALUE or FIELD!=VALUE; "
            "for a range, give the catalogue a column of bands"
        )
    return Condition(parts[1].strip(), parts[3], not parts[2])
