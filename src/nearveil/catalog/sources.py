"""Open whatever the user gave as either a table or a bare matrix."""

import os
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import polars as pl

from nearveil.catalog.columns import KNOWN_NAMES
from nearveil.catalog.documents.files import MARKUP_SUFFIXES, is_wrapped_prose, read_documents
from nearveil.catalog.documents.passages import is_langchain_document, table_of_documents
from nearveil.catalog.merchant import read_feed, tidy_feed
from nearveil.catalog.tag_sets import holds_tag_lists, lists_members, table_of_tag_lists
from nearveil.catalog.vectors.checks import VectorArray, checked
from nearveil.catalog.vectors.files import (
    check_parquet_vectors,
    read_fvecs,
    read_npy,
    read_npz,
    stack_rows,
)
from nearveil.errors import InputError
from nearveil.tables import PackedFile, Table, read_table, table_of_dicts
from nearveil.tables.delimited import DelimitedFile

_ARRAY_READERS = {"fvecs": read_fvecs, "npy": read_npy, "npz": read_npz}


def open_source(
    source: Any,
    named_columns: Sequence[str] = (),
    *,
    queries: bool = False,
    prefer_tags: bool = False,
    vector_names: Sequence[str] = (),
) -> "Table | VectorArray":
    """Open a table or an array. A 1-D array is one query, and a .txt file has a query a line.

    Bare strings make a column named "text", or "tags" if tags are preferred. A column of
    number lists with one of the `vector_names` is certain to be taken as the vectors.
    """
    if isinstance(source, Table):
        return source
    bare_column = "tags" if prefer_tags else "text"
    expected = (*KNOWN_NAMES, *named_columns)
    if isinstance(source, str | os.PathLike):
        path = Path(source)
        if not queries and (path.is_dir() or path.suffix.lower() in MARKUP_SUFFIXES):
            return read_documents(path)
        file = PackedFile(path)
        kind = file.kind
        if kind in _ARRAY_READERS:
            return _matrix(_ARRAY_READERS[kind](file, queries), str(path), queries)
        if kind == "parquet" and vector_names:
            check_parquet_vectors(file, vector_names)
        is_txt = kind == "text" and path.suffix.lower() == ".txt"
        if is_txt and (queries or not _has_columns(file, expected)):
            is_prose = not (queries or prefer_tags) and is_wrapped_prose(file.head)
            return read_documents(path) if is_prose else _read_lines(file, bare_column)
        return tidy_feed(read_feed(file) if kind == "xml" else read_table(path, expected))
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
            return _table_of_texts(source, bare_column)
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
    """Merchant feeds and spreadsheets' exports are also named .txt."""
    dialect = DelimitedFile(file, expected).dialect
    return dialect.recognised or dialect.separator == "\t"


def _read_lines(file: PackedFile, column: str) -> Table:
    texts = file.lines()
    frame = pl.DataFrame({column: list(texts.values())}, {column: pl.String})
    return Table(frame, str(file.path), list(texts))
