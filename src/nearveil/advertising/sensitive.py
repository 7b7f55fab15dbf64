"""Words that give a sensitive topic away. The encoder misses rare ones, such as a drug's name."""

import re
import unicodedata
from collections.abc import Collection
from functools import cache
from pathlib import Path

import polars as pl

from nearveil.visits.genres.names import SENSITIVE, WORDS_FILE, listed

_FILE = Path(__file__).with_name("sensitive.toml")
_WILDCARDS = str.maketrans({"*": "[a-z]*", "?": "[a-z]", "_": " "})


def sensitive_genres(texts: list[str], allow: Collection[str] = ()) -> list[str | None]:
    """For each text, the sensitive genre of any word in it, or None. Allowed genres come last."""
    words = pl.col("text").str.replace_all(r"[\W_]+", " ")
    patterns = sorted(_patterns(), key=lambda pair: pair[0] in allow)
    found = [pl.when(words.str.contains(words_of)).then(pl.lit(g)) for g, words_of in patterns]
    frame = pl.Series("text", map(plain, texts), pl.String).to_frame()
    return frame.select(pl.coalesce(found)).to_series().to_list()


def plain(text: str) -> str:
    """In lower case and without accents, as the words are listed."""
    return re.sub("[\u0300-\u036f]", "", unicodedata.normalize("NFKD", text.casefold()))


@cache
def _patterns() -> list[tuple[str, str]]:
    genres = listed(WORDS_FILE, "words") | listed(_FILE, "words") | listed(_FILE, "ignored")
    patterns = []
    for genre in SENSITIVE:
        words = [plain(word).translate(_WILDCARDS) for word in genres if genres[word] == genre]
        # Chinese and Japanese put no spaces round a word.
        unspaced = [word for word in words if unicodedata.east_asian_width(word[0]) == "W"]
        patterns.append((genre, "|".join([rf"\b(?:{'|'.join(words)})s?\b", *unspaced])))
    return patterns
