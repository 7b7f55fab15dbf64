"""Compute a page's vector and genre from its words."""

import time as clock
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import polars as pl

from nearveil.ads.page import Page
from nearveil.advertising.judging.genres import UNJUDGED, Signs, page_genres
from nearveil.advertising.page_words import without_site
from nearveil.errors import InputError
from nearveil.text import Encoder, EncoderLike, load_encoder
from nearveil.visits import addresses
from nearveil.visits.genres import OTHER, Genres

_UNRELATED = (
    *("Flights to Lisbon", "Oak dining table", "Learn Python in a week", "Cup final highlights"),
    *("Tomato soup recipe", "Used cars for sale", "A history of Japan", "Wireless headphones"),
)


class Article(NamedTuple):
    """The text of a page, and whatever else its publisher says about it."""

    title: str
    summary: str = ""
    """The text that is encoded together with the title."""
    body: str = ""
    url: str | None = None
    language: str = ""
    genre: str | None = None
    """The genre, if the publisher has given it. Otherwise it is judged."""


def make_page(
    title: str,
    text: str = "",
    *,
    url: str | None = None,
    time: float | None = None,
    encoder: EncoderLike = None,
) -> Page:
    """Make a page for `Profile.read`. `encoder` must be the one that built the index.

    `url` helps to judge the genre. `time` is in seconds since 1970, and is now by default. A page
    in a language that cannot be judged gets the genre "unjudged", and adds no interest.
    """
    [page] = make_pages([Article(title, text, text, url)], load_encoder(encoder), time)
    return page


def make_pages(
    articles: Sequence[Article], encoder: Encoder, time: float | None = None
) -> list[Page]:
    """Make many pages in one batch, which is far quicker than calling `make_page` for each."""
    titles = [" ".join(article.title.split()) for article in articles]
    if not all(titles):
        raise InputError("the page has no title; give one, since it explains the ads that follow")
    urls = pl.Series([article.url for article in articles], dtype=pl.String)
    places = addresses.hosts(urls).select("host", path=addresses.paths(urls))
    sited = places.with_row_index().filter(pl.col("host") != "")
    by_site = dict(zip(sited["index"], Genres().of(sited), strict=True))
    signs = [
        Signs(title, by_site.get(row, OTHER), path, one.summary, one.body, one.language)
        for row, (one, title, path) in enumerate(zip(articles, titles, places["path"], strict=True))
        if one.genre is None
    ]
    judged = iter(page_genres(signs, encoder))
    genres = [article.genre or next(judged) for article in articles]
    texts = [
        f"{without_site(title, host or '')} {article.summary}"
        for article, title, host in zip(articles, titles, places["host"], strict=True)
    ]
    when = clock.time() if time is None else time
    return encoded_pages(texts, genres, titles, [when] * len(titles), encoder)


def encoded_pages(
    texts: Sequence[str],
    genres: Sequence[str],
    labels: Sequence[str],
    times: Sequence[float],
    encoder: Encoder,
) -> list[Page]:
    """Encode the texts into pages. An unjudged page gets a zero vector, which profiles ignore."""
    pairs = zip(texts, genres, strict=True)
    vectors = encoder.encode(["" if genre == UNJUDGED else text for text, genre in pairs])
    baseline = _baseline_of(encoder)
    return [
        Page(*fields, encoder.fingerprint, baseline)
        for fields in zip(vectors, genres, labels, times, strict=True)
    ]


def _baseline_of(encoder: Encoder) -> float:
    """Measure the cosine of unrelated texts, to a tenth. Some models put it as high as 0.7."""
    vectors = encoder.encode(_UNRELATED)
    cosines = (vectors @ vectors.T)[np.triu_indices(len(vectors), 1)]
    return round(min(max(float(cosines.mean()), 0.0), 0.9), 1)
