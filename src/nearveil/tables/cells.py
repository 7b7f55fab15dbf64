"""A column of JSON values, which may be of any kinds and which some rows may lack.

Polars gives a column one type, so it would turn `1` into `1.0` beside `1.5`, and pad each object
with the keys of all the others. The typed column therefore serves only to find and read vectors,
text and tags. Records are made from the JSON.
"""

import json
import re
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import Any, Self

import msgspec
import polars as pl

from nearveil.tables.table import NESTING

_JSON = msgspec.json.Encoder(
    enc_hook=lambda value: value.tolist() if hasattr(value, "tolist") else str(value)
)
_TEXT = msgspec.json.Decoder(str | None)
_ANY = msgspec.json.Decoder()
_STRING = re.compile(rb'"(?:[^"\\]++|\\.)*+"')
_NO_BRACKET = bytes(set(range(256)) - set(b"[]{}"))


@dataclass(frozen=True)
class Cells:
    """The exact values of one column, stored as JSON, and the rows that have them."""

    lines: bytes
    """The values as JSON, one on each line."""
    rows: Sequence[int]
    """The row of each value, in order."""

    @classmethod
    def of(cls, values: Sequence[Any], rows: Sequence[int] | None = None) -> Self:
        return cls(_JSON.encode_lines(values), range(len(values)) if rows is None else rows)

    def values(self) -> list[Any]:
        """Return the values as Python objects. One that nests too deeply becomes its JSON text."""
        with suppress(msgspec.MsgspecError, RecursionError):
            values = _ANY.decode_lines(self.lines)
            if {list, dict}.isdisjoint(map(type, values)) or self._is_shallow():
                return values
        return [
            parse_json(line) if _is_shallow(_brackets(line)) else line.decode(errors="replace")
            for line in self.lines.split(b"\n")[:-1]
        ]

    def spread(self, height: int, absent: object) -> list[Any]:
        """Return a value for every row of the table, with `absent` where a row has none."""
        if len(self.rows) == height:
            return self.values()
        spread = [absent] * height
        for row, value in zip(self.rows, self.values(), strict=True):
            spread[row] = value
        return spread

    def column(self, height: int) -> pl.Series:
        """Return the closest typed column.

        Mixed types become text, and objects a struct of JSON.
        """
        column = self._typed()
        if len(self.rows) == height:
            return column
        places = pl.repeat(None, height, dtype=pl.UInt32, eager=True)
        return column.gather(places.scatter(self.rows, pl.int_range(len(column), eager=True)))

    def _is_shallow(self) -> bool:
        # Counting is far quicker than taking the strings out, and settles flat lists and objects.
        openings = self.lines.count(b"[") + self.lines.count(b"{")
        outermost = self.lines.count(b"\n[") + self.lines.count(b"\n{")
        return openings - outermost < NESTING or _is_shallow(_brackets(self.lines))

    def _typed(self) -> pl.Series:
        with suppress(msgspec.MsgspecError):
            return pl.Series(_TEXT.decode_lines(self.lines), dtype=pl.String)
        brackets = _brackets(self.lines)
        if b"{" in brackets:
            lines = pl.Series("json", self.lines.decode(errors="replace").split("\n")[:-1])
            if lines.str.contains(r"^[\[{n]").all():  # nothing but lists, objects and nulls
                return pl.select(pl.when(lines != "null").then(pl.struct(lines))).to_series()
        elif _is_shallow(brackets):  # Polars takes minutes over a few hundred levels.
            rows = b'{"value":%b}' % self.lines[:-1].replace(b"\n", b'}\n{"value":')
            with suppress(pl.exceptions.PolarsError):  # No one type may hold them all.
                column = pl.read_ndjson(rows, infer_schema_length=None).to_series()
                if column.dtype != pl.String:
                    return column.rechunk()
        texts = [
            v if isinstance(v, str | None) else _JSON.encode(v).decode() for v in self.values()
        ]
        return pl.Series(texts, dtype=pl.String)


def parse_json(text: str | bytes, decoder: Any = msgspec.json) -> Any:
    """Parse JSON, including NaN and lone surrogates. Raise ValueError or RecursionError."""
    try:
        return decoder.decode(text)
    except msgspec.MsgspecError:
        # The standard library is slower, but takes Python's NaN and half an emoji, kept as "?".
        value = json.loads(text)
    return json.loads(json.dumps(value, ensure_ascii=False).encode(errors="replace"))


def _brackets(encoded: bytes) -> bytes:
    return _STRING.sub(b"", encoded).translate(None, _NO_BRACKET)


def _is_shallow(brackets: bytes) -> bool:
    brackets = brackets.translate(bytes.maketrans(b"{}", b"[]"))
    for _ in range(NESTING):
        brackets = brackets.replace(b"[]", b"")
    return not brackets
