"""Any table of visits: CSV, TSV, JSON Lines, Parquet or a data frame."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, nullcontext
from dataclasses import replace

import polars as pl

from nearveil.errors import InputError
from nearveil.tables import name_key, parquet_errors
from nearveil.tables.batches import BROKEN, DelimitedFile, json_batches
from nearveil.tables.blocks import EXPANSION, PackedFile
from nearveil.tables.table import column
from nearveil.visits import export
from nearveil.visits.columns import choose_columns, expected_names
from nearveil.visits.formats.log import Log, with_roles
from nearveil.visits.formats.snapshot import private_copy
from nearveil.visits.options import LogOptions

_BATCH_ROWS = 500_000
_FREE_ROWS = 10_000_000

_Batches = Callable[[Sequence[str]], Iterator[pl.LazyFrame]]
"""Reads the given columns, and `BROKEN`."""


def open_delimited(file: PackedFile, options: LogOptions) -> Log:
    table = DelimitedFile(file, expected_names(options))
    log = _open(str(file.path), table.columns, table.batches, options, escaped=True)
    if not table.layout.skipped_lines:
        return log
    note = f"took line {table.layout.skipped_lines + 1} as the column names"
    return replace(log, notes=(note,))


def open_json_lines(file: PackedFile, keys: Sequence[str], options: LogOptions) -> Log:
    return _open(str(file.path), keys, lambda columns: json_batches(file, columns), options)


def open_frame(name: str, frame: pl.LazyFrame, options: LogOptions) -> Log:
    schema = frame.collect_schema()
    return _open(name, schema.names(), lambda c: _slices(frame, c), options, schema=schema)


def open_parquet(file: PackedFile, options: LogOptions) -> Log:
    with _parquet(file) as frame:
        schema, rows = frame.collect_schema(), frame.select(pl.len()).collect().item()
    if rows > max(_FREE_ROWS, EXPANSION * file.size):
        raise InputError(
            f"{file.path} claims {rows:,} rows in {file.size:,} bytes, like a decompression bomb; "
            "if you trust it, convert it to CSV first"
        )

    def batches(columns: Sequence[str]) -> Iterator[pl.LazyFrame]:
        with _parquet(file) as frame:
            for number, batch in enumerate(_slices(frame, columns)):
                file.position = file.size * number * _BATCH_ROWS // max(rows, 1)
                yield batch

    return _open(str(file.path), schema.names(), batches, options, schema=schema)


@contextmanager
def _parquet(file: PackedFile) -> Iterator[pl.LazyFrame]:
    unpacked = private_copy(file) if file.compressed else nullcontext(file.path.resolve())
    with unpacked as path, parquet_errors(file.path):
        yield pl.scan_parquet(path, glob=False)


def _slices(frame: pl.LazyFrame, columns: Sequence[str]) -> Iterator[pl.LazyFrame]:
    for batch in frame.select(map(column, columns)).collect_batches(chunk_size=_BATCH_ROWS):
        yield batch.lazy().with_columns(pl.lit(False).alias(BROKEN))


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
