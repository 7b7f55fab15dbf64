"""Guess a genre from words, with the text encoder.

words.toml lists words and phrases for each genre. A text's score is the mean of its similarity to
the genre's centre and to the genre's nearest entry. Below a threshold, the text is "other".
A host's name is mostly words run together, which the encoder splits badly, so each listed word
inside the name adds a bonus.
The settings for names were chosen on the tuning fifth of the tables in benchmarks/genres.md.
"""

import re
from collections.abc import Sequence
from functools import cache
from itertools import filterfalse

import numpy as np
import polars as pl
from numpy.typing import NDArray

from nearveil.core.rows import blocks, unit_rows
from nearveil.text import Encoder, load_encoder
from nearveil.text.words import numbered
from nearveil.visits.genres.hosts import HostParts, in_own_script
from nearveil.visits.genres.names import OTHER, WORDS_FILE, listed

GenreScores = NDArray[np.float32]

_NAME_THRESHOLD = 0.36
_TEXT_THRESHOLD = 0.3
_LABEL_THRESHOLD = 0.45
_BONUS_A_LETTER = 0.05
_FULL_BONUS_LETTERS = 7
# Shorter words hide in too many others, so they count only at either end of a name.
_SHORTEST_INSIDE = 4
_TITLE_CHARACTERS = 120
_LETTERS = re.compile(r"[^\W\d_]{2,}")


class Guesser:
    """Guesses genres from words. It learns nothing, so the same words always get one genre."""

    def __init__(self) -> None:
        words, ignored = listed(WORDS_FILE, "words"), listed(WORDS_FILE, "ignored")
        described = words | listed(WORDS_FILE, "phrases", ";")
        self._genres = list(dict.fromkeys(words.values()))
        self._neutral = {word for word, kind in ignored.items() if kind == "neutral"}
        self._columns = {word: self._genres.index(genre) for word, genre in words.items()}
        self._longest_first = sorted([*words, *ignored], key=len, reverse=True)
        columns = np.array([self._genres.index(genre) for genre in described.values()])
        order = np.argsort(columns, kind="stable")
        self._starts = np.searchsorted(columns[order], np.arange(len(self._genres)))
        self._vectors = encoder().encode([*map(self._telling_words, described)])[order]
        self._centres = unit_rows(np.add.reduceat(self._vectors, self._starts))

    def of_texts(self, texts: Sequence[str]) -> list[str]:
        return self._choose(self._scores(texts) / _TEXT_THRESHOLD)

    def of_labels(self, labels: Sequence[str]) -> list[str]:
        """Return the genre of each category's name. It needs a closer match than a text does."""
        return self._choose(self._scores(labels) / _LABEL_THRESHOLD)

    def of_hosts(self, hosts: Sequence[HostParts], titles: Sequence[Sequence[str]]) -> list[str]:
        """Return the genre of each host, from its name and from the few `titles` it may have."""
        names, places = numbered([[_name_words(host) for host in hosts]])
        scores = ((self._scores(names) + self._bonuses(names)) / _NAME_THRESHOLD)[places]
        titled = [row for row, some in enumerate(titles) if some]
        texts = [" ".join(title[:_TITLE_CHARACTERS] for title in titles[row]) for row in titled]
        # Titles say more than a name does, so the name only settles a close call.
        by_title = self._scores(texts) / _TEXT_THRESHOLD
        telling = by_title.max(axis=1) >= 1
        by_name = scores[titled]
        scores[titled] = np.where(telling[:, None], by_title + by_name.clip(0) / 4, by_name)
        return self._choose(scores)

    def _scores(self, texts: Sequence[str]) -> GenreScores:
        """Return how well each text suits each genre, shaped (texts, genres)."""
        written, places = numbered([texts])
        # Texts that differ only in numbers, punctuation or neutral words are scored once.
        distinct, alike = numbered([[*map(self._telling_words, written)]])
        vectors = encoder().encode(distinct)
        scores = vectors @ self._centres.T
        for block in blocks(len(vectors), len(self._vectors)):
            # With a row for each entry, a genre's maximum is a quick pass over whole rows.
            by_genre = np.split(self._vectors @ vectors[block].T, self._starts[1:])
            scores[block] += np.array([entries.max(axis=0) for entries in by_genre]).T
        return scores[alike[places]] / 2

    def _telling_words(self, text: str) -> str:
        """Return a text's words in lower case, without those that say nothing of its genre."""
        return " ".join(filterfalse(self._neutral.__contains__, _LETTERS.findall(text.lower())))

    def _bonuses(self, names: Sequence[str]) -> GenreScores:
        bonuses = np.zeros((len(names), len(self._genres)), np.float32)
        found = pl.Series(names, dtype=pl.String).str.extract_many(
            self._longest_first, leftmost=True
        )
        for row, (name, words) in enumerate(zip(names, found.to_list(), strict=True)):
            for word in words:
                at_an_end = f" {word}" in f" {name}" or f"{word} " in f"{name} "
                if word in self._columns and (at_an_end or len(word) >= _SHORTEST_INSIDE):
                    bonuses[row, self._columns[word]] += min(len(word), _FULL_BONUS_LETTERS)
        return bonuses * np.float32(_BONUS_A_LETTER)

    def _choose(self, scores: GenreScores) -> list[str]:
        """Return each row's best genre, or "other" if none reaches the threshold, which is 1."""
        genres = np.array(self._genres)[scores.argmax(axis=1)]
        return np.where(scores.max(axis=1) >= 1, genres, OTHER).tolist()


def _name_words(host: HostParts) -> str:
    # Short subdomains are codes, such as www and en.
    labels = [host.name, *(label for label in host.subdomains if len(label) > 3)]
    return " ".join(_LETTERS.findall(" ".join(map(in_own_script, labels)).lower()))


@cache
def encoder() -> Encoder:
    """Return the encoder that ignores spelling, which would liken "bank" to "blank"."""
    return load_encoder("wordllama")


@cache
def guesser() -> Guesser:
    return Guesser()
