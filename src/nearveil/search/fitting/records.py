"""Stores each item's record as a separate value, so that one item's types cannot alter another's.

A source keeps a frame with these columns:

- "id": the ids, as Int64 or as they are written.
- "record": a MessagePack array of the values in the order of the recipe's fields. `ABSENT` stands
  for one that the item lacks. A record that has an unlisted field, or an integer past 64 bits, has
  one value: the whole of it as a JSON object.
- "filter:NAME": the JSON of each declared field, so that traits need no record to be decoded.
- "term:NAME": the text of each field that may be a term of an ad, to check new ads against.
"""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from itertools import repeat
from typing import Any

import msgspec
import polars as pl

from nearveil.catalog.fields import ABSENT, Fields
from nearveil.catalog.nested import field_values
from nearveil.catalog.terms.reading import term_cells

FILTER, TERM = "filter:", "term:"

_encode = msgspec.msgpack.encode


def pack(
    fields: Fields, names: Sequence[str], declared: Iterable[str], unsifted: Fields | None = None
) -> pl.DataFrame:
    """Return the records frame of these items.

    A record lists its values in the order of `names`.

    Declared fields and terms come from `unsifted` if it is given, since they may be unpublished.
    """
    records = pl.Series("record", list(_encoded(fields, names)), pl.Binary)
    filters = [_filter_cells(unsifted or fields, name) for name in declared]
    terms = [cells.alias(TERM + cells.name) for cells in term_cells(unsifted or fields)]
    return pl.DataFrame([fields.frame["id"], records, *filters, *terms])


def unpack(record: bytes, names: Sequence[str]) -> dict[str, Any]:
    values = msgspec.msgpack.decode(record)
    if isinstance(values[0], bytes):
        return dict(msgspec.json.decode(values[0]))
    return {name: value for name, value in zip(names, values, strict=False) if value != ABSENT}


def repack(record: dict[str, Any], names: Sequence[str]) -> bytes:
    """Encode a record that `unpack` returned."""
    values = tuple(record.get(name, ABSENT) for name in names)
    return _record(values, names, {n: value for n, value in record.items() if n not in names})


def json_lines(records: Iterable[bytes], names: Sequence[str]) -> list[bytes]:
    """Encode records for clients, each as a JSON array, or as an object if a value is absent."""
    decode, encode = msgspec.msgpack.Decoder().decode, msgspec.json.Encoder().encode

    def line(record: bytes) -> bytes:
        values = decode(record)
        is_listed = ABSENT not in values and type(values[0]) is not bytes
        return encode(values if is_listed else unpack(record, names)) + b"\n"

    return list(map(line, records))


def term_columns(records: pl.DataFrame) -> pl.DataFrame:
    """Return the columns that may be terms of ads, without their prefix."""
    columns = (column for column in records if column.name.startswith(TERM))
    return pl.DataFrame([column.alias(column.name.removeprefix(TERM)) for column in columns])


def joined(old: pl.DataFrame, new: pl.DataFrame) -> pl.DataFrame:
    if old["id"].dtype != new["id"].dtype:
        old, new = old.cast({"id": pl.String}), new.cast({"id": pl.String})
    return pl.concat([old, new], how="diagonal")


def _encoded(fields: Fields, names: Sequence[str]) -> Iterator[bytes]:
    known, height = {*fields.names}, fields.frame.height
    columns = [fields.values(name) if name in known else repeat(ABSENT, height) for name in names]
    unlisted = _unlisted(fields, {*names})
    for row, values in enumerate(zip(*columns, strict=True)):
        yield _record(values, names, unlisted.get(row))


def _record(values: tuple[Any, ...], names: Sequence[str], others: dict[str, Any] | None) -> bytes:
    while type(values[-1]) is bytes:  # a name that is added later then changes no record
        values = values[:-1]
    if not others:
        try:
            return _encode(values)
        except OverflowError:  # MessagePack's integers end at 64 bits
            pass
    own = {name: value for name, value in zip(names, values, strict=False) if value != ABSENT}
    return _encode([msgspec.json.encode(own | (others or {}))])


def _unlisted(fields: Fields, listed: set[str]) -> dict[int, dict[str, Any]]:
    """Return the fields that are not in `listed`, by row, for each row that has any."""
    rows: dict[int, dict[str, Any]] = defaultdict(dict)
    for name in sorted({*fields.names} - listed):
        cells = fields.given.get(name)
        pairs = zip(cells.rows, cells.values(), strict=True) if cells else None
        for row, value in pairs or enumerate(fields.values(name)):
            rows[row][name] = value
    return rows


def _filter_cells(fields: Fields, name: str) -> pl.Series:
    # A patch may reach only items that lack the field.
    values = field_values(fields, name) or [None] * fields.frame.height
    if fields.given or "." in name:
        values = [None if value == ABSENT else value for value in values]
    return pl.Series(FILTER + name, list(map(msgspec.json.Encoder().encode, values)), pl.Binary)
