"""Find a table's embeddings, by what its columns hold as well as by their names."""

import re
from collections import defaultdict

import polars as pl

from nearveil.catalog.internal import is_internal
from nearveil.catalog.names import VECTOR_NAMES
from nearveil.catalog.numbers import readings_of
from nearveil.catalog.vectors.packed import as_bytes, float_type
from nearveil.catalog.vectors.written import (
    SHORTEST_UNNAMED,
    SPARSE,
    TRIPLE,
    is_abridged,
    is_measured,
    numbers_in,
    untyped,
)
from nearveil.errors import InputError
from nearveil.tables import Table, name_key

_VECTOR_WORD = re.compile(r"(?i:embedding|vector|(^|[\W_])(emb|embed|vec)s?($|[\W_\d]))")
_NUMBERED = re.compile(r"(.*?)(\d{1,5})\]?")
_ABOUT_A_VECTOR = re.compile(r"(id|hash|digest|key|model|name|text|input|url|path|file|version)$")
_CODE = r"""^b['"]|^[A-Za-z\d_+/=\\\r\n-]+$|^\D{0,24}\d+(?:[^\d\p{L}]{1,8}(?:e-?)?\d+){16}"""
_BASE64 = r"^(?:[A-Za-z\d+/]{4}){5,}[A-Za-z\d+/]{2}[A-Za-z\d+/=]{2}$"
_FRACTIONS = r"(?:\b\d\.\d{4,}(?:e-?\d+)?[\s,;|]+(?:['\"]?\d+['\"]?: ?)?-?){16}"
_DRAWING = r"^(?:<|[Mm] ?-?\d|(?:SRID=\d+;)?(?:MULTI)?(?:POINT|LINESTRING|POLYGON))"
"""The start of SVG or of well-known text (WKT), whose many fractions are coordinates."""
_PROSE_OR_LINK = re.compile(r"""[^\[{('"]{0,200}?(?:[^\W\d_]{4} |://)""")
_SAMPLE_ROWS = 20
_LONG_CELL = 64


def find_vector(table: Table, has_text: bool) -> str | None:
    """Return the column of vectors, if there is one. It is not checked that every cell parses."""
    named = table.find(VECTOR_NAMES)
    if named and isinstance(table.frame[named].dtype, pl.List | pl.Array):
        return named
    found = [column.name for column in table.frame if is_embedding(column, has_text)]
    if named in found:
        return named
    if len(found) > 1:
        raise InputError(
            f"{table.name} has several columns of vectors ({', '.join(found)}); "
            "name the one to use with --vector or vector_column="
        )
    if found:
        return found[0]
    return named if named and (table.frame[named].dtype.is_nested() or not has_text) else None


def is_embedding(column: pl.Series, has_text: bool = True) -> bool:
    """Whether a column's first cells look like embeddings.

    The test is stricter if the column's name does not suggest vectors, or if the table `has_text`.
    """
    if not isinstance(column.dtype, pl.List | pl.Array | pl.String | pl.Binary | pl.Struct):
        return False
    if not len(cells := _first_cells(column)):
        return False
    is_named = _says_vector(column.name) and not _ABOUT_A_VECTOR.search(name_key(column.name))
    is_usual = name_key(column.name.rpartition(".")[2]) in VECTOR_NAMES
    least = 0 if is_usual or not has_text else SHORTEST_UNNAMED
    if (plain := untyped(cells.head(1))) is not None:  # Lists of prices and of ids have no signs.
        return is_named or (_holds_numbers(plain) and "-0." in plain[0])
    if isinstance(cells.dtype, pl.Struct):
        return False
    if isinstance(cells.dtype, pl.List | pl.Array):
        if cells.dtype.inner.is_numeric():
            is_inner = "." in column.name and not _says_vector(column.name)
            if is_inner:  # Objects hold all sorts of lists, such as places and related ids.
                return cells.dtype.inner.is_float() and min(map(len, cells)) >= SHORTEST_UNNAMED
            return min(map(len, cells)) >= least
        return is_named and _is_wrapped_list(cells)
    if cells.dtype == pl.Binary:
        return is_named or _holds_floats(cells)
    is_short = len(cells[0]) < 2 * SHORTEST_UNNAMED and cells[0][:1] not in "[{("
    if not is_named and (is_short or _PROSE_OR_LINK.match(cells[0])):
        return False
    if cells.str.contains(r"^\[[-+\d\s.,eENa]+\]$").all():
        counts = cells.str.count_matches(r"[^\s,]+")
        return bool((counts >= least).all()) or is_abridged(cells[0])
    if cells.str.contains(f"{SPARSE}|{TRIPLE}").all() or is_abridged(cells[0]):
        return True
    return _is_opaque(cells) if is_named else _holds_numbers(cells) or _holds_floats(cells)


def _first_cells(column: pl.Series) -> pl.Series:
    """Return the first filled cells, renamed since Polars reads a name like "^a$" as a pattern."""
    return column.alias("cells").drop_nulls().head(_SAMPLE_ROWS)


def _is_wrapped_list(cells: pl.Series) -> bool:
    """Whether the first cell is a vector in the form [[0.5, 2]] or ["0.5", "2"]."""
    first = cells.head(1).explode()
    if isinstance(first.dtype, pl.List | pl.Array):
        return first.dtype.inner.is_numeric()
    return first.dtype == pl.String and first.cast(pl.Float64, strict=False).count() > 1


def _is_opaque(cells: pl.Series) -> bool:
    """Whether most cells are numbers or long codes, rather than a model's name or a link."""
    is_code = (cells.str.len_bytes() >= _LONG_CELL) & cells.str.contains(_CODE)
    if cells.str.len_bytes().n_unique() == 1:  # A short code is told by its steady length.
        is_code |= cells.str.contains(_BASE64) & cells.str.contains("[a-z][A-Z]|=$")
    is_code &= ~cells.str.contains(r"^(?:\w+://|data:|<)")
    # Two numbers may be one, with a decimal comma.
    is_list = numbers_in(cells).list.drop_nulls().list.len() > 2
    is_list |= cells.str.contains(r"""^[\[{(]\s*["']?[-+.\d]|^\{\s*["']indices""")
    is_list &= ~cells.str.contains(r"\p{L}{2}\s")
    return 2 * (is_code | is_list).sum() >= len(cells) or _holds_floats(cells)


def _holds_numbers(cells: pl.Series) -> bool:
    """Whether the first cell is a long list with some numbers below 1, unlike prices or sizes."""
    first = numbers_in(cells.head(1))[0]
    if len(first) < SHORTEST_UNNAMED or first.has_nulls():
        return False
    return is_measured(first.to_list()) and (first < 1).any()


def _holds_floats(cells: pl.Series) -> bool:
    packed = as_bytes(cells)
    if packed.has_nulls() or packed.bin.size().n_unique() > 1:
        return False
    dtype = float_type(packed)
    return dtype is not None and len(packed[0]) >= SHORTEST_UNNAMED * max(dtype.itemsize, 4)


def refuse_buried(table: Table) -> None:
    """Raise an InputError if a column seems to hold embeddings in a form that cannot be read.

    Otherwise the text would be searched, and the user's embeddings silently ignored.
    """
    for column in table.frame:
        cells = _first_cells(column)
        if cells.dtype.is_nested():
            cells = pl.Series([str(cell) for cell in cells.to_list()], dtype=pl.String)
        if cells.dtype != pl.String or not len(cells) or cells[0].count(".") < SHORTEST_UNNAMED:
            continue
        if (
            not is_internal([column.name])
            and (cells.str.contains(_FRACTIONS) & ~cells.str.contains(_DRAWING)).all()
        ):
            raise InputError(
                f"{table.name}, column {column.name!r} seems to hold embeddings and more; "
                "give each item one list such as [0.5, 2] in a column of its own, "
                "or search the text instead with --text or text_columns="
            )


def numbered_columns(table: Table, fewest: int = SHORTEST_UNNAMED) -> dict[str, list[str]]:
    """Return each run of numeric columns such as emb_0, emb_1 and so on, by its stem."""
    runs: dict[str, dict[int, str]] = defaultdict(dict)
    for name in table.frame.columns:
        if match := _NUMBERED.fullmatch(name):
            runs[match[1]][int(match[2])] = name
    whole = {
        stem: [run[number] for number in sorted(run)]
        for stem, run in runs.items()
        if max(run) - min(run) + 1 == len(run)
        and len(run) >= (2 if _says_vector(stem) and min(run) <= 1 else fewest)
    }
    return {stem: names for stem, names in whole.items() if len(_sample(table, names))}


def find_numbered(table: Table, has_text: bool) -> tuple[list[str], list[str]]:
    """Return the numbered columns that form an embedding, and notes on other runs that might.

    In a table without text, only a run with a name such as emb_0 is returned. If there is none, the
    caller takes all the numeric columns.
    """
    runs = numbered_columns(table)
    found = [stem for stem in runs if _says_vector(stem)]
    if has_text and not found:  # Sales by week are numbered too, but are not signed fractions.
        samples = {stem: _sample(table, names) for stem, names in runs.items()}
        found = [s for s, v in samples.items() if 4 * ((v < 0) & (v % 1 != 0)).sum() > len(v)]
    if len(found) > 1:
        raise InputError(
            f"{table.name} has several runs of numbered columns ({'*, '.join(found)}*); "
            "name the one to use, with its star, in --vector or vector_column="
        )
    if found or not has_text:
        return (runs[found[0]] if found else []), []
    return [], [
        f"the {len(names)} columns from {names[0]!r} to {names[-1]!r} are not searched; "
        f"if they are a vector, name them as {stem + '*'!r} in --vector or vector_column="
        for stem, names in runs.items()
    ]


def _says_vector(stem: str) -> bool:
    return bool(_VECTOR_WORD.search(stem))


def _sample(table: Table, names: list[str]) -> pl.Series:
    """Return some of the columns' numbers, or an empty series if most cells are not numbers."""
    head = [table.frame[name].head(_SAMPLE_ROWS) for name in names[:64]]
    if not all(one.dtype.is_numeric() or one.dtype == pl.String for one in head):
        return pl.Series(dtype=pl.Float64)
    cells = pl.concat([one.cast(pl.String) for one in head])
    numbers = max(
        (one.to_series().drop_nulls() for one in readings_of(cells.to_frame("n"))), key=len
    )
    return numbers if 2 * len(numbers) > len(cells) else numbers.clear()
