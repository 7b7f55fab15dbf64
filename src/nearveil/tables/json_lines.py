"""Stream JSON Lines as frames of text.

Polars fails on a whole block for one bad line, so such a block is parsed line by line. A line that
is no object is marked in the column `BROKEN`, for the caller to count.
"""

import json
from collections.abc import Iterator, Sequence
from typing import Any

import polars as pl

from nearveil.tables.cells import parse_json
from nearveil.tables.packed import PackedFile, lines_of

BROKEN = "\0broken"


def json_batches(
    file: PackedFile, columns: Sequence[str], errors: str = "strict"
) -> Iterator[pl.LazyFrame]:
    """The values of these keys as text, from a file with one object a line."""
    schema = dict.fromkeys(columns, pl.String)
    for block in file.blocks(errors):
        try:
            frame = pl.read_ndjson(block, schema=schema)
            broken: pl.Expr | pl.Series = pl.lit(False)
        except pl.exceptions.PolarsError:
            rows = [json_object(line) for line in lines_of(block) if line.strip()]
            broken = pl.Series([row is None for row in rows], dtype=pl.Boolean)
            if rows[-1:] == [None] and not block.endswith(b"\n"):
                raise file.cut_short() from None
            frame = text_frame([row or {} for row in rows], columns)
        yield frame.with_columns(broken.alias(BROKEN)).lazy()


def json_object(line: str) -> dict[str, Any] | None:
    """The line's object, or None unless the line is one whole object."""
    text = line.strip().removesuffix(",")
    try:
        return parse_json(text) if text.startswith("{") else None
    except (ValueError, RecursionError):
        return None


def text_frame(rows: Sequence[dict[str, Any]], columns: Sequence[str]) -> pl.DataFrame:
    """The values of these keys as text, so that no value fails for being of another kind."""
    cells = {name: [_text(row.get(name)) for row in rows] for name in columns}
    return pl.DataFrame(cells, dict.fromkeys(columns, pl.String))


def _text(value: object) -> str | None:
    return value if isinstance(value, str | None) else json.dumps(value)
