"""Read the text of an HTML page, and put a tag into it without changing anything else."""

from contextlib import suppress
from html.parser import HTMLParser
from typing import NamedTuple

from selectolax.lexbor import LexborHTMLParser, LexborNode

from nearveil.ads.page import NAME
from nearveil.advertising.pages import Article

_HEADING = "main h1, article h1"
_PASSWORD = "main input[type=password i], article input[type=password i]"
_FURNITURE = ["nav", "aside", "footer", "script", "style", "template", "svg", "nearveil-slot"]
_BLOCKS = "p, br, li, div, td, h1, h2, h3"
_HEAD = {"html", "head", "title", "meta", "link", "base", "style", "script", "noscript"}


class Document(NamedTuple):
    """A parsed HTML page."""

    article: Article
    old_tag: dict[str, str] | None
    """The attributes of the tag that the page has already."""


def read_document(html: str | bytes) -> Document:
    """Parse a page. Bytes are read in the encoding that the page declares, or else as UTF-8."""
    page = LexborHTMLParser(html, encoding=True)
    metas: dict[str, dict[str, str]] = {}
    for meta in page.tags("meta"):
        values = {name: value or "" for name, value in meta.attributes.items()}
        metas.setdefault((values.get("name") or values.get("property", "")).lower(), values)
    said = {name: values.get("content", "").strip() for name, values in metas.items()}
    page.strip_tags(_FURNITURE)
    for block in page.css(_BLOCKS):
        block.insert_before(" ")
    heading = _text(page.css_first(_HEADING))
    title = heading or said.get("og:title") or _text(page.css_first("title"))
    is_login = page.css_first(_PASSWORD) is not None
    url = _attribute(page.css_first("link[rel=canonical i]"), "href") or said.get("og:url")
    language = _attribute(page.root, "lang")
    for part in reversed(page.css(f"title, header, {_HEADING}")):
        part.decompose()
    contents = page.css("main") or page.css("article")
    body = " ".join(map(_text, contents)).strip() or _text(page.body)
    summary = said.get("description") or said.get("og:description") or body
    genre = "login" if is_login else None
    return Document(Article(title, summary, body, url or None, language, genre), metas.get(NAME))


def put_tag(html: str, tag: str, has_old_tag: bool) -> str:
    """Return the page with `tag` in place of its old one, or else added to its head."""
    finder = _PlaceFinder(html, has_old_tag)
    with suppress(_Found):
        # A browser takes any "<![" for a comment, where Python's parser may raise.
        finder.feed(html.replace("<![", "<!_"))
    return html[: finder.place.start] + tag + html[finder.place.stop :]


def put_tag_in_bytes(html: bytes, tag: str, has_old_tag: bool) -> bytes:
    # Markup is ASCII in every encoding of the web but UTF-16, and Latin-1 keeps all other bytes.
    codec = {b"\xff\xfe": "utf-16-le", b"\xfe\xff": "utf-16-be"}.get(html[:2], "latin-1")
    whole = len(html) - len(html) % len(" ".encode(codec))
    text = put_tag(html[:whole].decode(codec, "surrogatepass"), tag, has_old_tag)
    return text.encode(codec, "surrogatepass") + html[whole:]


def _text(node: LexborNode | None) -> str:
    return node.text().strip() if node else ""


def _attribute(node: LexborNode | None, name: str) -> str:
    return (node.attributes.get(name) if node else None) or ""


class _Found(Exception):
    """Raised to stop the parser once the tag's place is known."""


class _PlaceFinder(HTMLParser):
    """Finds where a tag belongs. The parser that reads the words does not report positions.

    A new tag follows the title and the charset, which browsers seek only in the first 1,024 bytes.
    """

    def __init__(self, html: str, has_old_tag: bool) -> None:
        super().__init__()
        self._html, self._has_old_tag = html, has_old_tag
        self.place = slice(0, 0)

    def handle_starttag(self, tag: str, attrs: list[tuple[str, str | None]]) -> None:
        values, length = dict(attrs), len(self.get_starttag_text() or "")
        if tag == "meta" and (values.get("name") or "").lower() == NAME:
            self.place = slice(self._start, self._start + length)
            raise _Found
        is_charset = "charset" in values or "charset" in (values.get("content") or "").lower()
        if tag == "head" or (tag == "meta" and is_charset):
            self._insert_at(self._start + length)
        elif tag not in _HEAD and not self._has_old_tag:
            self._insert_at(self.place.stop or self._start)
            raise _Found

    def handle_endtag(self, tag: str) -> None:
        if tag == "title":
            self._insert_at(self._html.index(">", self._start) + 1)

    def _insert_at(self, place: int) -> None:
        self.place = slice(place, place)

    @property
    def _start(self) -> int:
        line, column = self.getpos()
        return len(self._html) - len(self._html.split("\n", line - 1)[-1]) + column
