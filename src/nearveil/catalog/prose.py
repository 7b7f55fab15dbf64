"""Choose the columns of text to search, by their names and by what they hold."""

import re
from collections.abc import Callable, Sequence
from dataclasses import replace

import polars as pl

from nearveil.catalog import names
from nearveil.catalog.internal import is_internal
from nearveil.catalog.pairs import JSON_OBJECTS, written_names
from nearveil.tables import Table, name_key

ID_LIKE = re.compile(r"(?i:^id(\d*$|[\W_])|[\W_]id$)|^id[A-Z]|[a-z]I[dD]$")

_LETTER = r"[\p{L}&&[^eE]]"  # Not the e of 1e-5.
_SAMPLE_ROWS = 1_000
_PHRASE = r"\p{L}\S*\s+\S*\p{L}"
_SENTENCE = r"\p{L}{2}\S*\s+\S+\s+\S*\p{L}{2}|[\p{Han}\p{Hiragana}\p{Katakana}\p{Thai}]{6}"
_NO_PROSE = r"^[\[{]|\s>\s"  # JSON, or a path of categories
_LOCATOR = r"^(?:\w+://\S+|\S*/\S*/\S*\d\S*|\S*/\S*\d\S*/\S*|[\da-fA-F-]{24,})$"  # or a UUID
_ABOUT_OTHER_THINGS = re.compile(
    "categor|tag|label|type|address|author|note|comment|review|shipping|seo|meta|alt|url|path"
    "|visibility"
)
# Early words count most, so the columns are joined in this order.
_KINDS = {
    "title": names.TITLE_NAMES,
    "brand": names.BRAND_NAMES,
    "colour": names.COLOUR_NAMES,
    "size": names.SIZE_NAMES,
    "model": names.MODEL_NAMES,
    "gtin": names.GTIN_NAMES,
    "summary": names.SUMMARY_NAMES,
    "body": names.BODY_NAMES,
}
_RANKS = {
    name_key(name): (kind, rank) for kind, own in _KINDS.items() for rank, name in enumerate(own)
}
_OF_A_SHOP = {"colour", "size", "gtin"}


def usual_texts(table: Table) -> dict[str, str]:
    """Return the column for each kind of text, such as "title", in the order of joining.

    The result is empty if the table has neither a title nor a description.
    """
    found: dict[str, tuple[tuple[int, ...], str]] = {}
    for name in table.frame.columns:
        path = name.split(".") if name in table.inner else [name]
        if not (known := _RANKS.get(_telling_key(path))):
            continue
        (kind, rank), column = known, table.frame[name]
        is_code = kind in ("gtin", "size") and column.dtype.is_integer()
        if not column.count() or not (is_text(column) or is_code):
            continue
        if kind == "title" and _names_resources(column):
            continue
        if path[1:] and (_is_internal(name) or worded_sample(column) is None):
            continue
        order = len(path), rank, name_key(path[-1]) not in _RANKS
        if kind not in found or order < found[kind][0]:
            found[kind] = order, name
    if found.keys().isdisjoint(("title", "summary", "body")):
        return {}
    kinds = [kind for kind in _KINDS if kind in found]
    if _OF_A_SHOP & {*kinds} and not table.find(names.SHOP_NAMES):
        kinds = [kind for kind in kinds if kind not in _OF_A_SHOP]
    return {kind: found[kind][1] for kind in kinds}


def _names_resources(column: pl.Series) -> bool:
    """Whether a column holds paths such as accounts/1/products/7, which many APIs call `name`."""
    return column.dtype == pl.String and _mostly(
        column.alias("cells").head(100).drop_nulls(), _LOCATOR
    )


def _telling_key(path: Sequence[str]) -> str:
    """Return the meaningful part of a path: "title" for payload.title, "brand" for brand.name."""
    *outer, own = map(name_key, path)
    if own in _RANKS and own not in ("name", "text", "content"):
        return own
    return next((key for key in reversed(outer) if key in _RANKS and key != "product"), own)


def find_texts(
    table: Table, id_column: str | None, is_published: Callable[[str], bool]
) -> tuple[list[str], list[str]]:
    """Return the columns to search, and notes for the user.

    Clients can learn the searched words, so only published columns are chosen. If none of those
    will do, the hidden columns are returned so that the build can refuse them by name.
    """
    hidden = [name for name in table.frame.columns if name != id_column and not is_published(name)]
    texts, notes = _texts(table, id_column)
    if not (unsearched := [name for name in texts if name in hidden]):
        return texts, notes
    shown = pl.DataFrame([column for column in table.frame if column.name not in hidden])
    others, notes_on_others = _texts(replace(table, frame=shown), id_column)
    if not others or (usual_texts(table) and not usual_texts(replace(table, frame=shown))):
        return texts, notes
    note = (
        f"not searched, since clients may not see it: {', '.join(unsearched)}; to search it "
        "even so, name every column to search with --text or text_columns="
    )
    return others, [*notes_on_others, note]


def _texts(table: Table, id_column: str | None) -> tuple[list[str], list[str]]:
    if not (usual := usual_texts(table)):
        return _guessed(table, id_column)
    chosen = [*usual.values()]
    least = max(_length(table.frame[name]) for name in chosen)
    prose = [
        column.name
        for column in table.frame
        if column.name not in usual.values()
        and not _ABOUT_OTHER_THINGS.search(name_key(column.name))
        and may_be_guessed(column, id_column)
        and _is_prose(column, least)
    ]
    if not prose or "body" not in usual:
        return [*chosen, *prose], []
    note = f"{', '.join(map(repr, prose))} reads as prose but is not searched; "
    return chosen, [note + "name every column to search with --text or text_columns="]


def _guessed(table: Table, id_column: str | None) -> tuple[list[str], list[str]]:
    """Return the columns that hold phrases, or else the one with the most text, and notes."""
    worded = {
        column.name: sample
        for column in table.frame
        if may_be_guessed(column, id_column)
        and (sample := worded_sample(column)) is not None
        and not _mostly(sample, JSON_OBJECTS.pattern)  # Some of their fields may be hidden.
        and not _lists_internal(sample)
    }
    phrases = [name for name, sample in worded.items() if _mostly(sample, _PHRASE)]
    wordiest = sorted(worded, key=lambda name: -worded[name].str.len_chars().sum())
    note = (
        "no column has a usual name for text, so it was guessed; "
        "name another with --text or text_columns="
    )
    return phrases or wordiest[:1], [] if table.find(names.KNOWN_TEXT_NAMES) else [note]


def has_phrases(table: Table) -> bool:
    """Whether most cells of some column hold several words."""
    samples = (worded_sample(column) for column in table.frame if may_be_guessed(column, None))
    return any(sample is not None and _mostly(sample, _PHRASE) for sample in samples)


def _is_prose(column: pl.Series, longer_than: float) -> bool:
    """Whether a column holds sentences that differ from item to item."""
    if not is_text(column) or _length(column) <= longer_than:
        return False
    if (sample := worded_sample(column)) is None or 2 * sample.n_unique() <= len(sample):
        return False
    return _mostly(sample, _SENTENCE) and not (
        _mostly(sample, _NO_PROSE) or _lists_internal(sample)
    )


def _length(column: pl.Series) -> float:
    """Return the mean length of a column's first cells. A blank counts as zero."""
    if column.dtype != pl.String:
        return 0
    head = column.alias("cells").head(_SAMPLE_ROWS)
    return float(head.str.len_chars().sum()) / len(head)


def may_be_guessed(column: pl.Series, id_column: str | None) -> bool:
    """Whether a column may be searched without being named. Ids and internal columns may not."""
    return column.name != id_column and not _is_internal(column.name)


def _lists_internal(sample: pl.Series) -> bool:
    return any(map(_is_internal, written_names(sample)))


def _is_internal(name: str) -> bool:
    path = name.split(".")
    return any(is_internal(path[: at + 1]) for at in range(len(path)))


def is_text(column: pl.Series) -> bool:
    dtype = column.dtype.inner if isinstance(column.dtype, pl.List) else column.dtype
    return dtype in (pl.String, pl.Categorical, pl.Enum)


def worded_sample(column: pl.Series) -> pl.Series | None:
    """Return a column's first values, or None if they are numbers, links or ids."""
    if column.dtype.is_nested() or not is_text(column) or ID_LIKE.search(column.name):
        return None
    sample = column.alias("cells").drop_nulls().head(_SAMPLE_ROWS).cast(pl.String)
    is_words = _mostly(sample, _LETTER) and not _mostly(sample, r"^(?:\w+://|data:\w+/)")
    return sample if is_words else None


def _mostly(sample: pl.Series, pattern: str) -> bool:
    return 2 * sample.str.contains(pattern).sum() > len(sample)
