"""Guess a genre from words, with the text encoder.

Each genre is described by the words in words.toml. A text scores by how near it lies to a genre's
centre and to the genre's nearest word, and below a threshold it is "other". A host's name is
mostly words run together, so the described words are first picked out of it.
"""

import re
from collections.abc import Sequence
from functools import cache

import numpy as np
from numpy.typing import NDArray

from nearveil.text import Encoder, load_encoder
from nearveil.text.encoder import unit_rows
from nearveil.visits.genres.hosts import Host, in_own_script
from nearveil.visits.genres.names import OTHER, WORDS_FILE, listed

_THRESHOLD = 0.42
_SHORTEST_INSIDE = 5
"""Shorter words hide in too many others, so they count only at either end of a name."""
_TITLE_CHARACTERS = 120
_LETTERS = re.compile(r"[^\W\d_]{2,}")
_BATCH = 4_096


class Guesser:
    """Nothing is learned from what it is shown: the same words always get the same genre."""

    def __init__(self) -> None:
        described = listed(WORDS_FILE, "words")
        self._encoder = encoder()
        self._words = list(described)
        self._genres, starts = zip(*_first_places(list(described.values())).items(), strict=True)
        self._starts = np.array(starts, np.int64)
        vectors = self._encoder.encode(self._words)
        self._vectors = vectors
        self._centres = unit_rows(np.add.reduceat(vectors, self._starts))

    def of_texts(self, texts: Sequence[str]) -> list[str]:
        return self._choose(self._scores(texts))

    def of_hosts(self, hosts: Sequence[Host], titles: Sequence[Sequence[str]]) -> list[str]:
        """`titles` holds a few for each host, or none."""
        names = self._name_words(hosts)
        return self._choose(self._scores(names))

    def _scores(self, texts: Sequence[str]) -> NDArray[np.float32]:
        vectors = self._encoder.encode(texts)
        nearest = np.maximum.reduceat(vectors @ self._vectors.T, self._starts, axis=1)
        return (nearest + vectors @ self._centres.T) / 2

    def _choose(self, scores: NDArray[np.float32]) -> list[str]:
        sure = scores.max(axis=1) >= _THRESHOLD
        return [self._genres[b] if ok else OTHER for b, ok in zip(scores.argmax(axis=1), sure)]

    def _name_words(self, hosts: Sequence[Host]) -> list[str]:
        return [" ".join(_LETTERS.findall(in_own_script(host.name))) for host in hosts]


def _first_places(genres: list[str]) -> dict[str, int]:
    return {genre: genres.index(genre) for genre in dict.fromkeys(genres)}


@cache
def encoder() -> Encoder:
    return load_encoder("wordllama")


@cache
def guesser() -> Guesser:
    return Guesser()
