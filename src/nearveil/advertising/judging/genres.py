"""Decide the genre of a page, from its site, its address and its words.

Any one sign makes a page sensitive. Leaving out a harmless page costs little, and an ad that gives
away an illness costs much. For the same reason, a page that cannot be judged is left out.
"""

import re
from collections.abc import Callable, Collection, Sequence
from functools import cache, partial
from itertools import chain
from typing import NamedTuple

import numpy as np

from nearveil.advertising.judging.english import Scores, english_scores
from nearveil.advertising.judging.languages import ENGLISH, declared_language, knows, languages_of
from nearveil.advertising.judging.multilingual import multilingual_scores
from nearveil.advertising.page_words import path_words
from nearveil.text import Encoder
from nearveil.visits.genres import NO_INTEREST, OTHER, SENSITIVE, Genres

UNJUDGED = "unjudged"
"""The genre of a page in a language that cannot be judged."""

SUMMARY_CHARACTERS = 200
_BODY_CHARACTERS = 4_000
_PASSAGE = re.compile(r"\S.{0,119}(?!\S)|\S{1,120}")
_PASSAGES = 6
_MARGIN = 0.8
"""How much higher than a title any other text must score. Each would add false alarms otherwise."""

_SEARCH_PATH = re.compile(
    r"(?i)^(?:/[a-z-]{2,5})?/(?:s|sch|search|results|suche|recherche)(?:[/.]|$)"
)
_CHORE_TITLES = {
    "search": re.compile(
        r"(?i)\bsearch results?\b|^(?:results for|search:)|[-|] (?:\w+ search|searx\w*)$"
    ),
    "mail": re.compile(r"(?i)^(?:inbox\b|(?:sent items|drafts)(?! \w))|[\w.+-]@[\w-]+\.\w"),
    "login": re.compile(
        r"(?i)(?<![\w-])(?:log|sign)(?:-?(?:in|out)\b| (?:in|out)(?: to\b| or\b|(?! ?\w)))"
        r"|(?:^|\W |please )(?:log|sign) (?:in|out)\b|\b(?:reset|forgot) (?:\w+ )?password"
    ),
    "infrastructure": re.compile(
        r"(?i)^(?:just a moment|attention required|access denied|loading|redirecting|new tab"
        r"|untitled|error)\W*(?:cloudflare)?$|^(?:error )?[45]\d\d\W+(?:not|forb|bad|serv|inter)"
        r"|\bpage not found\b"
    ),
}
_CHORE_WORDS = 2
"""A title this short, such as "Anmelden", can mark a search, mail or login page by its meaning."""


class Signs(NamedTuple):
    """All that is known of one page."""

    title: str
    by_site: str = OTHER
    """The genre of its site."""
    path: str | None = None
    summary: str = ""
    body: str = ""
    language: str = ""
    """The language that the page declares."""

    @property
    def opening(self) -> str:
        """The title and the start of the summary."""
        return f"{self.title} {self.summary[:SUMMARY_CHARACTERS]}"


def page_genres(pages: Sequence[Signs], encoder: Encoder, allow: Collection[str] = ()) -> list[str]:
    """Return each page's genre. If several sensitive ones fit, one outside `allow` is chosen."""
    if not pages:
        return []
    languages, is_known = list(map(_languages, pages)), cache(partial(knows, encoder))
    english = [row for row, some in enumerate(languages) if some == {ENGLISH}]
    known = [
        row
        for row, some in enumerate(languages)
        if ENGLISH not in some and any(map(is_known, some))
    ]
    scores = np.full((len(pages), len(SENSITIVE)), np.nan, np.float32)
    for rows, judge in (
        (english, english_scores),
        (known, partial(multilingual_scores, encoder=encoder)),
    ):
        if rows:
            scores[rows] = _scores([pages[row] for row in rows], judge)
    by_meaning = Genres().of_texts([page.opening for page in pages])
    return list(map(partial(_genre, allow), pages, scores, by_meaning))


def _languages(page: Signs) -> set[str]:
    # Site templates declare English whatever the text is, so only another language is trusted.
    if (declared := declared_language(page.language)) not in ("", ENGLISH):
        return {declared}
    # The summary tells more than a short title, but an English one does not excuse a foreign title.
    if page.summary and (by_both := languages_of(page.opening)) != {ENGLISH}:
        return by_both
    return languages_of(page.title)


def _scores(pages: Sequence[Signs], judge: Callable[[Sequence[str]], Scores]) -> Scores:
    """Score each page by its title, summary, path and body, and return the highest scores."""
    scores = judge([page.title for page in pages])
    others = [[page.summary[:SUMMARY_CHARACTERS], *_sections(page.path)] for page in pages]
    for row, some in _of_each(others, judge):
        scores[row] = np.maximum(scores[row], some.max(axis=0) - _MARGIN)
    # One passing mention does not make an article sensitive, but a third of its passages do.
    for row, some in _of_each([_passages(page.body) for page in pages], judge):
        scores[row] = np.maximum(scores[row], np.sort(some, axis=0)[len(some) * 2 // 3] - _MARGIN)
    return scores


def _of_each(
    texts: list[list[str]], judge: Callable[[Sequence[str]], Scores]
) -> list[tuple[int, Scores]]:
    """Score all pages' texts in one call. Return the row and scores of each page that has any."""
    filled = {row: kept for row, some in enumerate(texts) if (kept := list(filter(None, some)))}
    if not filled:
        return []
    ends = np.cumsum([len(some) for some in filled.values()])
    return list(zip(filled, np.split(judge([*chain(*filled.values())]), ends[:-1]), strict=True))


def _sections(path: str | None) -> list[str]:
    return [path_words(section) for section in (path or "").split("/")]


def _passages(body: str) -> list[str]:
    """Return a few short passages, spread over the start of a text."""
    passages = _PASSAGE.findall(" ".join(body[: 4 * _BODY_CHARACTERS].split())[:_BODY_CHARACTERS])
    return passages[:: max(-(-len(passages) // _PASSAGES), 1)]


def _genre(allow: Collection[str], page: Signs, scores: Scores, by_meaning: str) -> str:
    if page.by_site in NO_INTEREST:
        return page.by_site
    if _SEARCH_PATH.match(page.path or ""):
        return "search"
    for genre, pattern in _CHORE_TITLES.items():
        if pattern.search(page.title):
            return genre
    ranked = sorted(zip(scores.tolist(), SENSITIVE, strict=True), reverse=True)
    signs = [page.by_site] * (page.by_site in SENSITIVE)
    # The genres share a part of their scores, so only those near the highest are meant.
    signs += [genre for score, genre in ranked if score > max(0, ranked[0][0] / 2)]
    if forbidden := [genre for genre in signs if genre not in allow]:
        return forbidden[0]
    if np.isnan(scores[0]):
        return UNJUDGED
    if signs:
        return signs[0]
    if by_meaning in ("search", "mail", "login") and len(page.title.split()) <= _CHORE_WORDS:
        return by_meaning
    return page.by_site if by_meaning in (OTHER, *NO_INTEREST, *SENSITIVE) else by_meaning
