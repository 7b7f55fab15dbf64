"""Read several files, or a folder of them, as one catalogue."""

import os
import re
from bisect import bisect_right
from collections import Counter
from collections.abc import Sequence
from itertools import accumulate
from pathlib import Path

import numpy as np
import polars as pl

from nearveil.catalog.documents.files import SUFFIXES
from nearveil.catalog.rearranged import Rearranged
from nearveil.catalog.records import plain
from nearveil.catalog.vectors import foreign
from nearveil.catalog.vectors.checks import VectorArray
from nearveil.errors import InputError
from nearveil.tables import Table
from nearveil.tables.cells import Cells

_BULK = {".parquet", ".jsonl", ".ndjson", ".npy", ".npz", ".fvecs", *foreign.SUFFIXES}
_TABLES = {".csv", ".tsv", ".xlsx"}
_DATA = {*_BULK, *_TABLES, ".json", ".xml"}
_BOOKKEEPING = re.compile(r"[._]|dataset_(infos?|dict)\.json|state\.json")
_ABOUT = re.compile("readme|licen[cs]e", re.IGNORECASE)


def shards_in(folder: Path) -> list[Path]:
    """Return a folder's data files in order, or an empty list if it is a folder of documents."""
    files = []
    for parent, folders, names in os.walk(folder):
        folders[:] = [name for name in folders if name[0] not in "._" and name != "node_modules"]
        files += [Path(parent, name) for name in names if not _BOOKKEEPING.match(name)]
    kinds = Counter(map(_suffix, files))
    data = sorted(kinds.keys() & _DATA)
    # A data set has its README, and a manual has its settings and a few sample tables.
    documents = [file for file in files if file.suffix.lower() in SUFFIXES]
    if kinds.keys() & (_BULK | _TABLES):
        documents = [file for file in documents if not _ABOUT.match(file.name)]
    if not data or (documents and len(documents) >= sum(kinds[kind] for kind in _BULK)):
        return []
    if len(data) > 1:
        raise InputError(
            f"{folder} holds several kinds of data ({', '.join(data)}); "
            f"name the files to read, as in {folder / f'*{data[-1]}'}"
        )
    return sorted((file for file in files if _suffix(file) == data[0]), key=_in_numeric_order)


def _suffix(file: Path) -> str:
    return Path(re.sub(r"\.(gz|zst|zstd)$", "", file.name.lower())).suffix


def _in_numeric_order(file: Path) -> list[str | int]:
    return [int(one) if at % 2 else one for at, one in enumerate(re.split(r"(\d+)", str(file)))]


def join_shards(
    files: Sequence[Path], parts: Sequence["Table | VectorArray"]
) -> "Table | VectorArray":
    """Join the tables or matrices that were read from `files`. They must all be alike."""
    if len(parts) == 1:
        return parts[0]
    for file, part in zip(files, parts, strict=True):
        if not _are_alike(parts[0], part):
            raise InputError(
                f"{files[0]} has {_form(parts[0])} but {file} has {_form(part)}; "
                "give only the parts of one catalogue"
            )
    if tables := [part for part in parts if isinstance(part, Table)]:
        return _joined_tables(tables)
    arrays = [part for part in parts if isinstance(part, np.ndarray)]
    if len(arrays) == len(parts):
        return np.concatenate(arrays)
    from scipy import sparse

    return sparse.vstack([*map(sparse.csr_array, parts)], "csr")


def _are_alike(first: "Table | VectorArray", other: "Table | VectorArray") -> bool:
    if not isinstance(first, Table) or not isinstance(other, Table):
        return _form(first) == _form(other)
    own, others = {*first.frame.columns}, {*other.frame.columns}
    # JSON leaves out what an item lacks, so a part may well lack a column.
    is_loose = first.given or other.given or own <= others or others <= own
    return own == others or bool(is_loose and own & others)


def _form(part: "Table | VectorArray") -> str:
    if isinstance(part, Table):
        return f"the columns {part.listing()}"
    return f"vectors of {part.shape[1]} dimensions"


def _joined_tables(tables: Sequence[Table]) -> Table:
    starts = [0, *accumulate(table.frame.height for table in tables)]
    name = f"{tables[0].name} and the files after it"
    given, mixed = {}, {}
    for key in dict.fromkeys(key for one in tables for key in (*one.frame.columns, *one.given)):
        kinds = {one.frame[key].dtype for one in tables if key in one.frame} - {pl.Null()}
        is_numbers = all(isinstance(k, pl.List | pl.Array) and k.inner.is_numeric() for k in kinds)
        if any(key in one.given for one in tables) or (len(kinds) > 1 and not is_numbers):
            given[key] = _joined_cells(tables, starts, key)
            if len(kinds) > 1:
                mixed[key] = given[key].column(starts[-1])
    frames = [
        pl.DataFrame([c for c in one.frame if c.name not in mixed], height=len(one.frame))
        for one in tables
    ]
    try:
        frame = pl.concat(frames, how="diagonal_relaxed").with_columns(**mixed)
    except pl.exceptions.PolarsError as error:
        raise InputError(
            f"{name} disagree on a column's type ({str(error)[:120]}); "
            "give only the parts of one catalogue"
        ) from error

    def locate(row: int) -> str:
        at = bisect_right(starts, row) - 1
        return f"{tables[at].place(row - starts[at])} of {tables[at].name}"

    notes: tuple[str, ...] = (
        f"read {len(tables):,} files, from {tables[0].name} to {tables[-1].name}",
    )
    notes += tuple(note for one in tables for note in one.notes)[:10]
    from_text = all(one.from_text for one in tables)
    return Rearranged(
        frame,
        name,
        notes=notes,
        given=given,
        from_text=from_text,
        unended=tables[-1].unended,
        locate=locate,
    )


def _joined_cells(tables: Sequence[Table], starts: Sequence[int], name: str) -> Cells:
    lines, rows = [], []
    for table, start in zip(tables, starts, strict=False):
        if name in table.given or name in table.frame:
            cells = table.given.get(name) or Cells.of(plain(table.frame[name]).to_list())
            lines.append(cells.lines)
            rows += [start + row for row in cells.rows]
    return Cells(b"".join(lines), rows)
