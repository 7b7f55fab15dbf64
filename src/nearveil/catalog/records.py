"""Turn a table into what a search returns: plain values, and the text to embed."""

from collections.abc import Container, Sequence

import polars as pl

from nearveil.catalog.fields import Fields
from nearveil.catalog.markup import plain_words
from nearveil.catalog.names import GTIN_NAMES
from nearveil.errors import InputError
from nearveil.tables import Table
from nearveil.tables.table import NESTING, free_name, in_calendar

_RESERVED = ("id", "score")
_ROUNDED = r"^\d(?:[.,]\d+)?[eE]\+\d\d$"
_ZERO_PRICE = r"^[^\d]*0+([.,]0*)?[^\d]*$"


def make_fields(ids: Fields, table: Table, dropped: Container[object]) -> tuple[Fields, list[str]]:
    """Return the ids and the columns that are not `dropped`, and a note for each renamed one."""
    names = (name for name in (*table.frame.columns, *table.given) if name not in table.inner)
    kept = {name: name for name in names if name not in dropped}
    notes = []
    for name in filter(kept.__contains__, _RESERVED):
        kept[name] = free_name(f"source_{name}", kept)
        notes.append(f"column {name!r} is kept as {kept[name]!r}, since hits use that name")
    columns = {kept[one.name]: plain(one) for one in table.frame if one.name in kept}
    given = {kept[name]: cells for name, cells in table.given.items() if name in kept}
    frame = pl.DataFrame(ids.frame.to_dict() | columns)
    return Fields(frame, {**ids.given, **given}, table.from_text), notes


def plain(column: pl.Series) -> pl.Series:
    """Convert a column to values that JSON can hold, such as ISO text for dates."""
    if column.dtype == pl.Object:
        return pl.Series([None if cell is None else str(cell) for cell in column], dtype=pl.String)
    if _depth(column.dtype) > NESTING:
        raise InputError(
            f"column {column.name!r} nests over {NESTING} levels deep; store it as text"
        )
    return column.to_frame("value").select(_plain(pl.col("value"), column.dtype)).to_series()


def _depth(dtype: object) -> int:
    if isinstance(dtype, pl.Struct):
        return 1 + max((_depth(part.dtype) for part in dtype.fields), default=0)
    return 1 + _depth(dtype.inner) if isinstance(dtype, pl.List | pl.Array) else 0


def _plain(value: pl.Expr, dtype: pl.DataType) -> pl.Expr:
    if dtype.is_integer() or dtype in (pl.String, pl.Boolean, pl.Null):
        return value
    if dtype.is_float():
        # Going through text keeps a 32-bit 9.99 from turning into 9.989999771118164.
        wide = value if dtype == pl.Float64 else value.cast(pl.String).cast(pl.Float64)
        return pl.when(wide.is_finite()).then(wide)
    if isinstance(dtype, pl.List | pl.Array):
        lists = value.arr.to_list() if isinstance(dtype, pl.Array) else value
        return lists.list.eval(_plain(pl.element(), _instance(dtype.inner)))
    if isinstance(dtype, pl.Struct):
        return _plain_struct(value, dtype) if dtype.fields else value
    if isinstance(dtype, pl.Map):
        return _plain(
            value.map.entries(), pl.List(pl.Struct({"key": dtype.key, "value": dtype.value}))
        )
    if isinstance(dtype, pl.BaseExtension):
        return _plain(value.ext.storage(), _instance(dtype.ext_storage()))
    if dtype == pl.Binary:
        return value.bin.encode("base64")
    if dtype.is_temporal():
        return in_calendar(value, dtype).dt.to_string(
            "iso:strict" if dtype == pl.Datetime else "iso"
        )
    return value.cast(pl.String)


def _plain_struct(value: pl.Expr, dtype: pl.Struct) -> pl.Expr:
    # Fields go by number meanwhile, since Polars reads a name such as "*" as a pattern.
    numbered = value.struct.rename_fields([str(at) for at in range(len(dtype.fields))])
    parts = [
        _plain(numbered.struct.field(str(at)), _instance(part.dtype)).alias(str(at))
        for at, part in enumerate(dtype.fields)
    ]
    named = pl.struct(parts).struct.rename_fields([part.name for part in dtype.fields])
    return pl.when(value.is_not_null()).then(named)


def _instance(dtype: pl.DataType | type[pl.DataType] | pl.datatypes.DataTypeClass) -> pl.DataType:
    return dtype if isinstance(dtype, pl.DataType) else dtype()


def text_cells(table: Table, names: Sequence[str]) -> pl.DataFrame:
    """Return the named columns as text without HTML. A cell that has no text is null."""
    cells = {}
    for name in names:
        column = plain(table.frame[name])
        try:
            if isinstance(column.dtype, pl.List):
                column = column.cast(pl.List(pl.String)).list.join(" ")
            texts = column.cast(pl.String)
        except pl.exceptions.PolarsError as error:
            raise InputError(
                f"{table.name}, column {name!r} holds {column.dtype}; name a column of text"
            ) from error
        cells[name] = plain_words(texts)
    return pl.DataFrame(cells)


def whole_texts(cells: pl.DataFrame) -> pl.Series:
    """Join each row's cells into the one text that is searched."""
    return cells.select(pl.concat_str(pl.all(), separator=" ", ignore_nulls=True)).to_series()


def warnings_about(
    table: Table, texts: Sequence[str] | None, tags: Sequence[frozenset[str]] | None
) -> list[str]:
    """Return notes on items that are allowed but are probably mistakes, such as a zero price."""
    notes = []
    for lack, contents in (("there is no text", texts), ("there are no tags", tags)):
        if contents is not None and not all(contents):
            blank = pl.Series([not content for content in contents])
            notes.append(f"{lack} to match at {places(table, blank)}")
    if (price := table.find(["price"])) and not table.frame[price].dtype.is_nested():
        free = plain(table.frame[price]).cast(pl.String).str.contains(_ZERO_PRICE)
        if free.any():
            notes.append(f"the price is zero at {places(table, free)}")
    if (gtin := table.find(GTIN_NAMES)) and (rounded := rounded_numbers(table, gtin)):
        notes.append(rounded)
    return notes


def rounded_numbers(table: Table, name: str) -> str | None:
    """Return a note if a spreadsheet has rounded a column's long codes, as in 4.00638E+12."""
    column = table.frame[name]
    if column.dtype != pl.String or not (rounded := column.str.contains(_ROUNDED)).any():
        return None
    return (
        f"a spreadsheet has rounded {name!r} at {places(table, rounded)}, as in "
        f"{column.filter(rounded)[0]}; format that column as text and export it again"
    )


def places(table: Table, flagged: pl.Series) -> str:
    """List the first few flagged rows for a message, as in "line 3, line 8 and 2 more"."""
    rows = flagged.arg_true()
    shown = ", ".join(table.place(row) for row in rows[:5])
    return shown if len(rows) <= 5 else f"{shown} and {len(rows) - 5:,} more"
