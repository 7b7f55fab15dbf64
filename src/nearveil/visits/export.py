"""Saves visits as a table that reads back as the same visits, in the same time zone."""

from collections.abc import Iterable
from pathlib import Path
from typing import BinaryIO

import polars as pl

from nearveil.core.files import check_output, replacing
from nearveil.visits.options import COLUMNS, SCHEMA

SAVED_COLUMNS = (*COLUMNS, "utc")
HEADER = (*SAVED_COLUMNS, "timezone")

_SEPARATORS = {".csv": ",", ".tsv": "\t"}
_SUFFIXES = (*_SEPARATORS, ".jsonl", ".ndjson", ".json", ".parquet")
_TEXT = pl.selectors.by_name("user", "host", "path", "title", "category", require_all=False)
FORMULA_START = r"^[-=+@'\t\r]"
_TIME = "%Y-%m-%dT%H:%M:%S%.f"


def write_visits(batches: Iterable[pl.DataFrame], timezone: str, path: Path) -> None:
    """Save batches of visits as CSV, TSV, JSON Lines or Parquet, according to the path's ending.

    Only its owner can read the file. It replaces an existing file only once it is complete.
    """
    check_output(path, _SUFFIXES)
    suffix = path.suffix.lower()
    saved = (_saved(batch, timezone) for batch in batches)
    with replacing(path, private=True) as file:
        if suffix == ".parquet":
            _write_parquet(saved, file)
        elif suffix in _SEPARATORS:
            _write_delimited(saved, file, _SEPARATORS[suffix])
        else:
            for batch in saved:
                _times_as_text(batch).write_ndjson(file)


def as_records(saved: pl.LazyFrame, *, escaped: bool) -> pl.LazyFrame:
    """Turn a saved table back into records. It prefers the UTC time, which suits any zone."""
    records = saved.with_columns(time=pl.coalesce(pl.col("utc", "time").cast(pl.String)))
    return records.with_columns(_TEXT.str.strip_prefix("'")) if escaped else records


def _saved(batch: pl.DataFrame, timezone: str) -> pl.DataFrame:
    absent = {name: pl.lit(None, SCHEMA[name]) for name in SAVED_COLUMNS if name not in batch}
    return batch.with_columns(**absent, timezone=pl.lit(timezone)).select(HEADER)


def _times_as_text(batch: pl.DataFrame) -> pl.DataFrame:
    return batch.with_columns(
        pl.col("time").dt.to_string(_TIME), pl.col("utc").dt.to_string(_TIME + "Z")
    )


def _without_formulas(batch: pl.DataFrame) -> pl.DataFrame:
    """Put an apostrophe before each cell that a spreadsheet would run as a formula."""
    # Replacing is several times as slow as searching, and few columns need it.
    risky = [cells for cells in batch.select(_TEXT) if cells.str.contains(FORMULA_START).any()]
    return batch.with_columns(cells.str.replace(FORMULA_START, "'$0") for cells in risky)


def _write_delimited(batches: Iterable[pl.DataFrame], file: BinaryIO, separator: str) -> None:
    # The byte order mark tells a spreadsheet that this is UTF-8.
    file.write(f"{separator.join(HEADER)}\n".encode("utf-8-sig"))
    file.flush()
    for batch in batches:
        guarded = _times_as_text(_without_formulas(batch))
        # Quotes keep a cell whole in a spreadsheet that splits at semicolons too.
        guarded.write_csv(
            file, include_header=False, separator=separator, quote_style="non_numeric"
        )


def _write_parquet(batches: Iterable[pl.DataFrame], file: BinaryIO) -> None:
    from pyarrow import parquet

    schema = _saved(SCHEMA.to_frame(), "UTC").to_arrow().schema
    # Times seldom repeat, so they are stored as differences and not through a dictionary.
    times = dict.fromkeys(("time", "utc"), "DELTA_BINARY_PACKED")
    texts = [name for name in HEADER if name not in times]
    with parquet.ParquetWriter(
        file, schema, compression="zstd", use_dictionary=texts, column_encoding=times
    ) as writer:
        for batch in batches:
            writer.write_table(batch.to_arrow())
