"""Cut a text into words, and give each word a vector for its exact spelling.

An embedding model sees "KX-TG6700" and "KX-TG6500" as nearly the same. Hashed character n-grams
tell them apart and still match a model number that carries a suffix. They need no statistics of
the catalogue, which a client does not have.
"""

import hashlib
import re
import unicodedata
from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from nearveil.text.encoder import Vectors, unit_rows

# \w leaves out the vowel signs of Indic and Thai scripts, so their blocks are added.
_RUN = r"(?:[^\W_]|[\u0900-\u0963\u0971-\u0e7f])+"
_COMPOUND = re.compile(rf"{_RUN}(?:[-/.]{_RUN})*")
_JOINER = re.compile(r"[-/.]")
_ACCENT = re.compile(r"[\u0300-\u036f]")


def distinct_words(text: str) -> list[str]:
    """Each word once, in order, without case or accents. "KX-TG6700" is one word, "kxtg6700"."""
    if not text.isascii():
        bare = _ACCENT.sub("", unicodedata.normalize("NFKD", text.replace("\u2122", " ")))
        text = unicodedata.normalize("NFC", bare)
    words: list[str] = []
    for compound in _COMPOUND.findall(text.casefold()):
        if compound.isalnum():
            words.append(compound)
        elif has_digit(compound):
            words.append(_JOINER.sub("", compound))
        else:
            words.extend(_JOINER.split(compound))
    return list(dict.fromkeys(words))


def has_digit(word: str) -> bool:
    return not word.isalpha() and any(map(str.isdigit, word))


def spelling_vectors(words: Sequence[str], sizes: Sequence[int], dimensions: int) -> Vectors:
    """Unit rows: for each word, the sum of one hashed vector of signs for each of its n-grams."""
    grams = [
        [marked[start : start + size] for size in sizes for start in range(len(marked) - size + 1)]
        for marked in (f"<{word}>" for word in words)
    ]
    hashed = b"".join(
        hashlib.shake_128(gram.encode()).digest(dimensions // 8) for row in grams for gram in row
    )
    bits = np.unpackbits(np.frombuffer(hashed, np.uint8)).reshape(-1, dimensions)
    signs = bits.view(np.int8) * np.int8(2) - np.int8(1)
    return unit_rows(sum_runs(signs, [len(row) for row in grams]))


def sum_runs(rows: NDArray[np.number], lengths: Sequence[int]) -> Vectors:
    """Sum consecutive runs of rows. A run of no rows gives zeros."""
    counts = np.array(lengths, np.int64)
    starts = np.cumsum(counts) - counts
    sums = np.zeros((len(counts), rows.shape[1]), np.float32)
    # Runs of one length are summed together, which is several times quicker than reduceat.
    for length in set(lengths):
        runs = np.flatnonzero(counts == length)
        sums[runs] = rows[starts[runs, None] + np.arange(length)].sum(axis=1, dtype=np.float32)
    return sums
