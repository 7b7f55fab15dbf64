"""Read JSON Lines quickly, if the first lines show all the keys and which of them hold text.

One call decodes a whole block into structs, which is several times faster than a dict for each
line. Any other file is left to the general reader, which can also name the line at fault.
"""

from collections.abc import Sequence
from functools import lru_cache
from itertools import chain
from operator import attrgetter
from typing import Any

import msgspec
import polars as pl
from msgspec import UNSET, Raw

from nearveil.tables.packed import PackedFile

ByKey = dict[str, tuple[Sequence[int], Any]]
"""For each key, the numbers of the rows that have it, and a list or a series of their values."""

_BLOCK_BYTES = 1 << 19  # Small enough that a block's strings stay in the processor's cache.
_SAMPLE_LINES = 200
_MOST_KEYS = 256
_ANY_ROW = msgspec.json.Decoder(dict[str, Raw])


def read_regular_lines(file: PackedFile) -> tuple[ByKey, int] | None:
    """Return the values by key and the number of lines, or None if the file is not regular."""
    try:
        return _read(file)
    except (ValueError, RecursionError):
        return None


def _read(file: PackedFile) -> tuple[ByKey, int] | None:
    types: dict[str, Any] = {}
    parts: list[list[pl.Series | list[Any]]] = []
    height = 0
    for block in file.blocks(size=_BLOCK_BYTES):
        types = types or _types_by_key(block)
        if not 0 < len(types) <= _MOST_KEYS:
            return None
        rows = _decoder(tuple(types.items())).decode_lines(block)
        if len(rows) != block.count(b"\n", 0, -1) + 1:  # A blank line would shift line numbers.
            return None
        parts.append([_values(rows, at, kind) for at, kind in enumerate(types.values())])
        height += len(rows)
    return dict(zip(types, map(_joined, zip(*parts, strict=True)), strict=True)), height


def _types_by_key(block: bytes) -> dict[str, Any]:
    """Text is decoded at once. Any other value stays JSON, which Polars parses later."""
    starts: dict[str, set[bytes]] = {}
    for line in filter(None, block.split(b"\n", _SAMPLE_LINES)[:_SAMPLE_LINES]):
        for key, value in _ANY_ROW.decode(line).items():
            starts.setdefault(key, set()).add(bytes(value)[:1])
    return {key: str | None if own - {b"n"} == {b'"'} else Raw for key, own in starts.items()}


@lru_cache(maxsize=8)
def _decoder(types: tuple[tuple[str, Any], ...]) -> "msgspec.json.Decoder[Any]":
    fields = [
        (f"field_{at}", kind, msgspec.field(default=UNSET, name=key))
        for at, (key, kind) in enumerate(types)
    ]
    row = msgspec.defstruct("Row", fields, forbid_unknown_fields=True, gc=False)
    return msgspec.json.Decoder(row)


def _values(rows: list[Any], at: int, kind: Any) -> pl.Series | list[Any]:
    """Return one field of the rows, as a series if each row has text or null in it."""
    values = [*map(attrgetter(f"field_{at}"), rows)]
    if kind is Raw or msgspec.UnsetType in {*map(type, values)}:
        return values
    return pl.Series(values, dtype=pl.String)


def _joined(parts: Sequence[pl.Series | list[Any]]) -> tuple[Sequence[int], Any]:
    if len(columns := [one for one in parts if isinstance(one, pl.Series)]) == len(parts):
        column = pl.concat(columns, rechunk=True)
        return range(len(column)), column
    values = [*chain.from_iterable(parts)]
    rows = [row for row, value in enumerate(values) if value is not UNSET]
    if len(rows) == len(values):
        return range(len(values)), values
    return rows, [values[row] for row in rows]
