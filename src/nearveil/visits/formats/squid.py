"""Reads Squid's native access log, whose lines have these fields:

    time elapsed client code/status bytes method URL user hierarchy/peer type

Only `elapsed` is padded. Squid logs a request when it ends, so a tunnel has its closing time.
"""

import io
import re
from collections.abc import Iterator
from functools import partial
from urllib.parse import unquote

import numpy as np
import polars as pl
from numpy.typing import NDArray

from nearveil.tables.packed import PackedFile
from nearveil.visits.column_names import TABLE_NAMES
from nearveil.visits.columns import choose_columns
from nearveil.visits.formats.log import (
    CACHED_BYTES,
    LOG_ERRORS,
    NOT_BLANK,
    Log,
    decoded,
    unquoted_cells,
    with_roles,
)
from nearveil.visits.options import LogOptions
from nearveil.visits.summary import Drop

_RESULT = r"[A-Z_]+/\d\d\d"
_HIERARCHY = r"[A-Z_]+/\S"
# A name may hold spaces, so it ends only where the hierarchy code begins.
_RECORD = (
    rf"^\s*(?P<time>\d+\.\d+)\s+-?\d+\s+(?P<client>\S+)\s+(?P<status>{_RESULT})\s+\d+\s+\S+\s+"
    rf"(?P<url>\S+)\s+(?P<user>\S.*?)\s+{_HIERARCHY}"
)
_PADDING = 5
_HIGHEST_BIT = np.array([byte.bit_length() - 1 for byte in range(256)])
_CELLS = ("time", "elapsed", "client", "status", "bytes", "method", "url", "user", "hierarchy")
_COLUMNS = ("time", "client", "status", "url", "user")
_SCHEMA = pl.Schema(dict.fromkeys(_COLUMNS, pl.String()) | {"time": pl.Datetime("us", "UTC")})


def is_squid(lines: list[str]) -> bool:
    timed = filter(re.compile(r"\s*\d+\.\d+\s").match, lines)
    return any(re.match(_RECORD, " ".join(line[:20_000].split())) for line in timed)


def open_squid(file: PackedFile, options: LogOptions) -> Log:
    roles = choose_columns(str(file.path), _COLUMNS, options, TABLE_NAMES)
    # Squid logs a bare path when a request was too malformed to tell its host.
    hostless = pl.when(pl.col("url").str.starts_with("/")).then(Drop.NO_HOST.literal)

    def batches() -> Iterator[pl.LazyFrame]:
        for block in file.blocks(LOG_ERRORS):
            records = pl.defer(partial(_records, block), schema=_SCHEMA)
            yield with_roles(records, roles, pl.col("time").is_null(), hostless)

    return Log(str(file.path), batches)


def _records(block: bytes) -> pl.DataFrame:
    """Parse a block with the fast CSV parser, and then its odd lines with a regular expression."""
    hierarchy = pl.col("hierarchy").str
    is_modern = b" HIER_" in block[:CACHED_BYTES]  # Old releases lack the prefix.
    in_place = hierarchy.starts_with("HIER_") if is_modern else hierarchy.contains(f"^{_HIERARCHY}")
    cells = unquoted_cells(_unpadded(block), " ", _CELLS)
    records = cells.select(*_COLUMNS, usual=in_place).collect()
    usual, results = records.drop_in_place("usual").fill_null(False), records["status"].unique()
    if len(odd_results := results.filter(~results.str.contains(f"^{_RESULT}$"))):
        usual &= ~records["status"].is_in(odd_results.implode())
    if len(odd := (~usual).arg_true()):
        lines = pl.read_lines(block).to_series().gather(odd)
        found = lines.str.extract_groups(_RECORD).struct.unnest()
        records = pl.DataFrame([column.scatter(odd, found[column.name]) for column in records])
        records = records.filter(usual.scatter(odd, lines.str.contains(NOT_BLANK)))
    seconds = records["time"].cast(pl.Float64, strict=False)
    return records.with_columns(
        time=((seconds * 1e3).round().cast(pl.Int64, strict=False) * 1000).cast(_SCHEMA["time"]),
        user=decoded(records["user"], r"[%\\]", lambda name: unquote(name.replace("\\\\", "\\"))),
    )


def _unpadded(block: bytes) -> bytes:
    """Pad `elapsed` with zeros, so that every space separates two cells."""
    copy = io.BytesIO(block)
    codes = np.frombuffer(copy.getbuffer(), np.uint8)
    _pad_with_zeros(codes, np.zeros(1, np.intp))
    for at in range(0, len(codes), CACHED_BYTES):
        _pad_with_zeros(codes, at + 1 + _line_ends(codes[at : at + CACHED_BYTES]))
    del codes  # While a view of it lives, the buffer would be copied again.
    return copy.getvalue()


def _line_ends(codes: NDArray[np.uint8]) -> NDArray[np.intp]:
    """Find the newlines as packed bits, which is quicker than searching bytes.

    Only the last newline in each eight bytes is found. That is enough, since no record is so short.
    """
    bits = np.packbits(codes == ord("\n"), bitorder="little")
    eights = np.flatnonzero(bits != 0)
    return eights * 8 + _HIGHEST_BIT.take(bits.take(eights))


def _pad_with_zeros(codes: NDArray[np.uint8], line_starts: NDArray[np.intp]) -> None:
    places = line_starts + len("1700000000.000 ")
    places = places[places + _PADDING < len(codes)]
    for _ in range(_PADDING):
        places = places[codes.take(places) == ord(" ")]
        codes[places] = ord("0")
        places += 1
