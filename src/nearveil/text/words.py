"""Cut a text into words, and give each word a vector for its exact spelling.

An embedding model sees "KX-TG6700" and "KX-TG6500" as nearly the same. Hashed character n-grams
tell them apart and still match a model number that carries a suffix. They need no statistics of
the catalogue, which a client does not have.
"""

import hashlib
import re
import unicodedata
from collections import defaultdict
from collections.abc import Sequence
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


def distinct_words(text: str) -> list[str]:
    """Each word once, in order, without case or accents. "KX-TG6700" is one word, "kxtg6700"."""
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
    return list(dict.fromkeys(words))


def has_digit(word: str) -> bool:
    return not word.isalpha() and any(map(str.isdigit, word))


def spelling_vectors(words: Sequence[str], sizes: Sequence[int], dimensions: int) -> Embeddings:
    """Unit rows: for each word, the sum of one hashed vector of signs for each of its n-grams."""
    grams = [
        [marked[start : start + size] for size in sizes for start in range(len(marked) - size + 1)]
        for marked in (f"<{word}>" for word in words)
    ]
    distinct, uses = numbered(grams)
    hashed = b"".join(hashlib.shake_128(g.encode()).digest(dimensions // 8) for g in distinct)
    bits = np.unpackbits(np.frombuffer(hashed, np.uint8)).reshape(-1, dimensions)
    signs = bits.view(np.int8) * np.int8(2) - np.int8(1)
    return unit_rows(sum_runs(signs, uses, [len(row) for row in grams]))


def numbered(rows: Sequence[Sequence[str]]) -> tuple[list[str], NDArray[np.int64]]:
    """The distinct strings, and for each string of each row in turn, its place among them."""
    numbers: dict[str, int] = defaultdict(count().__next__)
    uses = np.fromiter(map(numbers.__getitem__, chain.from_iterable(rows)), np.int64)
    return list(numbers), uses


def sum_runs(
    table: NDArray[Any],
    uses: NDArray[np.int64],
    lengths: Sequence[int],
    weights: NDArray[Any] | None = None,
) -> Embeddings:
    """Sum the rows of `table` that each consecutive run of `uses` names. An empty run gives zeros.

    `weights` holds a factor for each place in a run.
    """
    counts = np.array(lengths, np.int64)
    starts = np.cumsum(counts) - counts
    sums = np.zeros((len(counts), table.shape[1]), np.float32)
    # Runs of one length are summed together, so few at a time that they stay in the cache.
    for length in set(lengths) - {0}:
        alike = np.flatnonzero(counts == length)
        for block in blocks(len(alike), length * table.shape[1], _CACHED_VALUES):
            rows = table[uses[starts[alike[block], None] + np.arange(length)]]
            if weights is not None:
                rows *= weights[:length, None]
            sums[alike[block]] = rows.sum(axis=1, dtype=np.float32)
    return sums
