"""Read CSV, TSV and their kin as people and spreadsheets save them.

The standard library parses the rows. Polars leaves a bare quote, as in `22" TV`, undefined, and
does not say on which line a row went wrong.
"""

import csv
from collections.abc import Collection, Iterator
from itertools import islice
from pathlib import Path

import polars as pl

from nearveil.errors import InputError
from nearveil.tables.files import open_text
from nearveil.tables.layout import SAMPLE_LINES, Layout, find_layout
from nearveil.tables.table import Table, free_name, name_key

_TOTALS = ("total", "totals", "grandtotal", "sum")


def file_layout(path: Path, expected: Collection[str]) -> Layout:
    """The separator and the header, from the file's first lines."""
    with open_text(path) as file:
        return find_layout(list(islice(file, SAMPLE_LINES)), expected)


def read_delimited(path: Path, expected: Collection[str]) -> Table:
    """Every cell is trimmed text, or null if empty, so "007" and "1,50" stay as typed."""
    layout = file_layout(path, expected)
    rows = _parse(path, layout)
    if not rows:
        return Table(pl.DataFrame(), str(path))
    header = rows.pop(layout.skipped_lines + 1)
    # Files that were joined end to end repeat their header.
    rows = {line: cells for line, cells in rows.items() if cells != header}
    _fit_rows(path, rows, header)
    _refuse_totals(path, rows)

    columns: dict[str, pl.Series] = {}
    for number, name in enumerate(header):
        column = pl.Series([cells[number] or None for cells in rows.values()], dtype=pl.String)
        if name or column.count():
            columns[free_name(name or f"column_{number + 1}", columns)] = column
    notes = []
    if layout.skipped_lines or not layout.recognised:
        notes.append(f"took line {layout.skipped_lines + 1} of {path} as the column names")
    return Table(pl.DataFrame(columns), str(path), list(rows), tuple(notes))


def _parse(path: Path, layout: Layout) -> dict[int, list[str]]:
    try:
        return dict(_rows(path, layout, quoted=True))
    except QuoteError:
        if not layout.quotes_optional:
            raise
        return dict(_rows(path, layout, quoted=False))


class QuoteError(InputError):
    """The quotes in a row do not pair up."""

    def __init__(self, path: Path, line: int, error: csv.Error) -> None:
        super().__init__(
            f"{path}, line {line}: a quote is unpaired, a cell is enormous or the file is cut "
            f'short ({error}); end a quoted cell with " and write a quote inside it as ""'
        )


def _rows(path: Path, layout: Layout, *, quoted: bool) -> Iterator[tuple[int, list[str]]]:
    """Each row that holds anything, from the header on, with the line where it starts."""
    with open_text(path) as file:
        reader = layout.reader(islice(file, layout.skipped_lines, None), quoted=quoted)
        line = layout.skipped_lines + 1
        try:
            for cells in reader:
                if any(trimmed := [cell.strip() for cell in cells]):
                    yield line, trimmed
                line = layout.skipped_lines + reader.line_num + 1
        except csv.Error as error:
            raise QuoteError(path, line, error) from error


def _fit_rows(path: Path, rows: dict[int, list[str]], header: list[str]) -> None:
    """Pad rows whose empty last cells were left off, and refuse those that cannot be placed."""
    width = len(header)
    named = max(number for number, name in enumerate(header, 1) if name)
    last_line = max(rows, default=0)
    only_last_is_short = sum(len(cells) < named for cells in rows.values()) == 1
    for line, cells in rows.items():
        if len(cells) == width:
            continue
        counts = f"{path}, line {line}: the header has {width} cells and this row {len(cells)}"
        if any(cells[width:]):
            raise InputError(f"{counts}; put quotes around any cell that holds the separator")
        cut_short = only_last_is_short and line == last_line and not _ends_with_newline(path)
        if len(cells) < named and (len(cells) == 1 or cut_short):
            raise InputError(
                f"{counts} ({cells[0][:40]!r}); the file may be cut short: "
                "complete the row, or remove it if it is not data"
            )
        cells.extend([""] * (width - len(cells)))


def _refuse_totals(path: Path, rows: dict[int, list[str]]) -> None:
    line, cells = next(reversed(rows.items()), (0, []))
    if len(cells) > 1 and name_key(cells[0]) in _TOTALS:
        raise InputError(
            f"{path}, line {line}: the last row, {cells[0]!r}, looks like a spreadsheet's totals; "
            "remove it, or move it up if it is data"
        )


def _ends_with_newline(path: Path) -> bool:
    with path.open("rb") as file:
        file.seek(-1, 2)
        return file.read() in b"\r\n"
