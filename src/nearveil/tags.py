"""Make the tag that tells the browser slot what a page is about."""

import re
from collections import Counter, defaultdict
from dataclasses import replace
from html import escape
from html.parser import HTMLParser

from nearveil.ads.page import NAME, tag_attributes
from nearveil.advertising import Page, make_page
from nearveil.errors import InputError
from nearveil.text import EncoderLike, load_encoder
from nearveil.visits.genres import DEFAULT_GENRES, SENSITIVE
from nearveil.visits.genres.names import genre_name

# The vectors of long texts are all somewhat alike, which would merge a reader's interests.
_SUMMARY_CHARACTERS = 200
_GENRE_CHARACTERS = 4_000

_CONTENT = {"main", "article"}
_FURNITURE = {"nav", "aside", "footer", "script", "style", "template", "svg", "nearveil-slot"}


def page_tag(
    title: str,
    text: str = "",
    *,
    url: str | None = None,
    genre: str | None = None,
    encoder: EncoderLike = None,
) -> str:
    """A `meta` element for a page's head, with the page's title, genre and vector.

    Args:
        title: Readers see it as the reason for an ad.
        text: Its opening joins the title in the vector. The rest helps to judge the genre.
        url: The page's address, which also helps to judge the genre.
        genre: The genre, if you know it. Sensitive ones, search, mail and login add no interest.
        encoder: The text model that built the broker's index, if not the default.
    """
    return _tag(title, text, text, url, genre, encoder)


def with_tag(html: str, *, genre: str | None = None, encoder: EncoderLike = None) -> str:
    """A page with its tag added or renewed. Nothing else in it changes."""
    page = _Document(html)
    tag = page.tag(genre, encoder)
    if page.old_tag:
        return html[: page.old_tag.start] + tag + html[page.old_tag.stop :]
    if page.title_end is None:
        raise InputError("the page has no <title> to put the tag after; add one")
    return html[: page.title_end] + tag + html[page.title_end :]


def tag_of(html: str, *, genre: str | None = None, encoder: EncoderLike = None) -> str:
    """The tag for a page of HTML, from its heading, its description and its paragraphs."""
    return _Document(html).tag(genre, encoder)


def _tag(
    title: str, summary: str, text: str, url: str | None, genre: str | None, encoder: EncoderLike
) -> str:
    if genre is not None and genre_name(genre) not in DEFAULT_GENRES:
        # A misspelt sensitive genre would count as an interest.
        raise InputError(
            f"there is no genre {genre!r:.40}; choose from {', '.join(DEFAULT_GENRES)}"
        )
    model = load_encoder(encoder)
    page = make_page(title, _opening(summary, _SUMMARY_CHARACTERS), url=url, encoder=model)
    if genre is None and page.genre not in SENSITIVE:
        genre = make_page(title, _opening(text, _GENRE_CHARACTERS), url=url, encoder=model).genre
    return write_tag(replace(page, genre=genre_name(genre or page.genre)))


def write_tag(page: Page) -> str:
    """The tag for a vector of your own. It is in ASCII, so it suits a page in any encoding."""
    values = " ".join(f'{name}="{escape(value)}"' for name, value in tag_attributes(page).items())
    return f"<meta {values}>".encode("ascii", "xmlcharrefreplace").decode()


def _opening(text: str, characters: int) -> str:
    return " ".join(text.split())[:characters]


class _Document(HTMLParser):
    """The words of a page, and where its tag belongs."""

    def __init__(self, html: str) -> None:
        super().__init__()
        self._html = html
        self._line_starts = [0, *(line.end() for line in re.finditer("\n", html))]
        self._open: Counter[str] = Counter()
        self._texts: defaultdict[str, str] = defaultdict(str)
        self._asks_for_password = False
        self.old_tag: slice | None = None
        self.title_end: int | None = None
        self.feed(html)
        self.close()

    def tag(self, genre: str | None, encoder: EncoderLike) -> str:
        title = self._first("heading", "og:title", "title")
        text = self._first("content", "body")
        summary = self._first("description", "og:description") or text
        genre = "login" if genre is None and self._asks_for_password else genre
        url = self._first("canonical", "og:url") or None
        return _tag(title, summary, f"{self._texts['title']} {summary} {text}", url, genre, encoder)

    def handle_starttag(self, tag: str, attrs: list[tuple[str, str | None]]) -> None:
        values = {name: value or "" for name, value in attrs}
        name = (values.get("name") or values.get("property", "")).lower()
        if tag == "meta" and name == NAME:
            self.old_tag = slice(self._place, self._place + len(self.get_starttag_text() or ""))
        elif tag == "meta" and name in ("description", "og:description", "og:title", "og:url"):
            self._texts[name] = values.get("content", "")
        elif tag == "link" and values.get("rel", "").lower() == "canonical":
            self._texts["canonical"] = values.get("href", "")
        elif tag == "input" and values.get("type", "").lower() == "password":
            self._asks_for_password |= self._inside(_CONTENT) and not self._inside(_FURNITURE)
        self._open[tag] += 1
        if tag in ("p", "br", "li", "div", "td", "h1", "h2", "h3"):
            self.handle_data(" ")

    def handle_endtag(self, tag: str) -> None:
        if tag == "title" and self.title_end is None and not self._inside(_FURNITURE):
            self.title_end = self._html.index(">", self._place) + 1
        self._open[tag] = max(self._open[tag] - 1, 0)

    def handle_data(self, data: str) -> None:
        if self._inside(_FURNITURE):
            return
        if self._open["title"]:
            self._texts["title"] += data
        elif self._open["h1"] and self._inside(_CONTENT):
            self._texts["heading"] += data
        elif not self._open["header"]:
            self._texts["content" if self._inside(_CONTENT) else "body"] += data

    @property
    def _place(self) -> int:
        line, column = self.getpos()
        return self._line_starts[line - 1] + column

    def _inside(self, tags: set[str]) -> bool:
        return any(self._open[tag] for tag in tags)

    def _first(self, *kinds: str) -> str:
        return next((text for kind in kinds if (text := self._texts[kind].strip())), "")
