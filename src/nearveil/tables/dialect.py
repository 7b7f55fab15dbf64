"""Find the separator and the header of a delimited file from its first lines."""

import csv
from collections import Counter
from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING

from nearveil.tables.packed import LINE_BYTES
from nearveil.tables.table import name_key

if TYPE_CHECKING:
    from _csv import Reader

SAMPLE_LINES = 60
SEPARATORS = "\t,;|"
ONE_COLUMN = "\x1f"
"""A separator that text does not contain, so that each line stays whole."""


@dataclass(frozen=True)
class Dialect:
    """How a delimited file is written."""

    separator: str
    skipped_lines: int
    """The number of lines above the header."""
    recognised: bool
    """Whether the header holds a name that the caller expected."""
    header: Sequence[str] = ()
    ragged: bool = False
    """Whether rows omit their empty last cells. If so, a short last row is not an error."""

    def reader(self, lines: Iterable[str], *, strict: bool = True) -> "Reader":
        """Return a `csv` reader.

        If `strict`, it raises csv.Error at a quote that is not paired.
        """
        return _reader(lines, self.separator, strict=strict)

    @property
    def quotes_optional(self) -> bool:
        """Whether a cell may begin with a literal quote, as in tab-separated files."""
        return self.separator in ("\t", ONE_COLUMN)

    def swallows(self, lines: Sequence[str], cells: Sequence[str]) -> bool:
        """Whether a literal quote in a tab-separated row was mistaken for the start of a quoted
        cell.

        Such a quote runs on to the next one and takes in the tabs between. A cell that was quoted
        on purpose seldom holds a tab, and its lines never each look like a whole row.
        """
        if self.separator != "\t":
            return False
        width = len(self.header)
        if not any("\t" in cell for cell in cells):
            return len(lines) > 1 and len(cells) > width
        counts = [line.count("\t") + 1 for line in lines if line.strip()]
        if len(lines) == 1:
            return len(cells) < width == counts[0]
        return len(cells) != width or 2 * min(counts) > width or min(counts[0], counts[-1]) >= width


def find_dialect(
    lines: Sequence[str], expected: Collection[str], separators: str = ONE_COLUMN + SEPARATORS
) -> Dialect:
    """Pick the separator whose header has the most expected names, then the most regular rows."""
    keys = {name_key(name) for name in expected}
    readings = [_read_with(separator, lines, keys) for separator in separators]
    return max(readings, key=lambda reading: reading[0])[1]


def named_dialect(
    lines: Sequence[str], names: Sequence[str], separators: str = ONE_COLUMN + SEPARATORS
) -> Dialect:
    """Find the dialect of a file with no header. Columns past the given names stay unnamed."""
    readings = []
    for separator in separators:
        widths = Counter(map(len, _filled_rows(separator, lines).values())) or Counter([0])
        usual, count = widths.most_common(1)[0]
        rank = (usual == len(names), usual > 1 and 2 * count > widths.total(), usual > len(names))
        header = [*names, *[""] * (max(widths) - len(names))]
        ragged = min(widths) < len(names) and widths.total() > 1
        readings.append((rank, Dialect(separator, 0, True, header, ragged)))
    return max(readings, key=lambda reading: reading[0])[1]


def _read_with(
    separator: str, lines: Sequence[str], keys: set[str]
) -> tuple[tuple[float, ...], Dialect]:
    rows = _filled_rows(separator, lines)
    if not rows:
        return (-1,), Dialect(separator, 0, False)
    filled = {start: sum(map(bool, cells)) for start, cells in rows.items()}
    usual = Counter(sorted(filled.values(), reverse=True)).most_common(1)[0][0]
    # A title fills fewer cells than the rows under it, even when a spreadsheet pads it.
    # Pandas leaves the first cell of its header empty, above the row numbers.
    corner = {start: usual > 2 and not cells[0] for start, cells in rows.items()}
    first_full = next(start for start in rows if filled[start] + corner[start] >= usual)
    known = {start: len(keys & set(map(name_key, cells))) for start, cells in rows.items()}
    # Further down, one expected name may be mere data, but two make a header.
    named = [start for start in rows if known[start] > (start > first_full)]
    header = max(named, key=lambda start: (known[start], filled[start]), default=first_full)

    width = len(rows[header])
    body = [cells for start, cells in rows.items() if start >= header]
    regular = sum(len(cells) == width for cells in body) / len(body)
    if separator == ONE_COLUMN:
        regular = 0.5  # Any file reads as one column, so a separator wins if most rows agree.
    elif width == 1:
        return (-1,), Dialect(separator, header, known[header] > 0, rows[header])
    splits = filled[header] > 1 and regular > 0.5
    rank = (known[header], splits and known[header] > 0, regular, width)
    ragged = any(len(cells) < filled[header] for cells in body[:-1])
    return rank, Dialect(separator, header, known[header] > 0, rows[header], ragged)


def _filled_rows(separator: str, lines: Sequence[str]) -> dict[int, list[str]]:
    """Return the rows that are not blank, by the number of lines above each."""
    reader = _reader(lines, separator, strict=False)
    rows, start = {}, 0
    try:
        for cells in reader:
            if any(cell.strip(SEPARATORS + " ") for cell in cells):
                rows[start] = [cell.strip() for cell in cells]
            start = reader.line_num
    except csv.Error:
        pass  # The full read reports it, with its line.
    return rows


def _reader(lines: Iterable[str], separator: str, *, strict: bool) -> "Reader":
    # The default of 128 KB is less than a data: URL, and can be raised only for the whole process.
    csv.field_size_limit(max(csv.field_size_limit(), LINE_BYTES))
    return csv.reader(lines, delimiter=separator, skipinitialspace=True, strict=strict)
