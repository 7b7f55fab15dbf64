"""Summarise and compare titles by their words alone, for a device that has no encoder.

Long words carry more meaning in most languages, so word length is used in place of a stop list.
"""

import re
from collections import Counter
from collections.abc import Iterable, Sequence

_WORD = re.compile(r"[^\W\d_]{3,}")
_STEM_LETTERS = 5
_GIST_WORDS = 3
_LONG_WORD_LETTERS = 5
_GIST_LETTERS = 16
_AD_CHARACTERS = 1_000


def gist(titles: Sequence[str]) -> str:
    """Return up to three words that sum up the titles, such as "camping, mountain, hiking"."""
    counts = Counter(word for title in titles for word in dict.fromkeys(_words(title)))
    long = [word for word in counts if len(word) >= _LONG_WORD_LETTERS]
    words = long if len(long) > 1 else list(counts)  # "dog food review" needs its short ones
    telling = sorted(words, key=lambda word: -counts[word] * (len(word) - 3))[:_GIST_WORDS]
    return ", ".join(word[:_GIST_LETTERS] for word in counts if word in telling)


def nearest_title(titles: Sequence[str], texts: Iterable[str]) -> str:
    """Return the title that shares the most words with the texts, or else the first title.

    A word counts for more if it is long, and for less if many of the titles have it.
    """
    prose = (text[:_AD_CHARACTERS] for text in texts if " " in text)  # no link, code or picture
    wanted = _stems(" ".join(prose))
    shared = [sorted(_stems(title) & wanted) for title in titles]
    holders = Counter(stem for stems in shared for stem in stems)
    worths = [sum((len(stem) - 3) / holders[stem] for stem in stems) for stems in shared]
    return titles[worths.index(max(worths))]


def _words(text: str) -> list[str]:
    return _WORD.findall(text.lower())


def _stems(text: str) -> set[str]:
    """Return the first letters of each word, so that "tomato" matches "tomatoes"."""
    return {word[:_STEM_LETTERS] for word in _words(text)}
