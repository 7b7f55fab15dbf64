"""Turns a text into the keys of its words. The build and the client both use this module.

A text is cut into *runs* of letters and digits, and each is stemmed. Neighbouring runs are also
*joined* where they may be one code, so "PC-87 SC" and "pc87sc" have a key in common. A script that
has no spaces is cut into overlapping pairs of characters.
"""

import hashlib
import re
import string
import unicodedata
from collections.abc import Iterable, Iterator, Sequence
from functools import lru_cache
from itertools import islice

import numpy as np
from numpy.typing import NDArray
from Stemmer import Stemmer

from nearveil.search.wire.arrays import Integers
from nearveil.search.wire.spelling import near_spellings
from nearveil.search.words.postings import CORRECTED_WORDS, KEY_BITS, QueryWords
from nearveil.text.builtin import is_everyday_word

# Thai, Lao, Myanmar, Khmer, kana, Han and Hangul, whose particles are written onto their words.
_UNSPACED = (
    "\u0e01-\u0e4e\u0e81-\u0ece\u1000-\u103f\u1780-\u17d3\u3005\u3041-\u30fa\u30fc-\u30ff"
    "\u3400-\u9fff\uac00-\ud7a3\U00020000-\U000323af"
)
_UNSPACED_RUN = re.compile(f"([{_UNSPACED}]+)")
# \w leaves out the vowel signs of Indic scripts, so their blocks are added.
_RUN = re.compile(r"(?:[^\W_]|[\u0900-\u0963\u0971-\u0df3])+")
_ASCII_RUN = re.compile(r"[a-z0-9]+")
_COMPOUND = re.compile(r"(?<![^\W_])[^\W_]++(?:[-_/.][^\W_]++)+")
_MARK = re.compile(r"[\u0300-\u036f\u0591-\u05bd\u05c1\u05c2\u064b-\u065f\u00ad]")
_DIGIT = re.compile(r"\d")
_CORRECTABLE = re.compile(r"[a-z]{5,18}")  # a shorter word is one letter from too many others
_SHORTEST_STEM = 4  # or "rayed" would make "ray" a correction of "rated"

_FILLERS = frozenset(
    "a an and are as at be but by do does for from how i if in into is it me my of on or that "  # noqa: SIM905
    "the their there these they this to was what when where which who why will with".split()
)
"""Stop words, which a query uses only if it has no others.

In a small catalogue they can look rare.
"""

_LEADING = 20  # so many first words count twice, since they hold the title
_CODE_RUNS = 5  # as many as an ISBN has
_CODE_LETTERS = 4  # a longer run of letters is a word, and no part of a code
_LONG_NUMBER = 8  # the digits of the shortest GTIN
_SHORT_ID = 5  # a number of no more digits is as likely a size or a year


def item_words(text: str) -> tuple[list[str], list[str]]:
    """Return a text's words, and its extra terms: joined spellings, and its first words again."""
    spaced, unspaced = _scripts(text)
    runs = _runs(spaced)
    pairs = [pair for run in unspaced for pair in _pairs(run)]
    characters = [character for run in unspaced if len(run) > 1 for character in run]
    joined = {*_compounds(spaced), *_codes(spaced, runs)}
    return runs + pairs, [*joined, *characters, *runs[:_LEADING]]


def identifier_words(identifier: str) -> list[str]:
    """Return the spelling by which an id, a GTIN or a part number is found, if it has one."""
    whole = "".join(_runs(_folded(identifier)))
    if whole.isdigit() and len(whole) <= _SHORT_ID:
        return [f"#{whole}"]  # only a query that is nothing else asks for this
    return [whole] if whole else []


def query_words(text: str) -> QueryWords:
    """Return the keys that a query may ask for.

    Among equally rare ones, the first are preferred.
    """
    spaced, unspaced = _scripts(text)
    runs, compounds = _runs(spaced), _compounds(spaced)
    words = [run for run in runs if run not in _FILLERS]
    words.sort(key=lambda run: (run.isalpha(), -len(run)))
    words += [pair for run in unspaced for pair in _pairs(run)]
    codes = [compound for compound in compounds if not compound.isalpha()]
    guesses = [*sorted(_codes(spaced, runs), key=len, reverse=True), *compounds]
    whole: list[str] = []
    if len(text.split()) == 1 or (_DIGIT.search(spaced) and not any(map(_is_word, runs))):
        whole = identifier_words(text)
    elif len(runs) <= _CODE_RUNS:
        guesses += identifier_words(text)
    kinds = whole, codes, words or runs, guesses
    whole_keys, code_keys, word_keys, guess_keys = (keys_of(kind).tolist() for kind in kinds)
    typos = islice(filter(_may_be_typo, dict.fromkeys(words)), CORRECTED_WORDS)
    respellings = [*map(_respellings, typos)]
    return QueryWords.of(whole_keys, code_keys, word_keys, guess_keys, respellings)


def _may_be_typo(word: str) -> bool:
    """A shop that sells no grass must not answer "grass" or "grasses" with "glass"."""
    if not _CORRECTABLE.fullmatch(word):
        return False
    (stem,) = _stems([word])
    forms = [word] if stem == word or len(stem) < 3 else [word, stem, stem + "e"]
    return not any(map(is_everyday_word, forms))


@lru_cache(256)
def _respellings(word: str) -> Integers:
    """Return the keys of a word and of all that are one typo away, with the same first letter."""
    near = [word[0] + rest for rest in near_spellings(word[1:], string.ascii_lowercase)]
    stems = dict.fromkeys(stem for stem in _stems(near) if len(stem) >= _SHORTEST_STEM)
    return _hashes([*_stems([word]), *stems])


def keys_of(words: Iterable[str]) -> NDArray[np.int64]:
    """Return the hash of each word's stem."""
    return _hashes(_stems(words))


def _stems(words: Iterable[str]) -> list[str]:
    return Stemmer("english", 0).stemWords([*map(_unpadded, words)])


def _hashes(stems: Iterable[str]) -> NDArray[np.int64]:
    digests = b"".join(hashlib.blake2s(stem.encode(), digest_size=8).digest() for stem in stems)
    return (np.frombuffer(digests, "<u8") >> (64 - KEY_BITS)).astype(np.int64)


def _unpadded(word: str) -> str:
    """Strip leading zeros from long numbers, so that a GTIN matches in 12, 13 or 14 digits."""
    return word.lstrip("0") if len(word) >= _LONG_NUMBER and word.isdigit() else word


def _folded(text: str) -> str:
    if not text.isascii():  # the sign for a trade mark would become letters of its word
        bare = _MARK.sub("", unicodedata.normalize("NFKD", text.replace("\u2122", " ")))
        text = unicodedata.normalize("NFC", bare)
    return text.casefold()


def _scripts(text: str) -> tuple[str, list[str]]:
    """Fold a text's case and accents, and split off its runs of scripts that have no spaces."""
    text = _folded(text)
    parts = [text] if text.isascii() else _UNSPACED_RUN.split(text)
    return " ".join(parts[::2]), parts[1::2]


def _runs(text: str) -> list[str]:
    return (_ASCII_RUN if text.isascii() else _RUN).findall(text)


def _pairs(run: str) -> list[str]:
    return [run[start : start + 2] for start in range(max(len(run) - 1, 1))]


def _compounds(text: str) -> list[str]:
    """Return each word that has punctuation inside it, with the punctuation removed."""
    pieces = " ".join([piece for piece in text.split() if not piece.isalnum()])
    return ["".join(_runs(compound)) for compound in _COMPOUND.findall(pieces)]


def _codes(text: str, runs: Sequence[str]) -> Iterator[str]:
    """Yield the joins of neighbouring runs that include a digit and no long word."""
    if not _DIGIT.search(text):
        return
    reached = 0
    for digits in [place for place, run in enumerate(runs) if not run.isalpha()]:
        # These are the codes of which this is the first run with a digit.
        for start in range(digits, max(reached, digits - 2) - 1, -1):
            if _is_word(runs[start]):
                break
            for end in range(digits, min(start + _CODE_RUNS, len(runs))):
                if _is_word(runs[end]):
                    break
                if end > start:
                    yield "".join(runs[start : end + 1])
        reached = digits + 1


def _is_word(run: str) -> bool:
    return len(run) > _CODE_LETTERS and run.isalpha()
