"""Parse numbers that a table holds as text, with a decimal point or a decimal comma."""

import polars as pl

from nearveil.errors import InputError
from nearveil.tables import Table

_DECIMAL_MARKS = {".": ",", ",": "."}
"""Each decimal mark, with the mark that groups thousands beside it."""


def parse_numbers(table: Table, text: pl.DataFrame) -> pl.DataFrame:
    """Return text columns as floats.

    The decimal mark is inferred from all their cells together.
    """
    plain = text.cast(pl.Float64, strict=False)
    if plain.null_count().equals(text.null_count()):
        return plain
    best, other = sorted(readings_of(text), key=lambda reading: sum(reading.null_count().row(0)))
    ambiguous = best.null_count().equals(other.null_count())
    for name in text.columns:
        unread = best[name].is_null() & text[name].is_not_null()
        faults = {"is not a number": unread}
        if ambiguous:
            faults["may have a decimal mark or a thousands mark"] = best[name] != other[name]
        for fault, rows in faults.items():
            for row in rows.arg_true().head(1):
                raise InputError(
                    f"{table.name}, column {name!r}, {table.place(row)}: "
                    f"{text[name][row]!r} {fault}; write numbers like 1234.5"
                )
    return best


def readings_of(text: pl.DataFrame) -> list[pl.DataFrame]:
    """Parse the cells twice, with a decimal point and a decimal comma. A failure gives null."""
    return [text.select(_reading(*marks)) for marks in _DECIMAL_MARKS.items()]


def _reading(decimal: str, thousands: str) -> pl.Expr:
    # NFKC turns every kind of space into a plain one, and wide digits into ASCII.
    cell = pl.all().str.normalize("NFKC").str.strip_chars().str.replace("\N{MINUS SIGN}", "-")
    grouping = f"[{thousands} '\N{RIGHT SINGLE QUOTATION MARK}]"
    whole = rf"(?:\d*|[1-9]\d{{0,2}}(?:{grouping}\d{{3}})+)"
    fits = cell.str.contains(rf"^[-+]?{whole}(?:[{decimal}]\d*)?(?:[eE][-+]?\d+)?$")
    digits = cell.str.replace_all(grouping, "").str.replace(decimal, ".", literal=True)
    return pl.when(fits).then(digits.cast(pl.Float64, strict=False))
