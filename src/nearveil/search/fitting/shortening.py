"""Cut the longest texts of a record that is too large to fetch."""

import re
from bisect import bisect_right
from collections.abc import Sequence
from typing import Any

import msgspec
import polars as pl

from nearveil import limits
from nearveil.catalog.pictures.addresses import PICTURE, is_inline
from nearveil.errors import InputError
from nearveil.search.fitting.records import repack, unpack

_FEWEST_CHARACTERS = 256
_URI = re.compile(r"[a-zA-Z][a-zA-Z0-9+.-]*:[!-~]+")  # half a link or a picture is of no use
_OPEN_MARKUP = re.compile(r"</?[a-zA-Z][^<>]*$|&#?\w*$")


def shortened(records: pl.DataFrame, names: Sequence[str]) -> tuple[pl.DataFrame, list[str]]:
    """Return the records with each one within the size limit, and a note if any was cut."""
    rows = (records["record"].bin.size() > limits.RECORD_BYTES).arg_true()
    if rows.is_empty():
        return records, []
    packed, cut = records["record"].to_list(), dict[str, None]()
    for row in rows:
        record = unpack(packed[row], names)
        short = _fitted(record, names)
        cut |= {name: None for name in record if short[name] != record[name]}
        packed[row] = repack(short, names)
    more = f" and {len(rows) - 1:,} more" if len(rows) > 1 else ""
    note = (
        f"{', '.join(cut):.200} is shortened in the record of id {records['id'][rows[0]]!r:.80}"
        f"{more}, to fit {limits.RECORD_BYTES:,} bytes; this does not change what is searched"
    )
    return records.with_columns(pl.Series("record", packed, pl.Binary)), [note]


def _fitted(record: dict[str, Any], names: Sequence[str]) -> dict[str, Any]:
    """Return the record with its texts cut to the greatest length at which it fits."""

    def cut_to(length: int) -> dict[str, Any]:
        return {**_cut(record, length), "id": record["id"]}

    lengths = range(_FEWEST_CHARACTERS, limits.RECORD_BYTES)
    fitting = bisect_right(
        lengths, limits.RECORD_BYTES, key=lambda n: len(repack(cut_to(n), names))
    )
    if not fitting and _is_shrunk(record.get(PICTURE)):  # a picture must not stop a build
        return _fitted(record | {PICTURE: None}, names)
    if not fitting:
        least = cut_to(_FEWEST_CHARACTERS)
        longest = max(least, key=lambda name: len(msgspec.json.encode(least[name])))
        raise InputError(
            f"the record with id {record['id']!r:.80} has {len(repack(record, names)):,} bytes and "
            f"the limit is {limits.RECORD_BYTES:,}; shorten its field {longest!r:.80}, "
            "or build with that left out by --omit or omit="
        )
    return cut_to(lengths[fitting - 1])


def _is_shrunk(picture: Any) -> bool:
    return (
        isinstance(picture, str) and is_inline(picture) and len(picture) < 2 * limits.PICTURE_BYTES
    )


def _cut(value: Any, length: int) -> Any:
    if isinstance(value, dict):
        return {name: _cut(part, length) for name, part in value.items()}
    if isinstance(value, list):
        return [_cut(member, length) for member in value]
    if isinstance(value, str) and len(value) > length and not _URI.fullmatch(value):
        return _OPEN_MARKUP.sub("", value[:length]) + "…"
    return value
