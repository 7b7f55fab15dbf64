"""Find the columns that may hold a term, however an export spells their names."""

import re
from collections.abc import Iterator, Sequence

import polars as pl

from nearveil.errors import InputError
from nearveil.tables import Table, name_key

_UNIT = re.compile(
    r"\s*(?:\(.*\)|\[.*\]|[\s_](?:usd|eur|gbp|utc|cents)|[\s_]?micros)\s*$", re.IGNORECASE
)
_BLANKS = [
    *("", "-", "--", "[]", "n/a", "na", "nan", "nat", "null", "none", "never", "ongoing"),
    *("unlimited", "no limit", "using campaign budget", "using ad set budget"),
]


def spellings(stems: str, endings: str = "") -> list[str]:
    """Return every stem joined to every ending. Both are given as lists such as "bid|max bid"."""
    return [
        f"{stem} {ending}".strip() for ending in endings.split("|") for stem in stems.split("|")
    ]


def key_of(name: str) -> str:
    """Return a key that is the same for every spelling of a column, with or without a unit."""
    return name_key(_UNIT.sub("", name))


def unit_of(name: str) -> str:
    """Return the unit in a name such as "Max CPC (EUR)" or "cpc_bid_micros", in capitals."""
    return "".join(_UNIT.findall(name)).strip(" _()[]").upper()


def as_text(column: pl.Series) -> pl.Series:
    cells = column.cast(pl.String).str.strip_chars()
    # Whole numbers become floats when some are missing.
    return cells.str.strip_suffix(".0") if column.dtype.is_float() else cells


def candidates(records: pl.DataFrame, names: Sequence[str]) -> Iterator[pl.Series]:
    """Yield the columns that match these names and are not blank, as trimmed text."""
    plain = {_UNIT.sub("", one.name): one for one in records if not one.dtype.is_nested()}
    headers = Table(pl.DataFrame(schema=list(plain)), "the catalogue")
    keys = {*map(name_key, plain)}
    found = (headers.find([name]) for name in names if name_key(name) in keys)
    for name in dict.fromkeys(filter(None, found)):
        cells = as_text(plain[name])
        cells = cells.set(cells.str.to_lowercase().is_in(_BLANKS).fill_null(False), None)
        if cells.count():
            yield cells


def meanings_of(cells: pl.Series, meanings: dict[str, str]) -> pl.Series:
    """Look up each cell's meaning, or null. Case, spaces and a remark in brackets are ignored."""
    distinct = cells.drop_nulls().unique()
    words = distinct.str.to_lowercase().str.replace_all(r"^https?://schema.org/|\(.*\)|[\s_]", "")
    words = words.str.replace_all(r"\b-", "")  # "pre-order" has a hyphen, and "-1" has a sign
    known = words.replace_strict(meanings, default=None, return_dtype=pl.String)
    return cells.replace_strict(distinct, known, default=None, return_dtype=pl.String)


def vocabulary(**words: str) -> dict[str, str]:
    """Make the table for `meanings_of` from arguments such as on="active|enabled"."""
    return {
        word.replace(" ", ""): meaning for meaning, own in words.items() for word in own.split("|")
    }


def refuse_any(cells: pl.Series, is_wrong: pl.Series, cause: str) -> None:
    """Raise an InputError that quotes the first filled cell for which `is_wrong` holds."""
    for cell in cells.filter(is_wrong).drop_nulls().head(1):
        raise InputError(f"the catalogue's column {cells.name!r}: {cell!r:.60} {cause}")
