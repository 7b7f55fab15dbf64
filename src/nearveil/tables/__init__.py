"""The one reader of tables: CSV, TSV, workbooks, JSON, Parquet, data frames and lists of dicts."""

import os
import re
from collections.abc import Collection, Mapping, Sequence
from pathlib import Path

import polars as pl

from nearveil.errors import InputError
from nearveil.tables.delimited import CELLS, LINE, DelimitedFile
from nearveil.tables.objects import read_json, table_of_dicts, table_of_pandas
from nearveil.tables.packed import PackedFile
from nearveil.tables.parquet import ParquetFile
from nearveil.tables.table import Table, name_key

__all__ = ["PackedFile", "Table", "name_key", "read_table", "table_of_dicts"]

_TOTALS = ("total", "totals", "grandtotal", "sum")


def read_table(
    source: object,
    expected: Collection[str] = (),
    *,
    encoding: str | None = None,
    column_names: Sequence[str] = (),
) -> Table:
    """Read a table with at least one row. A file's format is detected from its content.

    `expected` holds the column names that the caller would recognise. They locate the header of a
    delimited file that has a title above it. The cells of a delimited file stay text. `encoding`
    names the codec of a text file. `column_names` names the columns of a delimited file that has no
    header.
    """
    if isinstance(source, str | os.PathLike):
        source = PackedFile(Path(source), encoding)
    if isinstance(source, PackedFile):
        table = _read_file(source, expected, column_names)
    elif isinstance(source, pl.DataFrame | pl.LazyFrame):
        table = Table(source.lazy().collect(), "the data frame")
    elif hasattr(source, "columns") and hasattr(source, "iloc"):
        table = table_of_pandas(source)
    elif isinstance(source, Sequence) and all(isinstance(row, Mapping) for row in source):
        table = table_of_dicts(source, "the list", expected)
    else:
        raise InputError(
            f"cannot read this {type(source).__name__} as a table; "
            "give a path, a data frame, or a list in which every item is a dict"
        )
    if table.frame.is_empty() or not table.frame.width:
        raise InputError(f"{table.name} has no rows of data; add at least one")
    return table


def _read_file(file: PackedFile, expected: Collection[str], column_names: Sequence[str]) -> Table:
    if file.kind == "parquet":
        return Table(ParquetFile(file).read(), str(file.path))
    if file.kind == "json":
        return read_json(file, expected)
    if file.kind == "text":
        return _read_delimited(file, DelimitedFile(file, expected, column_names))
    raise InputError(
        f"{file.path} is {file.kind} data, not a table; give CSV, TSV, JSON Lines or Parquet"
    )


def _read_delimited(file: PackedFile, delimited: DelimitedFile) -> Table:
    """Read every cell as trimmed text, or null if empty, so "007" and "1,50" stay as typed."""
    names, dialect = delimited.columns, delimited.dialect
    if not (batches := [batch.collect() for batch in delimited.batches(names)]):
        return Table(pl.DataFrame(), str(file.path))
    frame = pl.concat(batches, rechunk=True)
    _refuse_strays(file.path, frame, len(names))
    kept = [
        frame[name]
        for name, title in zip(names, dialect.header, strict=True)
        if title or frame[name].count()
    ]
    notes = list(file.notes)
    if dialect.skipped_lines or not dialect.recognised:
        notes.append(f"took line {dialect.skipped_lines + 1} of {file.path} as the column names")
    lines = frame[LINE].to_list()
    is_unended = delimited.is_unended and lines and kept and kept[-1].name == names[-1]
    unended = (names[-1], kept[-1][-1] or "") if is_unended else None
    return Table(
        pl.DataFrame(kept), str(file.path), lines, tuple(notes), from_text=True, unended=unended
    )


def _refuse_strays(path: Path, frame: pl.DataFrame, width: int) -> None:
    """Refuse rows that do not fit under the header, and rows that are not data, such as totals."""
    is_odd = (frame[CELLS] > width) | (frame[CELLS] < min(width, 2))
    for first, *_, line, cells in frame.filter(is_odd).head(1).iter_rows():
        if re.fullmatch(r"[-+=─┼ ]{3,}", first or ""):
            raise InputError(
                f"{path}, line {line}: this rule shows a table that was drawn for a screen; "
                "export it as CSV, as `psql --csv` does"
            )
        counts = f"{path}, line {line}: the header has {width} cells and this row {cells}"
        if cells > width:
            raise InputError(f"{counts}; put quotes around any cell that holds the separator")
        raise InputError(
            f"{counts} ({first[:40]!r}); the file may be cut short: "
            "complete the row, or remove it if it is not data"
        )
    for first, *_, line, _ in frame.tail(1).iter_rows():
        if width > 1 and name_key(first or "") in _TOTALS:
            raise InputError(
                f"{path}, line {line}: the last row, {first!r}, looks like a spreadsheet's totals; "
                "remove it, or move it up if it is data"
            )
