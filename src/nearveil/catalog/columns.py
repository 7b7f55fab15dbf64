"""Decide which columns of a table hold the id, the text, the vector and the tags."""

import re
from collections.abc import Sequence

import polars as pl

from nearveil.catalog.internal import is_internal
from nearveil.catalog.vectors.columns import holds_vectors
from nearveil.errors import InputError
from nearveil.tables import Table

ID_NAMES = (
    *("id", "item_id", "offer_id", "ad_id", "sku", "product_id"),
    *("doc_id", "document_id", "uuid", "asin"),
)
QUERY_NAMES = ("query", "queries", "query_text", "search", "search_term", "question", "keywords")
VECTOR_NAMES = ("vector", "vectors", "embedding", "embeddings", "emb", "vec")
TAG_NAMES = ("tags", "tag_list", "interests", "keywords", "topics", "categories", "genres")
_TITLE_NAMES = (
    *("title", "product_title", "product_name", "item_name", "name", "headline", "product"),
    *QUERY_NAMES,
)
_BODY_NAMES = (
    "description",
    "product_description",
    "text",
    "body",
    "content",
    "summary",
    "body_html",
)
# One column of each kind is embedded, in this order, because early words count most.
_TEXT_KINDS = (_TITLE_NAMES, ("brand", "manufacturer"), ("mpn", "model_number"), _BODY_NAMES)
KNOWN_TEXT_NAMES = tuple(name for kind in _TEXT_KINDS for name in kind)
KNOWN_NAMES = (*ID_NAMES, *VECTOR_NAMES, *TAG_NAMES, *KNOWN_TEXT_NAMES)

_ID_LIKE = re.compile(r"(?i:^id(\d*$|[\W_])|[\W_]id$)|^id[A-Z]|[a-z]I[dD]$")
_SHOP_IDS = "variant_sku", "handle"  # Shopify's, which may be blank or repeat
_LETTER = r"[\p{L}&&[^eE]]"  # Not the e of 1e-5.
_FEWEST_LABELLED_DIMENSIONS = 3
_SAMPLE_ROWS = 1_000
_SHORTEST_UNNAMED_VECTOR = 16


def find_id(table: Table) -> str | None:
    """A column with a usual name for ids, or else a likely one, such as `id2`, with no repeats."""
    if named := table.find(ID_NAMES):
        return named
    first = table.frame.columns[0]
    likely = [table.find([name]) for name in _SHOP_IDS] + [first] * bool(_ID_LIKE.search(first))
    cells = (table.frame[name] for name in likely if name)
    return next((c.name for c in cells if not c.has_nulls() and c.n_unique() == len(c)), None)


def find_vector(table: Table) -> str | None:
    """A column of number lists. Beside a title, a short list such as shoe sizes is just a field."""
    named = table.find(VECTOR_NAMES)
    if named and (table.frame[named].dtype.is_nested() or not _named_texts(table)):
        return named
    lists = [column.name for column in table.frame if holds_vectors(column)]
    if named in lists:
        return named
    if _named_texts(table):
        lists = [name for name in lists if _is_long_list(table.frame[name])]
    if len(lists) > 1:
        raise InputError(
            f"{table.name} has several columns of vectors ({', '.join(lists)}); name the one to use"
        )
    return lists[0] if lists else None


def _is_long_list(column: pl.Series) -> bool:
    cells = column.drop_nulls().head(20)
    lengths = [cell.count(",") + 1 if isinstance(cell, str) else len(cell) for cell in cells]
    return min(lengths, default=0) >= _SHORTEST_UNNAMED_VECTOR


def find_tags(table: Table, id_column: str | None) -> list[str]:
    """The column with a usual name for tags, or else every column that holds lists of words."""
    filled = [
        column for column in table.frame if _may_be_guessed(column, id_column) and column.count()
    ]
    if named := Table(pl.DataFrame(filled), table.name).find(TAG_NAMES):
        return [named]
    return [
        column.name
        for column in filled
        if isinstance(column.dtype, pl.List | pl.Array)
        and _worded_sample(column.explode()) is not None
    ]


def has_usual_text(table: Table) -> bool:
    return bool(_named_texts(table))


def find_texts(table: Table, id_column: str | None) -> list[str]:
    """Columns with usual names, or else those that read as prose, or else the wordiest one."""
    if named := _named_texts(table):
        return named
    worded = {
        column.name: sample
        for column in table.frame
        if _may_be_guessed(column, id_column) and (sample := _worded_sample(column)) is not None
    }
    prose = [name for name, sample in worded.items() if _mostly(sample, r"\p{L}\S*\s+\S*\p{L}")]
    wordiest = sorted(worded, key=lambda name: -worded[name].str.len_chars().sum())
    return prose or wordiest[:1]


def _may_be_guessed(column: pl.Series, id_column: str | None) -> bool:
    """Clients can learn the words that are searched, so an internal column must be named."""
    return column.name != id_column and not is_internal([column.name])


def only_label_numbers(table: Table, texts: Sequence[str], id_column: str | None) -> bool:
    """Whether these columns only sort rows of numbers into a few classes, as a species does."""
    if table.find(KNOWN_TEXT_NAMES) or 2 * table.frame.select(texts).n_unique() > len(table.frame):
        return False
    return len(_dimension_names(table, id_column)) >= _FEWEST_LABELLED_DIMENSIONS


def _named_texts(table: Table) -> list[str]:
    usable = [column for column in table.frame if column.count() and _is_text(column)]
    texts = Table(pl.DataFrame(usable), table.name)
    title, brand, model, body = (texts.find(kind) for kind in _TEXT_KINDS)
    return [name for name in (title, brand, model, body) if name] if title or body else []


def _is_text(column: pl.Series) -> bool:
    dtype = column.dtype.inner if isinstance(column.dtype, pl.List) else column.dtype
    return dtype in (pl.String, pl.Categorical, pl.Enum)


def _worded_sample(column: pl.Series) -> pl.Series | None:
    """Some of the column's values, unless they are numbers, links or ids."""
    if column.dtype.is_nested() or not _is_text(column) or _ID_LIKE.search(column.name):
        return None
    sample = column.drop_nulls().head(_SAMPLE_ROWS).cast(pl.String)
    is_words = _mostly(sample, _LETTER) and not _mostly(sample, r"^\w+://")
    return sample if is_words else None


def _mostly(sample: pl.Series, pattern: str) -> bool:
    return 2 * sample.str.contains(pattern).sum() > len(sample)


def _dimension_names(table: Table, id_column: str | None) -> list[str]:
    return [
        column.name
        for column in table.frame
        if column.name not in (id_column, *row_numbers(table))
        and not _ID_LIKE.search(column.name)
        and (column.dtype.is_numeric() or column.dtype in (pl.Boolean, pl.String))
        and _worded_sample(column) is None
    ]


def find_dimensions(table: Table, id_column: str | None) -> Sequence[str]:
    """The columns of numbers that make up each vector, in a table with neither text nor lists."""
    names = _dimension_names(table, id_column)
    if len(names) < 2:
        raise InputError(
            f"{table.name} has no column of text or vectors among {table.listing()}; "
            "name the column to search (--text or text_columns=)"
        )
    if table.lines is not None:
        _check_header(table, names)
    return names


def row_numbers(table: Table) -> list[str]:
    """The first column, if it is the unnamed count of rows that pandas writes."""
    first = table.frame.to_series(0)
    if first.name != "column_1":
        return []
    counted = pl.int_range(len(first), eager=True).cast(pl.String)
    return [first.name] if first.cast(pl.String).equals(counted) else []


def _check_header(table: Table, names: list[str]) -> None:
    """Refuse a file of bare numbers with no header, which would lose its first vector."""
    if names[0] == "column_1":
        raise InputError(
            f"{table.name} has a first column with no name, which may be an index or a dimension; "
            "name it id, or give it another name"
        )
    is_numbers = all(re.fullmatch(r"[-+.]*\d[-+\d.,eE_]*", name) for name in names)
    if is_numbers and names != [str(number) for number in range(len(names))]:
        raise InputError(
            f"{table.name} starts with numbers ({names[0]}, ...); add a line of column names"
        )
