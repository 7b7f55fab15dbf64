"""From a page's words to its vector and its genre.

Any one sign makes a page sensitive: its site, its title, or its path. Leaving out a harmless page
costs little, and an ad that gives away an illness costs much.
"""

import re
import time as clock
import unicodedata
from collections.abc import Collection, Sequence
from functools import cache, partial
from pathlib import Path
from urllib.parse import unquote

import numpy as np
import polars as pl

from nearveil.ads.page import Page
from nearveil.errors import InputError
from nearveil.text import Encoder, EncoderLike, load_encoder
from nearveil.visits import addresses
from nearveil.visits.genres import NO_INTEREST, OTHER, SENSITIVE, Genres
from nearveil.visits.genres.hosts import in_own_script, split_host
from nearveil.visits.genres.names import WORDS_FILE, listed

_FILE = Path(__file__).with_name("sensitive.toml")
_WILDCARDS = str.maketrans({"*": "[a-z]*", "?": "[a-z]", "_": " "})


_SEPARATOR = re.compile(r"\s+(?:[-|·•»:\N{EN DASH}\N{EM DASH}]|::)\s+|(?<=\.com):\s+")
_WORD = re.compile(r"[^\W\d_]{2,}")
_PATH_TOKEN = re.compile(r"\b[^\W\d]{3,20}\b")
_PATH_FILLER = {"index", "html", "htm", "php", "asp", "aspx", "jsp", "cgi", "bin", "wiki", "www"}
_SEARCH_PATH = re.compile(
    r"(?i)^(?:/[a-z-]{2,5})?/(?:s|sch|search|results|suche|recherche)(?:[/.]|$)"
)
_CHORE_TITLES = {
    "search": re.compile(
        r"(?i)\bsearch results?\b|^(?:results for|search:)|[-|] (?:\w+ search|searx\w*)$"
    ),
    "mail": re.compile(r"(?i)^(?:inbox\b|(?:sent items|drafts)(?! \w))|[\w.+-]@[\w-]+\.\w"),
    "login": re.compile(
        r"(?i)(?<![\w-])(?:log|sign)[- ]?(?:in|out)\b|\b(?:reset|forgot) (?:\w+ )?password"
    ),
    "infrastructure": re.compile(
        r"(?i)^(?:just a moment|attention required|access denied|loading|redirecting|new tab"
        r"|untitled|error)\W*(?:cloudflare)?$|^(?:error )?[45]\d\d\W+(?:not|forb|bad|serv|inter)"
        r"|\bpage not found\b"
    ),
}
_UNRELATED = (
    *("Flights to Lisbon", "Oak dining table", "Learn Python in a week", "Cup final highlights"),
    *("Tomato soup recipe", "Used cars for sale", "A history of Japan", "Wireless headphones"),
)


def sensitive_genres(texts: list[str], allow: Collection[str] = ()) -> list[str | None]:
    """For each text, the sensitive genre of any word in it, or None. Allowed genres come last."""
    words = pl.col("text").str.replace_all(r"[\W_]+", " ")
    patterns = sorted(_patterns(), key=lambda pair: pair[0] in allow)
    found = [pl.when(words.str.contains(words_of)).then(pl.lit(g)) for g, words_of in patterns]
    frame = pl.Series("text", map(plain, texts), pl.String).to_frame()
    return frame.select(pl.coalesce(found)).to_series().to_list()


def plain(text: str) -> str:
    """The text in lower case and without accents, as the sensitive words are listed."""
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


def make_page(
    title: str,
    text: str = "",
    *,
    url: str | None = None,
    time: float | None = None,
    encoder: EncoderLike = None,
) -> Page:
    """One page, from its title and any of its text. `encoder` is the one that built the index.

    `url` helps to judge the genre. `time` is in seconds since 1970, and is now by default.
    """
    title = " ".join(title.split())
    if not title:
        raise InputError("the page has no title; give one, since it explains the ads that follow")
    address = pl.Series([url], dtype=pl.String)
    place = addresses.hosts(address).select("host", path=addresses.path(pl.lit(address)))
    host, path = place.row(0)
    genres = Genres()
    by_site = genres.of(place)[0] if host else OTHER
    [genre] = page_genres([by_site], [title], [path])
    if genre not in SENSITIVE and text.strip():
        [by_text] = genres.of_texts([f"{title} {text}"])
        genre = by_text if by_text in SENSITIVE else genre
    model = load_encoder(encoder)
    [vector] = model.encode([f"{without_site(title, host or '')} {text}"])
    when = clock.time() if time is None else time
    return Page(vector, genre, title, when, model.fingerprint, baseline_of(model))


def baseline_of(encoder: Encoder) -> float:
    """The cosine of unrelated texts, to a tenth. Some models put it as high as 0.7."""
    vectors = encoder.encode(_UNRELATED)
    cosines = (vectors @ vectors.T)[np.triu_indices(len(vectors), 1)]
    return round(min(max(float(cosines.mean()), 0.0), 0.9), 1)


def page_genres(
    by_site: Sequence[str],
    titles: Sequence[str],
    paths: Sequence[str | None],
    allow: Collection[str] = (),
) -> list[str]:
    """The genre of each page, given its site's. Of sensitive ones, one not allowed comes first."""
    by_title = Genres().of_texts(titles)
    by_words = sensitive_genres(
        [f"{t} {path_words(p)}" for t, p in zip(titles, paths, strict=True)], allow
    )
    return list(map(partial(_genre, allow), by_site, by_title, by_words, titles, paths))


def _genre(
    allow: Collection[str],
    by_site: str,
    by_title: str,
    by_words: str | None,
    title: str,
    path: str | None,
) -> str:
    if by_site in NO_INTEREST:
        return by_site
    if _SEARCH_PATH.match(path or ""):
        return "search"
    for genre, pattern in _CHORE_TITLES.items():
        if pattern.search(title):
            return genre
    for sign in sorted([by_site, by_title, by_words], key=lambda sign: sign in allow):
        if sign and sign in SENSITIVE:
            return sign
    # By meaning alone, a fitness tracker would pass for infrastructure.
    return by_site if by_title in (OTHER, "infrastructure") else by_title


def without_site(title: str, host: str, usual_ending: str | None = None) -> str:
    """A title without its site's name, which would make all the site's pages look alike."""
    parts, name = _SEPARATOR.split(title), _letters(split_host(host).name)

    def names_site(part: str) -> bool:
        letters = _letters(part)
        shorter, longer = sorted([name, letters], key=len)
        return len(shorter) > 2 and shorter in longer and len(longer) <= len(shorter) + 10

    if len(parts) > 1 and (parts[-1] == usual_ending or names_site(parts[-1])):
        parts.pop()
    elif len(parts) > 1 and names_site(parts[0]):
        parts.pop(0)
    return " ".join(parts)


def title_ending(title: str) -> str | None:
    """The "Daily News" of "Rain on the way | Daily News"."""
    *start, ending = _SEPARATOR.split(title)
    return ending if start else None


def path_words(path: str | None) -> str:
    """The words of a path, without its numbers and codes."""
    words = _PATH_TOKEN.findall(unquote(path or "").replace("_", " ").lower())
    return " ".join(word for word in words if word not in _PATH_FILLER)


def host_words(host: str) -> str:
    return " ".join(_WORD.findall(in_own_script(split_host(host).name)))


def _letters(text: str) -> str:
    return re.sub(r"[\W_]", "", plain(text))
