"""Recognise text files that have no header: rows of numbers, or tables that start with data."""

import csv
import re
from collections.abc import Sequence
from contextlib import suppress
from itertools import pairwise

import polars as pl

from nearveil.catalog.vectors.finding import is_embedding
from nearveil.catalog.vectors.written import NUMBER, is_measured
from nearveil.errors import InputError
from nearveil.tables import PackedFile, Table
from nearveil.tables.dialect import SEPARATORS

NAME_THEM = "add a line of column names, or give them in --column-names A,B,... or column_names="

_NUMBER = re.compile(NUMBER)
_COUNTS = re.compile(r"\d+ (\d+)")  # word2vec's first line: the words, then the dimensions
_LIBSVM = re.compile(rf"{NUMBER}(?:,\d+)*(?: +qid:\d+)?(?: +\d+:{NUMBER})+(?: *#.*)?")
_LIBSVM_VALUE = re.compile(r":-?(?:\d*\.\d|\d\b)")  # unlike the minutes of 09:30
_FEWEST_WHOLE_NUMBERS = 8
_DATA = re.compile(r"\w+://\S+|\d{4}-\d\d-\d\d\S*|[0-9a-f]{8}(-[0-9a-f]{4}){3}-[0-9a-f]{12}")


def read_bare_rows(file: PackedFile, first_lines: Sequence[str]) -> Table | None:
    """Read a file with one vector a line, or return None if the file is anything else.

    The numbers may stand alone, as `numpy.savetxt` writes them, or follow a word, as in GloVe's and
    word2vec's files.
    """
    sample = [line.strip() for line in first_lines[:20] if line.strip()]
    counts = _COUNTS.fullmatch(sample[0]) if sample[1:] else None
    skipped = int(bool(counts) or (bool(sample[1:]) and sample[0].startswith("# ")))
    if not (sample := sample[skipped:]):
        return None
    if all(map(_LIBSVM.fullmatch, sample)) and _LIBSVM_VALUE.search(" ".join(sample)):
        raise InputError(
            f"{file.path} is in LIBSVM's format. nearveil does not read that; convert it in Python "
            "with: import scipy.sparse, sklearn.datasets as d; "
            f"scipy.sparse.save_npz('vectors.npz', d.load_svmlight_file({str(file.path)!r})[0])"
        )
    separator = next((mark for mark in "\t;," if sample[0].count(mark) > 1), None)
    rows = [[cell.strip() for cell in line.split(separator)] for line in sample]
    if len({*map(len, rows)}) > 1 and not counts and len(rows[0]) < _FEWEST_WHOLE_NUMBERS:
        return None
    if not all(_NUMBER.fullmatch(cell) for cell in rows[0][1:]) or len(rows[0]) < 3:
        return None
    first, numbers = [row[0] for row in rows], [float(cell) for cell in rows[0][1:]]
    if not separator and all(re.search(r"[,;|]-?\d\.\d", cell) for cell in first):
        return None  # The vector is one cell of a delimited row.
    has_words = not all(map(_NUMBER.fullmatch, first))
    is_long = len(numbers) + 1 >= _FEWEST_WHOLE_NUMBERS
    if _ascend(numbers) and (separator or not is_long) and not counts:  # a header, as of years
        return None
    if not (
        counts
        or (is_measured(numbers) and (is_long or not has_words))
        or (is_long and not has_words)
    ):
        return None
    is_counted = all(cell.isdigit() for cell in first) and len({*first}) == len(first)
    has_ids = bool(counts) or has_words or (is_counted and all("." in c for c in rows[0][1:]))
    return _table_of_rows(file, skipped, separator, len(numbers) if has_ids else None)


def _table_of_rows(
    file: PackedFile, skipped: int, separator: str | None, after_id: int | None
) -> Table:
    texts = file.lines()
    lines = [*texts][skipped:]
    cells = pl.Series("vector", [*texts.values()][skipped:])
    note = f"{file.path} has no header, so each line was read as "
    if after_id is None:
        return Table(cells.to_frame(), str(file.path), lines, (f"{note}a vector",), from_text=True)
    mark = re.escape(separator) if separator else r" \t"
    parts = cells.str.extract_groups(rf"^(?<id>[^{mark}]*)[{mark}](?<vector>.*)$").struct.unnest()
    notes = (f"{note}an id and {after_id} numbers",)
    return Table(parts, str(file.path), lines, notes, from_text=True)


def _ascend(numbers: Sequence[float]) -> bool:
    return len(numbers) > 1 and all(a < b for a, b in pairwise(numbers))


def names_around_vector(first_lines: Sequence[str]) -> list[str]:
    """Make up column names if the first row holds a vector, as in PostgreSQL's COPY output."""
    for separator in SEPARATORS:
        with suppress(csv.Error):
            cells = next(filter(any, csv.reader(first_lines[:400], delimiter=separator)), [])
            found = [at for at, cell in enumerate(cells) if _is_vector(cell.strip())]
            if found:
                names = [f"column_{at + 1}" for at in range(len(cells))]
                names[0] = "id" if re.fullmatch(r"\S{1,64}", cells[0]) else names[0]
                names[found[0]] = "vector"
                return names
    return []


def _is_vector(cell: str) -> bool:
    is_list = re.fullmatch(r"[\[{][-+\d\s.,:eE]+[\]}](/\d+)?", cell)
    name = "vector" if is_list and not cell[1:-1].isdigit() else "cell"
    return bool(is_list or cell[64:]) and is_embedding(pl.Series(name, [cell]))


def refuse_data_as_header(table: Table) -> None:
    """Raise an InputError if the header looks like an item, which would otherwise be lost."""
    if len(header := table.frame.columns) < 2:
        return
    numbers = [float(cell) for cell in header if _NUMBER.fullmatch(cell)]
    is_numbered = _ascend(numbers) and (numbers[0] % 1 == 0 == numbers[-1] % 1 or len(numbers) > 7)
    starts_with_id = _NUMBER.fullmatch(header[0]) and (header[0] != "0" or " " in header[1])
    has_data = (numbers and not is_numbered) and (starts_with_id or any(n % 1 for n in numbers))
    if has_data or any(map(_DATA.fullmatch, header[:1])) or any("://" in cell for cell in header):
        raise InputError(
            f"{table.name} starts with {'numbers' if len(numbers) == len(header) else 'data'} "
            f"({header[0][:40]}, ...) and has no header; {NAME_THEM}"
        )
