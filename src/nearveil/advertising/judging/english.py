"""Score English text for sensitive subjects. The result does not depend on the index's encoder.

Each word of a large dictionary has a short vector, and a small network scores the sum of a text's
vectors. A word or phrase from phrases.toml adds a bonus. scripts/train_judge.py makes the
dictionary and the network, and benchmarks/sensitive.md has the error rates.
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
_PHRASE_BONUS = 1.0
_SCALE = 2.5
_WILDCARDS = str.maketrans({"*": "[a-z]*", "?": "[a-z]", "_": " "})


class Dictionary(NamedTuple):
    """The word vectors, and the weights of the network that scores their sum."""

    rows: dict[str, int]
    """Each English word's row in the table."""
    table: NDArray[np.int8]
    """Each row is a word's vector followed by its squared weight, in units of `scales`."""
    scales: NDArray[np.float32]
    word_offsets: NDArray[np.float32]
    hidden: NDArray[np.float32]
    hidden_offsets: NDArray[np.float32]
    output: NDArray[np.float32]
    """It has a column for each genre, and last one for being sensitive at all."""
    output_offsets: NDArray[np.float32]
    threshold: NDArray[np.float32]

    def scores(self, texts: Sequence[str]) -> Scores:
        words, rows = _without_harmless(texts), self.rows
        known = [
            [rows[one] for one in dict.fromkeys(text.split()) if one in rows] for text in words
        ]
        uses = np.fromiter(chain(*known), np.int64)
        sums = sum_runs(self.table, uses, [len(one) for one in known]) * self.scales
        pooled = sums[:, :-1] / np.sqrt(sums[:, -1:].clip(1e-6)) + self.word_offsets
        hidden = pooled.clip(0) @ self.hidden + self.hidden_offsets
        genres, overall = np.hsplit(hidden.clip(0) @ self.output + self.output_offsets, [-1])
        # The likeliest genre gets the overall score, so lying between two genres is no escape.
        by_words = _SCALE * (overall + genres - genres.max(axis=1, keepdims=True))
        return (by_words + _PHRASE_BONUS * _has_phrase(words) - self.threshold).astype(np.float32)


@cache
def dictionary() -> Dictionary:
    with np.load(DICTIONARY_FILE) as stored:
        arrays = dict(stored)
    words = arrays.pop("words").tobytes().decode().split()
    return Dictionary(dict(zip(words, range(len(words)), strict=True)), **arrays)


def english_scores(texts: Sequence[str]) -> Scores:
    return dictionary().scores(texts)


def _without_harmless(texts: Sequence[str]) -> pl.Series:
    words = pl.Series("text", map(plain, texts), pl.String).str.replace_all(r"[\W_]+", " ")
    return words.str.replace_all(_any_of(listed(PHRASES_FILE, "harmless")), " ")


def _has_phrase(words: pl.Series) -> NDArray[np.bool_]:
    telling = listed(PHRASES_FILE, "telling")
    patterns = (_any_of(one for one in telling if telling[one] == genre) for genre in SENSITIVE)
    return np.column_stack([words.str.contains(pattern).to_numpy() for pattern in patterns])


def plain(text: str) -> str:
    """Return the text in lower case and without accents, as the phrases are listed."""
    return re.sub("[\u0300-\u036f]", "", unicodedata.normalize("NFKD", text.casefold()))


def _any_of(phrases: Iterable[str]) -> str:
    # Boundaries in ASCII keep the search fast on text that is not.
    return rf"(?-u:\b)(?:{'|'.join(phrases).translate(_WILDCARDS)})s?(?-u:\b)"
