"""The one reader of tables: CSV, TSV, JSON Lines, Parquet, data frames and lists of dicts."""

import os
from collections.abc import Collection, Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path

import polars as pl

from nearveil.errors import InputError
from nearveil.tables.delimited import read_delimited
from nearveil.tables.files import file_kind, open_text
from nearveil.tables.objects import frame_of_dicts, frame_of_pandas, read_json
from nearveil.tables.table import Table, name_key

__all__ = [
    "Table",
    "file_kind",
    "frame_of_dicts",
    "name_key",
    "open_text",
    "parquet_errors",
    "read_table",
]


def read_table(source: object, expected: Collection[str] = ()) -> Table:
    """Read a table with at least one row. A file's format is told from its content.

    `expected` holds column names that the caller would recognise. They mark the header of a
    delimited file that has a title above it. Cells of delimited files stay text.
    """
    if isinstance(source, str | os.PathLike):
        table = _read_file(Path(source), expected)
    elif isinstance(source, pl.DataFrame | pl.LazyFrame):
        table = Table(source.lazy().collect(), "the data frame")
    elif hasattr(source, "columns") and hasattr(source, "iloc"):
        table = Table(frame_of_pandas(source), "the data frame")
    elif isinstance(source, Sequence) and all(isinstance(row, Mapping) for row in source):
        table = Table(frame_of_dicts(source), "the list")
    else:
        raise InputError(
            f"cannot read this {type(source).__name__} as a table; "
            "give a path, a data frame, or a list in which every item is a dict"
        )
    if table.frame.is_empty():
        raise InputError(f"{table.name} has no rows of data; add at least one")
    return table


def _read_file(path: Path, expected: Collection[str]) -> Table:
    kind = file_kind(path)
    if kind == "parquet":
        return _read_parquet(path)
    if kind == "json":
        return read_json(path)
    if kind == "text":
        return read_delimited(path, expected)
    raise InputError(f"{path} is {kind} data, not a table; give CSV, TSV, JSON Lines or Parquet")


def _read_parquet(path: Path) -> Table:
    with parquet_errors(path):
        return Table(pl.read_parquet(path.resolve(), glob=False), str(path))


@contextmanager
def parquet_errors(path: Path) -> Iterator[None]:
    """Turn a failure to decode the file into an InputError."""
    try:
        yield
    except (pl.exceptions.PolarsError, pl.exceptions.PanicException, OSError) as error:
        raise InputError(
            f"{path} is a truncated or damaged Parquet file ({error}); export it again"
        ) from error
