"""The judge of English text. It needs no encoder, so it gives one answer whichever is in use.

Each word of a large dictionary has a score for each sensitive genre, and a text's score is the sum
over its words. A telling word or phrase adds a bonus. scripts/train_judge.py makes the dictionary's
scores, and benchmarks/sensitive.md has the errors.
"""

import re
import unicodedata
from collections.abc import Iterable, Sequence
from functools import cache
from itertools import chain
from pathlib import Path
from typing import NamedTuple

import numpy as np
import polars as pl
from numpy.typing import NDArray

from nearveil.core.genre_kinds import SENSITIVE
from nearveil.text.words import sum_runs
from nearveil.visits.genres.names import listed

Scores = NDArray[np.float32]
"""Shaped (texts, sensitive genres). A score above 0 says that the text is of that genre."""

DICTIONARY_FILE = Path(__file__).with_name("dictionary.npz")
PHRASES_FILE = Path(__file__).with_name("phrases.toml")
PHRASE_BONUS = 2.0
_WILDCARDS = str.maketrans({"*": "[a-z]*", "?": "[a-z]", "_": " "})


class Dictionary(NamedTuple):
    rows: dict[str, int]
    """Each English word's row in the table."""
    table: NDArray[np.float32]
    """A word's score for each genre, and last its squared weight."""
    offsets: NDArray[np.float32]
    """The scores of a text with no known word."""


@cache
def dictionary() -> Dictionary:
    with np.load(DICTIONARY_FILE) as stored:
        words = stored["words"].tobytes().decode().split()
        rows = dict(zip(words, range(len(words)), strict=True))
        return Dictionary(rows, stored["table"].T * stored["scales"], stored["offsets"])


def english_scores(texts: Sequence[str]) -> Scores:
    rows, table, offsets = dictionary()
    words = _without_harmless(texts)
    known = [[rows[word] for word in dict.fromkeys(one.split()) if word in rows] for one in words]
    sums = sum_runs(table, np.fromiter(chain(*known), np.int64), [len(one) for one in known])
    by_words = sums[:, :-1] / np.sqrt(sums[:, -1:].clip(1e-6)) + offsets
    return (by_words + PHRASE_BONUS * _has_phrase(words)).astype(np.float32)


def has_phrase(texts: Sequence[str]) -> NDArray[np.bool_]:
    """Whether each text holds a telling word or phrase of each genre."""
    return _has_phrase(_without_harmless(texts))


def _without_harmless(texts: Sequence[str]) -> pl.Series:
    words = pl.Series("text", map(plain, texts), pl.String).str.replace_all(r"[\W_]+", " ")
    return words.str.replace_all(_any_of(listed(PHRASES_FILE, "harmless")), " ")


def _has_phrase(words: pl.Series) -> NDArray[np.bool_]:
    telling = listed(PHRASES_FILE, "telling")
    patterns = (_any_of(one for one in telling if telling[one] == genre) for genre in SENSITIVE)
    return np.column_stack([words.str.contains(pattern).to_numpy() for pattern in patterns])


def plain(text: str) -> str:
    """The text in lower case and without accents, as the phrases are listed."""
    return re.sub("[\u0300-\u036f]", "", unicodedata.normalize("NFKD", text.casefold()))


def _any_of(phrases: Iterable[str]) -> str:
    # Boundaries in ASCII keep the search fast on text that is not.
    return rf"(?-u:\b)(?:{'|'.join(phrases).translate(_WILDCARDS)})s?(?-u:\b)"
