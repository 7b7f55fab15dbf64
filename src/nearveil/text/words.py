"""Cut a text into words, and give each word a vector for its exact spelling.

An embedding model sees "KX-TG6700" and "KX-TG6500" as nearly the same. Hashed character n-grams
tell them apart and still match a model number that carries a suffix. They need no statistics of
the catalogue, which a client does not have.
"""

import hashlib
import re
import unicodedata
from collections import defaultdict
from collections.abc import Iterator, Sequence
from itertools import chain, count
from typing import Any

import numpy as np
from numpy.typing import NDArray

from nearveil.core.rows import blocks, unit_rows
from nearveil.text.encoder import Embeddings

# \w leaves out the vowel signs of Indic and Thai scripts, so their blocks are added.
_RUN = r"(?:[^\W_]|[\u0900-\u0963\u0971-\u0e7f])+"
_COMPOUND = re.compile(rf"{_RUN}(?:[-/.]{_RUN})*")
_JOINER = re.compile(r"[-/.]")
_ACCENT = re.compile(r"[\u0300-\u036f]")
_CACHED_VALUES = 1 << 17
_CHARACTER_BITS = 21


def distinct_words(text: str) -> list[str]:
    """Return each word of a text once, in order, without case or accents.

    A code loses its punctuation and stays one word, so "KX-TG6700" gives "kxtg6700".
    """
    return list(dict.fromkeys(_words(text)))


def number_words(texts: Sequence[str]) -> tuple[list[str], list[tuple[int, ...]]]:
    """Return the texts' vocabulary, and each text's `distinct_words` as places in it."""
    known = _WordNumbers()
    find, flatten = known.__getitem__, chain.from_iterable
    rows = [tuple(dict.fromkeys(flatten(map(find, text.split())))) for text in texts]
    return [*known.vocabulary], rows


class _WordNumbers(dict[str, tuple[int, ...]]):
    """Maps the text between two spaces to its words' numbers, and cuts each such text only once."""

    def __init__(self) -> None:
        self.vocabulary: dict[str, int] = defaultdict(count().__next__)

    def __missing__(self, piece: str) -> tuple[int, ...]:
        numbers = self[piece] = tuple(map(self.vocabulary.__getitem__, _words(piece)))
        return numbers


def _words(text: str) -> list[str]:
    if not text.isascii():
        bare = _ACCENT.sub("", unicodedata.normalize("NFKD", text.replace("\u2122", " ")))
        text = unicodedata.normalize("NFC", bare)
    words: list[str] = []
    for piece in text.casefold().split():
        if piece.isalnum():  # Most are, and need no regular expression.
            words.append(piece)
            continue
        for compound in _COMPOUND.findall(piece):
            parts = _JOINER.split(compound)
            words += ["".join(parts)] if has_digit(compound) else parts
    return words


def has_digit(word: str) -> bool:
    return not word.isalpha() and any(map(str.isdigit, word))


def spelling_vectors(words: Sequence[str], sizes: Sequence[int], dimensions: int) -> Embeddings:
    """Return a unit row for each word: the sum of a hashed vector of signs for each n-gram."""
    text = f"<{'><'.join(words)}>"
    lengths = np.fromiter(map(len, words), np.int64) + 2
    sums = np.zeros((len(words), dimensions), np.float32)
    for size, starts, uses in _grams(text, lengths, sizes):
        grams = (text[start : start + size].encode() for start in starts.tolist())
        digests = b"".join([hashlib.shake_128(gram).digest(dimensions // 8) for gram in grams])
        hashes = np.frombuffer(digests, np.uint8).reshape(-1, dimensions // 8)
        counts = np.maximum(lengths - size + 1, 0)
        for rows, places in _runs_by_length(counts, dimensions // 4):
            bits = np.unpackbits(hashes.take(uses[places], axis=0), axis=-1)
            ones = bits.sum(axis=0, dtype=np.min_scalar_type(len(places)))
            sums[rows] += np.float32(2) * ones - len(places)
    return unit_rows(sums)


def _grams(
    text: str, lengths: NDArray[np.int64], sizes: Sequence[int]
) -> Iterator[tuple[int, NDArray[np.intp], NDArray[np.intp]]]:
    """Find the n-grams of words that have these lengths and lie end to end in the text.

    For each size, it yields the size, a place in the text of each distinct n-gram, and the number
    of the distinct n-gram that each n-gram in turn equals.
    """
    codes = np.frombuffer(text.encode("utf-32-le"), "<u4").astype(np.int64)
    word_ends = np.repeat(np.cumsum(lengths), lengths)
    starts, keys = np.arange(len(codes)), codes
    for size in range(2, max(sizes) + 1):
        fits = starts + size <= word_ends[starts]
        starts = starts[fits]
        keys = keys[fits] << _CHARACTER_BITS | codes[starts + size - 1]
        if size > 2 or size in sizes:  # Three characters fill a key, so it is renumbered.
            distinct, keys = np.unique(keys, return_inverse=True)
            examples = np.empty(len(distinct), np.intp)
            examples[keys] = starts
        if size in sizes:
            yield size, examples, keys


def numbered(rows: Sequence[Sequence[str]]) -> tuple[list[str], NDArray[np.int64]]:
    """Return the distinct strings, and the place among them of each string of each row in turn."""
    numbers: dict[str, int] = defaultdict(count().__next__)
    uses = np.fromiter(map(numbers.__getitem__, chain.from_iterable(rows)), np.int64)
    return list(numbers), uses


def sum_runs(
    table: NDArray[Any],
    uses: NDArray[np.int64],
    lengths: Sequence[int],
    weights: NDArray[Any] | None = None,
) -> Embeddings:
    """Split `uses` into runs of these lengths, and sum the rows of `table` that each run names.

    An empty run gives zeros. `weights` holds a factor for each position in a run.
    """
    sums = np.zeros((len(lengths), table.shape[1]), np.float32)
    for rows, places in _runs_by_length(np.asarray(lengths, np.int64), table.shape[1]):
        terms = table.take(uses[places], axis=0)
        if weights is None:
            sums[rows] = terms.sum(axis=0, dtype=np.float32)
        else:
            sums[rows] = np.einsum("prd,p->rd", terms, weights[: len(places)])
    return sums


def _runs_by_length(
    lengths: NDArray[np.int64], width: int
) -> Iterator[tuple[NDArray[np.intp], NDArray[np.int64]]]:
    """Group consecutive runs by length, in blocks small enough for the processor's cache.

    It yields the numbers of a block's runs, and their members' places, shaped (length, runs).
    """
    starts = np.cumsum(lengths) - lengths
    for length in set(lengths.tolist()) - {0}:
        alike = np.flatnonzero(lengths == length)
        for block in blocks(len(alike), length * width, _CACHED_VALUES):
            yield alike[block], starts[alike[block]] + np.arange(length)[:, None]
