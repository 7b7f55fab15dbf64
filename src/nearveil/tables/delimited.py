"""Stream CSV, TSV and similar files, as people and spreadsheets save them, in frames of text.

Polars parses each block whose rows are all regular. The `csv` module parses any other block,
because Polars mishandles a bare quote, as in `22" TV`, and fails a whole block for one bad row.
"""

import csv
import re
from collections import deque
from collections.abc import Collection, Iterator, Sequence
from contextlib import suppress
from itertools import islice

import numpy as np
import polars as pl

from nearveil.errors import InputError
from nearveil.tables.dialect import (
    ONE_COLUMN,
    SAMPLE_LINES,
    SEPARATORS,
    find_dialect,
    named_dialect,
)
from nearveil.tables.packed import LINE_BYTES, ForeignFileError, PackedFile, lines_of
from nearveil.tables.table import column, free_name

MOST_COLUMNS = 2_048
LINE = "\0line"
"""The name of the column that gives the line on which each row starts, counted from 1."""
CELLS = "\0cells"
"""The name of the column that counts a row's cells, by which too long and lone rows are found."""


class DelimitedFile:
    """A delimited file, without its empty rows and any repeats of its header.

    If the file has no header, `column_names` names its columns.
    """

    def __init__(
        self, file: PackedFile, expected: Collection[str], column_names: Sequence[str] = ()
    ) -> None:
        self._file = file
        self._first_lines = file.first_lines()
        lines = self._first_lines[:SAMPLE_LINES]
        separators = "," if file.is_workbook else ONE_COLUMN + SEPARATORS
        self.dialect = (
            named_dialect(lines, column_names, separators)
            if column_names
            else find_dialect(lines, expected, separators)
        )
        if len(self.dialect.header) > MOST_COLUMNS:
            raise ForeignFileError(
                f"{file.path} has {len(self.dialect.header):,} columns and the limit is "
                f"{MOST_COLUMNS:,}; give a table with one record a line"
            )
        names: dict[str, None] = {}
        for number, name in enumerate(self.dialect.header, 1):
            names[free_name(name.replace("\0", "") or f"column_{number}", names)] = None
        self.columns = list(names)
        self.is_unended = False
        """Whether the file ends without a line end or a quote. `batches` sets it."""
        self._named = max((n for n, name in enumerate(self.dialect.header, 1) if name), default=0)

    def first_cells(self, count: int) -> dict[str, list[str | None]]:
        """Return the first cells of each column."""
        lines = self._first_lines[self.dialect.skipped_lines :]
        header, rows = list(self.dialect.header), []
        with suppress(csv.Error):  # The full read reports it.
            for cells in islice(self.dialect.reader(lines, strict=False), count + 1):
                cells = [cell.strip() for cell in cells]
                if any(cells) and cells != header and not any(cells[len(header) :]):
                    rows.append(cells)
        return {
            name: [row[place] if place < len(row) else None for row in rows]
            for place, name in enumerate(self.columns)
        }

    def batches(self, columns: Sequence[str]) -> Iterator[pl.LazyFrame]:
        """Yield these columns as trimmed text, or null if empty, along with `LINE` and `CELLS`."""
        if not self.columns:
            return
        header = dict(zip(self.columns, self.dialect.header, strict=True))
        is_header = pl.all_horizontal(
            column(name).eq_missing(header[name] or None) for name in columns
        )
        cells = [column(name).str.strip_chars().replace("", None) for name in columns]
        # Trimmed cells show a blank row quickly, but only if none of its columns is left out.
        is_whole = len(columns) == len(self.columns)
        texts = pl.selectors.string()
        holds_data = pl.any_horizontal(
            texts.is_not_null() if is_whole else texts.str.contains(r"\S")
        )
        blocks = self._blocks()
        lines_read = 0
        for whole in blocks:
            *title, block = whole.split(b"\n", max(0, self.dialect.skipped_lines - lines_read))
            lines_read += len(title)
            if not block:
                continue
            frame = self._parse_regular(block)
            if frame is None:
                frame, lines_read = self._parse_rows(block, blocks, lines_read)
            else:
                frame, lines_read = _with_line_numbers(frame, block, lines_read)
            rows = frame.lazy().with_columns(cells)
            rows = rows.filter(holds_data | (pl.col(CELLS) > len(self.columns)), ~is_header)
            yield rows.select(*map(column, columns), LINE, CELLS)

    def _blocks(self) -> Iterator[bytes]:
        """Yield the file's blocks, cut again so that a quoted cell does not span two of them."""
        carried = b""
        for block in self._file.blocks():
            self.is_unended = not block.endswith((b"\n", b'"'))
            joined = carried + block
            end = _end_of_rows(joined)
            yield joined[:end]
            carried = joined[end:]
        if carried:
            yield carried

    def _parse_regular(self, block: bytes) -> pl.DataFrame | None:
        """Parse a block with Polars, or return None if any of its rows is irregular."""
        separator, width = self.dialect.separator, len(self.columns)
        unended = block[block.rfind(b"\n") + 1 :].decode()
        if unended and (unended.count(separator) < width - 1 or b"\n" in block):
            return None
        mark = re.escape(separator)
        inside = '[^"\t]' if separator == "\t" else '[^"]'
        cell = f'(?:"(?:{inside}|"")*"|[^"\\n{mark}]*)'
        with suppress(pl.exceptions.PolarsError):
            if b'"' in block:
                text = pl.Series([block]).cast(pl.String)
                if not text.str.contains(f"^{cell}(?:[\\n{mark}]{cell})*$").item():
                    return None
            frame = pl.read_csv(
                block,
                has_header=False,
                separator=separator,
                schema=dict.fromkeys(self.columns, pl.String),
                missing_columns="insert",
            )
            if _has_lone_cells(frame):
                return None
            return frame.with_columns(pl.lit(width, pl.UInt32).alias(CELLS))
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

        rows = []
        reader = self.dialect.reader(lines())
        while waiting:
            taken.clear()
            line = lines_read + 1
            try:
                cells = next(reader)
                is_literal = self.dialect.swallows(taken, cells)
            except csv.Error as error:
                if not self.dialect.quotes_optional:
                    raise InputError(
                        f"{self._file.path}, line {line}: a quote is unpaired, a cell is enormous "
                        f'or the file is cut short ({error}); end a quoted cell with " and write '
                        'a quote inside it as ""'
                    ) from error
                is_literal = True
            if is_literal:
                waiting.extendleft(reversed(taken[1:]))
                del taken[1:]
                cells = taken[0].split(self.dialect.separator)
                reader = self.dialect.reader(lines())
            lines_read += len(taken)
            is_short = len(cells) < self._named
            is_unended = not taken[-1].endswith("\n") and "".join(cells).strip()
            if is_short and is_unended and not self.dialect.ragged:
                raise self._file.cut_short(f", line {line},")
            count = len(cells) if is_short or "".join(cells[width:]).strip() else width
            rows.append((*cells[:width], *[""] * (width - len(cells)), line, count))
        schema = dict.fromkeys(self.columns, pl.String) | dict.fromkeys((LINE, CELLS), pl.UInt32)
        return pl.DataFrame(rows, schema, orient="row"), lines_read


def _count(block: bytes, character: str) -> int:
    """Count a character several times faster than `bytes.count` does."""
    return int(np.count_nonzero(np.frombuffer(block, np.uint8) == ord(character)))


def _end_of_rows(block: bytes) -> int:
    """Return the last line end that is outside quotes, or the block's end if none is near."""
    end = len(block)
    is_quoted = b'"' in block and _count(block, '"') % 2
    while is_quoted:
        start = block.rfind(b"\n", 0, max(0, block.rfind(b'"', 0, end))) + 1
        if not start or len(block) - start > LINE_BYTES:
            return len(block)
        is_quoted, end = block.count(b'"', start, end) % 2 == 0, start
    return end


def _with_line_numbers(
    frame: pl.DataFrame, block: bytes, lines_read: int
) -> tuple[pl.DataFrame, int]:
    """Add the `LINE` column to a block's rows. Also returns the new count of lines read."""
    frame = frame.with_row_index(LINE, lines_read + 1)
    if b'"' not in block or _count(block, "\n") <= frame.height:
        return frame, lines_read + frame.height
    inside_cells = pl.selectors.string().str.count_matches("\n", literal=True)
    breaks = frame.select(pl.sum_horizontal(inside_cells)).to_series()
    numbered = frame.with_columns(frame[LINE] + breaks.cum_sum() - breaks)
    return numbered, lines_read + frame.height + int(breaks.sum())


def _has_lone_cells(frame: pl.DataFrame) -> bool:
    """Whether a row has only its first cell. Polars cannot tell if that line had separators."""
    first, *others = frame.get_columns()
    if not others or not all(cells.has_nulls() for cells in others):
        return False
    lone = pl.all_horizontal(first.is_not_null(), *(cells.is_null() for cells in others))
    return frame.select(lone.any()).item()
