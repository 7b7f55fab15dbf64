"""Read fields that are listed as name-value pairs, in objects or in one cell of text."""

import re
from collections.abc import Mapping
from functools import lru_cache
from typing import Any

import polars as pl

from nearveil.tables import name_key

_OWNER = "(attribute|attr|field|meta|property|prop|option|spec|param|parameter|feature|display)?"
_LABEL = re.compile(f"{_OWNER}(key|name|code|label|slug)|attribute|field|property")
_CONTENT = re.compile(f"{_OWNER}(values?|val)|options?")

# Both Python and Polars read these patterns. Unicode's own classes would make them far slower.
_LETTER = r"A-Za-z_\xc0-\uffff"
_NAME = rf"[{_LETTER}][{_LETTER}0-9-]*(?: [{_LETTER}0-9-]+){{0,4}}"
_BETWEEN = r"[,;|&\n]\s*"
# A title such as "Profit: a history" is no pair, so a lone one has no space beside its mark.
_PAIRS_TEXT = re.compile(
    rf"^(?:{_NAME}(?:=\S|:[^\s/])"
    rf"|{_NAME} ?(?:=[^\n]*|:[^/\n][^\n,;|]*){_BETWEEN}{_NAME} ?[=:][^/])"
)
JSON_OBJECTS = re.compile(r'^[\[\s]*\{\s*"')
"""Matches the start of a cell that holds JSON objects as text."""
_PAIR_START = re.compile(rf"(?:^|{_BETWEEN})({_NAME}) ?[=:](?!/)")


def labels_of(value: Mapping[str, Any]) -> list[str]:
    """Return the names in a pair such as {"key": "cost", "value": 4}. Other objects have none."""
    labels, _ = _roles(tuple(value))
    return [value[key] for key in labels if isinstance(value[key], str)] if labels else []


def listed_values(cell: Any) -> dict[str, Any]:
    """Return the values of a list of name-value objects, by their names."""
    members = [one for one in cell if isinstance(one, dict)] if isinstance(cell, list) else []
    return {name: one[_roles(tuple(one))[1]] for one in members for name in labels_of(one)}


@lru_cache(maxsize=1024)
def _roles(keys: tuple[str, ...]) -> tuple[tuple[str, ...], str]:
    content = next((key for key in keys if _CONTENT.fullmatch(name_key(key))), "")
    return tuple(key for key in keys if content and _LABEL.fullmatch(name_key(key))), content


def written_pairs(text: str) -> list[tuple[str, str]]:
    """Return the name and the whole text of each pair in a cell such as `color=Red,cost=9`."""
    if ("=" not in text and ":" not in text) or not _PAIRS_TEXT.match(text):
        return []
    starts = [*_PAIR_START.finditer(text)]
    ends = [*(start.start() for start in starts[1:]), len(text)]
    return [(at[1], text[at.start() : end]) for at, end in zip(starts, ends, strict=True)]


def joined_pairs(pairs: list[str]) -> str:
    """Join some of the texts that `written_pairs` returned into a cell again."""
    return re.sub(f"^{_BETWEEN}", "", "".join(pairs))


def written_names(cells: pl.Series) -> list[str]:
    """Return the names of the pairs in a column's cells, which may be JSON lists of texts."""
    cells = cells.alias("cells")
    paired = cells.filter(cells.str.contains(rf'{_PAIRS_TEXT.pattern}|^\["'))
    if paired.is_empty():
        return []
    marks = dict.fromkeys(';|&\n"', ",") | {":": "="}
    parts = paired.str.replace_many(marks).str.split(",").explode()
    names = parts.filter(parts.str.contains("=", literal=True)).str.splitn("=", 2).struct[0]
    return names.unique().str.extract(rf"^\s*({_NAME}) ?$").drop_nulls().to_list()
