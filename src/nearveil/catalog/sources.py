"""Open whatever the user gave as either a table or a matrix of vectors."""

import os
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
import polars as pl

from nearveil.catalog.documents.files import MARKUP_SUFFIXES, is_wrapped_prose, read_documents
from nearveil.catalog.documents.passages import is_langchain_document, table_of_documents
from nearveil.catalog.headerless import names_around_vector, read_bare_rows, refuse_data_as_header
from nearveil.catalog.inner import with_searchable_fields
from nearveil.catalog.merchant import read_feed, tidy_feed
from nearveil.catalog.names import KNOWN_NAMES
from nearveil.catalog.shards import join_shards, shards_in
from nearveil.catalog.strays import without_further_headers
from nearveil.catalog.tag_sets import holds_tag_lists, lists_members, table_of_tag_lists
from nearveil.catalog.vectors.checks import VectorArray, checked
from nearveil.catalog.vectors.files import (
    check_parquet_vectors,
    read_fvecs,
    read_npy,
    read_npz,
    stack_rows,
)
from nearveil.catalog.vectors.foreign import refuse_foreign
from nearveil.catalog.wrapped import read_json_items
from nearveil.errors import InputError
from nearveil.tables import PackedFile, Table, read_table, table_of_dicts
from nearveil.tables.delimited import DelimitedFile

_ARRAY_READERS: dict[str, Callable[[PackedFile, bool], Any]] = {
    "fvecs": read_fvecs,
    "npy": read_npy,
    "npz": read_npz,
}


@dataclass(frozen=True)
class TextForm:
    """The options for reading a file that cannot be told from its content."""

    encoding: str | None = None
    column_names: Sequence[str] = ()
    sheet: str | None = None
    usual_sheet: str | None = None
    """The sheet that the index was built from. An update reads it from any workbook that has it."""


def open_source(
    source: Any,
    named_columns: Sequence[str],
    form: TextForm,
    *,
    queries: bool = False,
    prefer_tags: bool = False,
    vector_names: Sequence[str] = (),
) -> "Table | VectorArray":
    """Open a source as a table or as a matrix of vectors.

    Among `queries`, a 1-D array is one query and a .txt file has one query a line. A list of
    strings becomes a column named "text", or "tags" if `prefer_tags` is set. If a Parquet column
    has one of the `vector_names`, its dimensions are checked before the file is loaded.
    """
    opener = _Opener(named_columns, form, queries, prefer_tags, vector_names)
    if isinstance(source, Table):
        opened: Table | VectorArray = source
    elif isinstance(source, str | os.PathLike):
        opened = opener.paths([Path(source)])
    elif isinstance(source, list | tuple) and source and isinstance(source[0], os.PathLike):
        opened = opener.paths([*map(Path, source)])
    else:
        opened = _open_object(source, opener.expected, queries, prefer_tags)
    return with_searchable_fields(opened, named_columns) if isinstance(opened, Table) else opened


@dataclass(frozen=True)
class _Opener:
    named: Sequence[str]
    form: TextForm
    queries: bool
    prefer_tags: bool
    vector_names: Sequence[str]

    @property
    def expected(self) -> Sequence[str]:
        return *KNOWN_NAMES, *self.named

    def paths(self, paths: Sequence[Path]) -> "Table | VectorArray":
        files = []
        for path in paths:
            shards = shards_in(path) if path.is_dir() else [path]
            if not self.queries and (not shards or path.suffix.lower() in MARKUP_SUFFIXES):
                if paths[1:]:
                    raise InputError(
                        f"{path} holds documents; give the one folder that has them all"
                    )
                return read_documents(path, self.form.encoding)
            files += shards or [path]
        return join_shards(files, [self._file(path, len(files) == 1) for path in files])

    def _file(self, path: Path, is_alone: bool) -> "Table | VectorArray":
        form = self.form
        file = PackedFile(path, form.encoding, form.sheet, self.expected, form.usual_sheet)
        refuse_foreign(file)
        if file.kind == "text":
            return self._text(file, is_alone)
        if self.form.column_names:
            raise InputError(
                f"{path} is {file.kind} data, and only a delimited file can be given column names; "
                "leave out --column-names or column_names="
            )
        if file.kind in _ARRAY_READERS:
            opened = _ARRAY_READERS[file.kind](file, self.queries)
        elif file.kind == "json":
            opened = read_json_items(file, self.expected)
        elif file.kind == "xml":
            opened = read_feed(file, self.form.encoding)
        else:
            if self.vector_names:
                check_parquet_vectors(file, self.vector_names)
            opened = read_table(file, self.expected)
        if isinstance(opened, Table):
            return tidy_feed(opened)
        return _matrix(opened, str(path), self.queries)

    def _text(self, file: PackedFile, is_alone: bool) -> Table:
        if names := self.form.column_names:
            names = names.split(",") if isinstance(names, str) else names
            return tidy_feed(read_table(file, column_names=[name.strip() for name in names]))
        lines, bare_column = file.first_lines(), "tags" if self.prefer_tags else "text"
        may_be_numbers = not (self.prefer_tags or bare_column in self.named or file.is_workbook)
        if may_be_numbers and (rows := read_bare_rows(file, lines)):
            return rows
        if names := names_around_vector(lines):
            table = read_table(file, column_names=names)
            note = f"{file.path} has no header, so its columns were named {', '.join(names)}"
            return replace(table, notes=(*table.notes, note))
        is_txt = file.path.suffix.lower() == ".txt"
        if is_txt and (self.queries or not _has_columns(file, self.expected)):
            is_prose = (
                is_alone and not (self.queries or self.prefer_tags) and is_wrapped_prose(file.head)
            )
            if is_prose:
                return read_documents(file.path, self.form.encoding)
            return _read_lines(file, bare_column)
        table = read_table(file, self.expected)
        if not table.find(self.expected):
            refuse_data_as_header(table)
        return tidy_feed(without_further_headers(table))


def _open_object(
    source: Any, expected: Sequence[str], queries: bool, prefer_tags: bool
) -> "Table | VectorArray":
    if hasattr(source, "tocsr"):
        return _matrix(source, "the sparse matrix", queries)
    if hasattr(source, "__array__") and not hasattr(source, "columns"):
        array = source.to_list() if isinstance(source, pl.Series) else np.asanyarray(source)
        if isinstance(array, np.ndarray) and (array.dtype.kind not in "OTU" or array.ndim != 1):
            return _matrix(array, "the array", queries)
        source = list(array)
    if isinstance(source, list | tuple) and source and not isinstance(source[0], Mapping):
        if is_langchain_document(source[0]):
            return table_of_documents(source)
        if holds_tag_lists(source) or (prefer_tags and lists_members(source)):
            return table_of_tag_lists(source)
        if any(isinstance(item, str) for item in source):
            return _table_of_texts(source, "tags" if prefer_tags else "text")
        return _matrix(stack_rows(source, "the list"), "the list", queries)
    return tidy_feed(read_table(source, expected))


def _matrix(array: Any, name: str, queries: bool) -> VectorArray:
    return checked(array.reshape(1, -1) if queries and array.ndim == 1 else array, name)


def _table_of_texts(texts: Sequence[object], column: str) -> Table:
    for row, text in enumerate(texts):
        if not isinstance(text, str):
            raise InputError(f"the list, row {row}: {text!r:.40} is not text; give only strings")
    return table_of_dicts([{column: text} for text in texts], "the list")


def _has_columns(file: PackedFile, expected: Sequence[str]) -> bool:
    """Whether a .txt file is a table, as Merchant feeds and spreadsheets' exports often are."""
    dialect = DelimitedFile(file, expected).dialect
    return dialect.recognised or dialect.separator == "\t"


def _read_lines(file: PackedFile, column: str) -> Table:
    texts = file.lines()
    frame = pl.DataFrame({column: list(texts.values())}, {column: pl.String})
    return Table(frame, str(file.path), list(texts))
