"""Any table of visits: CSV, TSV, JSON Lines, Parquet or a data frame."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace

import polars as pl

from nearveil.tables import PackedFile, name_key
from nearveil.tables.delimited import CELLS, DelimitedFile
from nearveil.tables.json_lines import BROKEN, json_batches
from nearveil.tables.parquet import BATCH_ROWS, ParquetFile
from nearveil.tables.table import column, in_calendar
from nearveil.visits import export
from nearveil.visits.columns import choose_columns, expected_names
from nearveil.visits.formats.log import Log, with_roles
from nearveil.visits.options import LogOptions

_Batches = Callable[[Sequence[str]], Iterator[pl.LazyFrame]]
"""Reads the given columns, and `BROKEN`."""


def open_delimited(file: PackedFile, options: LogOptions) -> Log:
    table = DelimitedFile(file, expected_names(options), options.column_names)
    overfull = (pl.col(CELLS) > len(table.columns)).alias(BROKEN)

    def batches(columns: Sequence[str]) -> Iterator[pl.LazyFrame]:
        return (batch.with_columns(overfull) for batch in table.batches(columns))

    log = _open(str(file.path), table.columns, batches, options, escaped=True)
    if not table.dialect.skipped_lines:
        return log
    note = f"took line {table.dialect.skipped_lines + 1} as the column names"
    return replace(log, notes=(note,))


def open_json_lines(file: PackedFile, keys: Sequence[str], options: LogOptions) -> Log:
    return _open(str(file.path), keys, lambda columns: json_batches(file, columns), options)


def open_frame(name: str, frame: pl.LazyFrame, options: LogOptions) -> Log:
    def batches(columns: Sequence[str]) -> Iterator[pl.DataFrame]:
        return frame.select(map(column, columns)).collect_batches(chunk_size=BATCH_ROWS)

    return _open_typed(name, frame.collect_schema(), batches, options)


def open_parquet(file: PackedFile, options: LogOptions) -> Log:
    parquet = ParquetFile(file)
    return _open_typed(str(file.path), parquet.schema, parquet.batches, options)


def _open_typed(
    name: str,
    schema: pl.Schema,
    read: Callable[[Sequence[str]], Iterator[pl.DataFrame]],
    options: LogOptions,
) -> Log:
    def batches(columns: Sequence[str]) -> Iterator[pl.LazyFrame]:
        cells = [in_calendar(column(name), schema[name]) for name in columns]
        unbroken = pl.lit(False).alias(BROKEN)
        return (batch.lazy().with_columns(*cells, unbroken) for batch in read(columns))

    return _open(name, schema.names(), batches, options, schema=schema)


def _open(
    name: str,
    columns: Sequence[str],
    read: _Batches,
    options: LogOptions,
    *,
    schema: pl.Schema | None = None,
    escaped: bool = False,
) -> Log:
    """`escaped` says whether nearveil guards cells against spreadsheets in this format."""
    roles = choose_columns(name, columns, options)
    says_utc = any("utc" in name_key(roles.get(role, "")) for role in ("time", "date"))
    exported = tuple(columns) == export.HEADER

    def batches() -> Iterator[pl.LazyFrame]:
        for batch in read(list(dict.fromkeys([*roles.values(), *(["utc"] if exported else [])]))):
            if exported:
                batch = export.as_records(batch, escaped=escaped)
            yield with_roles(batch, roles, pl.col(BROKEN))

    zone = getattr(schema and schema[roles["time"]], "time_zone", None)
    if exported:
        first = next(read(["timezone"]), pl.LazyFrame()).head(1).collect()
        zone = first.row(0)[0] if first.height else None
    # Logs are kept in UTC wherever their people are.
    return Log(name, batches, None if zone == "UTC" and not exported else zone, in_utc=says_utc)
