"""Make the tag that tells the browser slot what a page is about."""

from collections.abc import Sequence
from html import escape
from typing import Literal, NamedTuple

from nearveil.ads.page import Page, tag_attributes
from nearveil.advertising.judging.genres import SUMMARY_CHARACTERS
from nearveil.advertising.pages import Article, make_pages
from nearveil.errors import InputError
from nearveil.tags.document import Document, put_tag, read_document
from nearveil.text import Encoder, EncoderLike, load_encoder
from nearveil.visits.genres import DEFAULT_GENRES, NO_INTEREST, SENSITIVE
from nearveil.visits.genres.names import genre_name

AUTO = "auto"
"""The genre to give in order to discard one that was set by hand, and judge the page again."""

LEFT_OUT = (*SENSITIVE, *NO_INTEREST)
"""The genres that add no interest."""

_GUESS = "data-guess"
"""The attribute that records the judged genre. If `data-genre` differs, it was set by hand."""

Origin = Literal["judged", "given", "old tag"]


class Tag(NamedTuple):
    """A page's `meta` element, and the genre in it."""

    genre: str
    origin: Origin
    """Where the genre came from. "old tag" means an existing tag that has no `data-guess`."""
    html: str


def page_tag(
    title: str,
    text: str = "",
    *,
    url: str | None = None,
    genre: str | None = None,
    encoder: EncoderLike = None,
) -> str:
    """Return a `meta` element for a page's head, with the page's title, genre and vector.

    Args:
        title: The page's title. Readers see it as the reason for an ad.
        text: The page's text. Its start is encoded with the title, and it helps to judge the genre.
        url: The page's address, which also helps to judge the genre.
        genre: The genre, if you know it. Sensitive ones, search, mail and login add no interest.
        encoder: The text model that built the broker's index, if not the default.
    """
    return _tag(Document(Article(title, text, text, url), None), genre, encoder)


def with_tag(html: str, *, genre: str | None = None, encoder: EncoderLike = None) -> str:
    """Return the HTML with its tag added or updated. A genre that was set by hand is kept."""
    document = read_document(html)
    return put_tag(html, _tag(document, genre, encoder), document.old_tag is not None)


def _tag(document: Document, genre: str | None, encoder: EncoderLike) -> str:
    [tag] = make_tags([document], [checked_genre(genre)], load_encoder(encoder))
    return tag.html


def checked_genre(genre: str | None) -> str | None:
    """Normalise a genre and refuse an unknown one, which could be a misspelt sensitive genre."""
    if genre is not None and genre_name(genre) not in (*DEFAULT_GENRES, AUTO):
        raise InputError(
            f"there is no genre {genre!r:.40}; choose from {', '.join(DEFAULT_GENRES)}, or {AUTO}"
        )
    return genre and genre_name(genre)


def kept_genre(document: Document) -> tuple[str | None, Origin]:
    """Return the genre that must be kept from a page's existing tag, if any, and its origin."""
    old = document.old_tag or {}
    genre = genre_name(old.get("data-genre", ""))
    if _GUESS not in old:  # It may have been set by hand, so it stays if it protects readers.
        return (genre, "old tag") if genre in LEFT_OUT else (None, "judged")
    if genre in ("", old[_GUESS]):
        return None, "judged"
    return checked_genre(genre), "given"


def make_tags(
    documents: Sequence[Document], genres: Sequence[str | None], encoder: Encoder
) -> list[Tag]:
    """Make the tags of many pages. Each page's entry in `genres` is a genre, AUTO or None."""
    articles, origins = [], []
    for document, given in zip(documents, genres, strict=True):
        genre, origin = (given, "given") if given else kept_genre(document)
        genre, origin = (None, "judged") if genre == AUTO else (genre, origin)
        article = document.article
        # The vectors of long texts are all somewhat alike, which would merge a reader's interests.
        summary = " ".join(article.summary.split(maxsplit=SUMMARY_CHARACTERS))[:SUMMARY_CHARACTERS]
        articles.append(article._replace(summary=summary, genre=genre or article.genre))
        origins.append(origin)
    return list(map(_finished, make_pages(articles, encoder), origins))


def _finished(page: Page, origin: Origin) -> Tag:
    attributes = tag_attributes(page)
    if origin != "old tag":
        attributes[_GUESS] = page.genre if origin == "judged" else ""
    return Tag(page.genre, origin, _element(attributes))


def _element(attributes: dict[str, str]) -> str:
    """Write the `meta` element in ASCII, so that it suits a page in any encoding."""
    values = " ".join(f'{name}="{escape(value)}"' for name, value in attributes.items())
    return f"<meta {values}>".encode("ascii", "xmlcharrefreplace").decode()
