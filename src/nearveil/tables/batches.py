"""Stream a long delimited or JSON Lines file as frames of text.

Polars parses each block whose rows are all regular. It leaves a bare quote undefined and fails on
a whole block for one bad row, so any other block is parsed row by row. A row that cannot be placed
under the header is marked in the column `BROKEN`, for the caller to count.
"""

import csv
import json
import re
from collections import deque
from collections.abc import Collection, Iterator, Sequence
from contextlib import suppress
from typing import Any

import polars as pl

from nearveil.errors import InputError
from nearveil.tables.blocks import PackedFile, lines_of
from nearveil.tables.delimited import QuoteError
from nearveil.tables.layout import SAMPLE_LINES, find_layout
from nearveil.tables.table import column, free_name

BROKEN = "\0broken"


class DelimitedFile:
    """CSV, TSV and their kin. Empty rows and repeats of the header are left out."""

    def __init__(self, file: PackedFile, expected: Collection[str]) -> None:
        self._file = file
        self.layout = find_layout(file.first_lines()[:SAMPLE_LINES], expected)
        self.columns: list[str] = []
        for number, name in enumerate(self.layout.header, 1):
            self.columns.append(free_name(name or f"column_{number}", self.columns))

    def batches(self, columns: Sequence[str]) -> Iterator[pl.LazyFrame]:
        """Cells are trimmed text, or null if empty."""
        is_header = pl.all_horizontal(
            column(name).eq_missing(self.layout.header[self.columns.index(name)])
            for name in columns
        )
        holds_data = pl.any_horizontal(column(name).str.contains(r"\S") for name in self.columns)
        blocks = self._file.blocks()
        lines_read = 0
        for whole in blocks:
            *title, block = whole.split(b"\n", max(0, self.layout.skipped_lines - lines_read))
            lines_read += len(title)
            if not block:
                continue
            frame = self._parse_regular(block)
            if frame is None:
                frame, lines_read = self._parse_rows(block, blocks, lines_read)
            else:
                lines_read += frame.height
            cells = (column(name).str.strip_chars().replace("", None) for name in columns)
            yield frame.lazy().filter(holds_data).select(*cells, BROKEN).filter(~is_header)

    def _parse_regular(self, block: bytes) -> pl.DataFrame | None:
        separator = self.layout.separator
        unended = block[block.rfind(b"\n") + 1 :].decode()
        if unended and unended.count(separator) < len(self.columns) - 1:
            return None
        mark = re.escape(separator)
        cell = f'(?:"(?:[^"]|"")*"|[^"{mark}]*)'
        with suppress(pl.exceptions.PolarsError):
            if b'"' in block:
                lines = pl.read_lines(block).to_series()
                if not lines.str.contains(f"^{cell}(?:{mark}{cell})*$").all():
                    return None
            schema = dict.fromkeys(self.columns, pl.String)
            frame = pl.read_csv(
                block,
                has_header=False,
                separator=separator,
                schema=schema,
                missing_columns="insert",
            )
            return frame.with_columns(pl.lit(False).alias(BROKEN))
        return None

    def _parse_rows(
        self, block: bytes, blocks: Iterator[bytes], lines_read: int
    ) -> tuple[pl.DataFrame, int]:
        """Parse a block, and the next too if a quoted cell runs on into it."""
        waiting, width = deque(lines_of(block)), len(self.columns)
        taken: list[str] = []

        def lines() -> Iterator[str]:
            while waiting or (more := next(blocks, b"")):
                if not waiting:
                    waiting.extend(lines_of(more))
                taken.append(waiting.popleft())
                yield taken[-1]

        rows, broken = [], []
        reader = self.layout.reader(lines())
        while waiting:
            taken.clear()
            try:
                cells = next(reader)
            except csv.Error as error:
                if not self.layout.quotes_optional:
                    raise QuoteError(self._file.path, lines_read + 1, error) from error
                waiting.extendleft(reversed(taken[1:]))
                del taken[1:]
                cells = next(self.layout.reader(taken, quoted=False))
                reader = self.layout.reader(lines())
            lines_read += len(taken)
            if not cells:
                continue
            if len(cells) < width and not taken[-1].endswith("\n"):
                raise _cut_short(self._file)
            broken.append(any(cell.strip() for cell in cells[width:]))
            rows.append(cells[:width] + [""] * (width - len(cells)))
        frame = pl.DataFrame(rows, dict.fromkeys(self.columns, pl.String), orient="row")
        return frame.with_columns(pl.Series(BROKEN, broken, pl.Boolean)), lines_read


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
                raise _cut_short(file) from None
            frame = text_frame([row or {} for row in rows], columns)
        yield frame.with_columns(broken.alias(BROKEN)).lazy()


def json_object(line: str) -> dict[str, Any] | None:
    """None unless the line is one whole object."""
    text = line.strip().removesuffix(",")
    try:
        return json.loads(text) if text.startswith("{") else None
    except (ValueError, RecursionError):
        return None


def text_frame(rows: Sequence[dict[str, Any]], columns: Sequence[str]) -> pl.DataFrame:
    """The values of these keys as text, so that no value fails for being of another kind."""
    cells = {name: [_text(row.get(name)) for row in rows] for name in columns}
    return pl.DataFrame(cells, dict.fromkeys(columns, pl.String))


def _text(value: object) -> str | None:
    if isinstance(value, str):  # JSON can spell half a character, which UTF-8 cannot.
        return value if value.isascii() else value.encode(errors="replace").decode()
    return None if value is None else json.dumps(value)


def _cut_short(file: PackedFile) -> InputError:
    return InputError(
        f"{file.path} is truncated: its last row is cut short; copy it again, or remove that row"
    )
