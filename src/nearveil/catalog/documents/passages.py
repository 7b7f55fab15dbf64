"""A table of passages, each with an id that depends on no other passage."""

import hashlib
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import polars as pl

from nearveil.errors import InputError
from nearveil.tables import Table, table_of_dicts
from nearveil.tables.table import free_name

_ID_DIGITS = 12
_SOURCE_OF_ID = rf"(?s)^(.*)#[0-9a-f]{{{_ID_DIGITS}}}(?:-\d+)?$"


@dataclass(frozen=True)
class Passages(Table):
    searched: tuple[str, ...] = ("heading", "text")
    documents: tuple[str, ...] = ()
    """The paths of the documents that were read. The table holds all their passages."""
    unreadable: tuple[tuple[str, str], ...] = ()
    """The path of each document that is in the folder but could not be read, with the cause."""


def passage_ids(passages: Iterable[tuple[str, str]]) -> Iterator[str]:
    """Yield an id such as "setup.md#3fa85f64c2d1" for each source and text. A repeat gets "-2"."""
    seen: Counter[str] = Counter()
    for source, text in passages:
        digest = hashlib.sha256(text.encode(errors="replace")).hexdigest()[:_ID_DIGITS]
        seen[key := f"{source}#{digest}"] += 1
        yield key if seen[key] == 1 else f"{key}-{seen[key]}"


def rows_of_documents(ids: pl.Series, documents: Sequence[str]) -> pl.Series:
    """Return the rows of `ids` that are passages of these documents.

    It raises an InputError if a document seems to be named from another folder than in the build.
    """
    sources = ids.cast(pl.String).str.extract(_SOURCE_OF_ID)
    given = {*documents}
    for other in sorted({*sources.drop_nulls().unique()} - given):
        tails = (other[at + 1 :] for at, letter in enumerate(other) if letter == "/")
        for tail in filter(given.__contains__, tails):
            raise InputError(
                f"the document {tail!r:.80} may be the index's {other!r:.80}; give the folder that "
                "the index was built from, with --sync or sync= if the file has moved"
            )
    return sources.is_in(documents).arg_true()


def with_passages(keys: pl.Series, ids: pl.Series) -> pl.Series:
    """Replace each key that is a document's path by the ids of that document's passages."""
    ids = ids.cast(pl.String)
    if (others := keys.filter(~keys.is_in(ids.implode()))).is_empty():
        return keys
    sources = ids.str.extract(_SOURCE_OF_ID)
    are_named = sources.is_in(others.implode())
    named = sources.filter(are_named)
    return pl.concat([keys.filter(~keys.is_in(named.implode())), ids.filter(are_named)])


def is_langchain_document(item: object) -> bool:
    return hasattr(item, "page_content") and hasattr(item, "metadata")


def table_of_documents(documents: Sequence[Any]) -> Passages:
    """Make an item of each LangChain `Document`, with its metadata as fields."""
    for row, one in enumerate(documents):
        if not is_langchain_document(one):
            raise InputError(f"the list, row {row}: {one!r:.40} is not a Document like the first")
    made = passage_ids((str(one.metadata.get("source", "")), one.page_content) for one in documents)
    rows = []
    for one, key in zip(documents, made, strict=True):
        row_of = {"id": getattr(one, "id", None) or key, "text": one.page_content}
        for name, value in one.metadata.items():
            is_taken = name in ("id", "text")
            row_of[free_name(f"source_{name}", one.metadata) if is_taken else name] = value
        rows.append(row_of)
    return Passages(**vars(table_of_dicts(rows, "the documents")), searched=("text",))
