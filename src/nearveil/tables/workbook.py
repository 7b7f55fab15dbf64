"""Convert a sheet of an Excel workbook to CSV, so that one reader serves both formats."""

import csv
import io
import zipfile
import zlib
from collections.abc import Collection, Iterator
from contextlib import contextmanager
from itertools import islice
from pathlib import Path
from typing import TYPE_CHECKING

import polars as pl

from nearveil.errors import InputError
from nearveil.tables.table import name_key

if TYPE_CHECKING:
    from python_calamine import CalamineSheet

_SHARED_TEXT = r"(?s)<(?:\w+:)?si(?:/>|>.*?si>)"
_FILLED_CELL = r"<(?:\w+:)?c [^<>]*[^/<>]>(?:<(?:\w+:)?v>\d+)?"
_HEADER_ROWS = 10
_EXACT_INTEGERS = 10**15
"""A spreadsheet keeps 15 digits, so a larger number is not written as though it were exact."""


def is_workbook(path: Path) -> bool:
    try:
        with zipfile.ZipFile(path) as archive:
            return "xl/workbook.xml" in archive.namelist()
    except (zipfile.BadZipFile, NotImplementedError, ValueError):
        return False


def workbook_text(
    path: Path, most_bytes: int, wanted: str | None, expected: Collection[str], usual: str | None
) -> tuple[bytes, tuple[str, ...]]:
    """Return one sheet as CSV, and a note if other sheets were skipped.

    It takes the `wanted` sheet, or else the `usual` one if the workbook has it, or else the longest
    visible one whose header has `expected` names. Text stays as typed, so 007 keeps its zeros.
    A formula gives its saved result.
    """
    from python_calamine import CalamineWorkbook, SheetTypeEnum, SheetVisibleEnum

    bomb = InputError(
        f"{path} unpacks to over {most_bytes >> 20} MB, far more than its size suggests; "
        "if you trust it, save it as CSV UTF-8"
    )
    with _reading(path), zipfile.ZipFile(path) as archive:
        packed = sum(member.file_size for member in archive.infolist())
        if packed > most_bytes or _loaded_bytes(archive) > most_bytes:
            raise bomb
    text = io.StringIO()
    with _reading(path), path.open("rb") as file, CalamineWorkbook.from_filelike(file) as book:
        wanted = wanted or (usual if usual in book.sheet_names else None)
        names = [
            sheet.name
            for sheet in book.sheets_metadata
            if sheet.typ == SheetTypeEnum.WorkSheet
            and (wanted or sheet.visible == SheetVisibleEnum.Visible)
        ]
        if wanted and wanted not in names:
            listing = ", ".join(map(repr, names[:20]))
            raise InputError(f"{path} has no sheet {wanted!r:.80}; choose from {listing}")
        names = [wanted] if wanted else names
        sheets = (book.get_sheet_by_name(name, load_merged_cells=False) for name in names)
        filled = [sheet for sheet in sheets if sheet.height]
        if not filled:
            return b"", ()
        keys = {*map(name_key, expected)}
        sheet = max(filled, key=lambda sheet: (_familiarity(sheet, keys), sheet.height))
        writer = csv.writer(text, lineterminator="\n", quoting=csv.QUOTE_ALL)
        for row in _rows(sheet):
            writer.writerow(row)
            if text.tell() > most_bytes:
                raise bomb
    why = "; name another with --sheet or sheet=" if expected else ", which has the most rows"
    notes = [f"read only the sheet {sheet.name!r} of {path}{why}"]
    return text.getvalue().encode(), tuple(notes if filled[1:] else ())


def _loaded_bytes(archive: zipfile.ZipFile) -> int:
    """Estimate the sheets' size as text, before the library allocates memory for them.

    The library fills the rectangle up to a sheet's last cell, and copies shared text into each
    cell.
    """

    def matches(part: str, pattern: str) -> Iterator[pl.Series]:
        for name in (name for name in archive.namelist() if part in name.lower()):
            xml = archive.read(name).decode(errors="replace")
            yield pl.Series([xml]).str.extract_all(pattern).explode().drop_nulls()

    texts = pl.concat([pl.Series(dtype=pl.String), *matches("sharedstrings", _SHARED_TEXT)])
    sizes, total = texts.str.len_bytes().cast(pl.Int64), 0
    for cells in matches("worksheets/", _FILLED_CELL):
        letters = cells.str.extract(r""" r=["']([A-Z]{1,3})""").drop_nulls().unique()
        width = max(map(_column_number, letters), default=0)
        rows = cells.str.extract(r""" r=["'][A-Z]+(\d{1,9})""").cast(pl.Int64, strict=False)
        shared = cells.str.extract(r""" t=["']s["'].*>(\d{1,9})$""").cast(pl.Int64, strict=False)
        total += len('"",') * width * int(rows.drop_nulls().top_k(1).sum())
        total += int(sizes.gather(shared.filter(shared < len(sizes))).sum())
    return total


def _column_number(letters: str) -> int:
    return sum(26**at * (ord(one) - ord("A") + 1) for at, one in enumerate(reversed(letters)))


def _familiarity(sheet: "CalamineSheet", keys: set[str]) -> int:
    """Count the expected names in the sheet's likeliest header row, up to two."""
    rows = [*islice(sheet.iter_rows(), _HEADER_ROWS + 1)][:-1] if keys else []
    return min(2, max((len(keys & {name_key(str(c)) for c in row}) for row in rows), default=0))


def _rows(sheet: "CalamineSheet") -> Iterator[list[object]]:
    """Yield a sheet's rows.

    Excel stores every number as a float, so 12.0 is turned back into 12.
    """
    for row in sheet.iter_rows():
        yield [
            int(cell)
            if isinstance(cell, float) and cell.is_integer() and abs(cell) < _EXACT_INTEGERS
            else cell
            for cell in row
        ]


@contextmanager
def _reading(path: Path) -> Iterator[None]:
    from python_calamine import CalamineError

    try:
        yield
    except (CalamineError, zipfile.BadZipFile, zlib.error, EOFError, RuntimeError) as error:
        raise InputError(
            f"cannot read the workbook {path} ({str(error)[:200]}); save it again, or as CSV UTF-8"
        ) from error
