"""Split a document into sections, each with its headings and its paragraphs of plain text."""

import re
from collections.abc import Iterator
from dataclasses import dataclass, field

from markdown_it import MarkdownIt
from selectolax.lexbor import LexborHTMLParser, LexborNode

_MARKDOWN = MarkdownIt("commonmark").enable(["table", "strikethrough"])
_FRONT_MATTER = re.compile(r"\A(---|\+\+\+)[ \t]*\n(?=[\w#])(.*?)\n\1[ \t]*(?:\n|\Z)", re.DOTALL)
_TITLE = re.compile(r"^title *[:=](.*)", re.MULTILINE)
_BLANK_LINE = re.compile(r"\n[^\S\n]*\n")

_LEVELS = {f"h{level}": level for level in range(1, 7)}
_BLOCKS = {
    *("address", "article", "aside", "blockquote", "caption", "dd", "details", "div", "dl", "dt"),
    *("fieldset", "figcaption", "figure", "footer", "form", "header", "hr", "li", "main", "ol"),
    *("p", "pre", "section", "summary", "table", "tr", "ul"),
}
_GAPS = {"br", "td", "th"}
_NOT_TEXT = {
    *("script", "style", "template", "noscript", "svg", "canvas", "iframe", "object", "audio"),
    *("video", "nav", "search", "dialog", "select", "textarea", "title"),
}
_FURNITURE_ROLES = {"navigation", "banner", "contentinfo", "complementary", "search", "menu"}
# By the HTML standard these belong to the site, unless they are inside the page's own content.
_SITE_PARTS, _CONTENT = {"header", "footer", "aside"}, {"main", "article", "section"}
_FURNITURE_NAMES = {"nav", "navbar", "navigation", "breadcrumb", "breadcrumbs", "headerlink"}


@dataclass(frozen=True)
class Section:
    headings: tuple[str, ...]
    """The headings that the section lies under, outermost first and its own last."""
    paragraphs: list[str] = field(default_factory=list)


def text_sections(text: str) -> list[Section]:
    return [Section((), [" ".join(one.split()) for one in _BLANK_LINE.split(text) if one.strip()])]


def markdown_sections(text: str) -> list[Section]:
    """Return the sections of Markdown. It is rendered first, because it may contain HTML."""
    title = None
    if front := _FRONT_MATTER.match(text):
        text, title = text[front.end() :], _TITLE.search(front[2])
    page = LexborHTMLParser(f"<main>{_MARKDOWN.render(text)}")
    return _sections(page.body, title[1].strip(" \t\"'") if title else "")


def html_sections(html: bytes) -> list[Section]:
    page = LexborHTMLParser(html, encoding=True, scripting=True)
    title, main = page.css_first("head > title"), page.css_first("main:not([hidden]), [role=main]")
    return _sections(main or page.body, " ".join(title.text().split()) if title else "")


def _sections(root: LexborNode | None, title: str) -> list[Section]:
    """Return a page's sections. The title serves as the top heading until the first h1."""
    headings = {1: title} if title else {}
    sections = [Section((*headings.values(),))]
    for level, text in _blocks(root) if root else ():
        if level:
            headings = {at: above for at, above in headings.items() if at < level} | {level: text}
            sections.append(Section((*headings.values(),)))
        else:
            sections[-1].paragraphs.append(text)
    return sections


def _blocks(root: LexborNode) -> Iterator[tuple[int, str]]:
    """Yield each block of text with its heading level, or 0 for a paragraph.

    Code keeps its lines.
    """
    pieces: list[str] = []
    level = preformatted = 0
    for tag, step, text in _events(root):
        if tag in _LEVELS or (tag in _BLOCKS and not level) or not (tag or text):
            run, pieces = "".join(pieces), []
            if run.strip():
                yield (
                    level,
                    run.strip("\n") if preformatted and not level else " ".join(run.split()),
                )
            level = _LEVELS.get(tag, 0) if step > 0 else 0
        preformatted += step * (tag == "pre")
        pieces.append("\n" if tag in _GAPS and step > 0 else text)


def _events(root: LexborNode) -> Iterator[tuple[str, int, str]]:
    """Walk a page without recursion, since a page may nest deeper than Python's stack.

    It yields (tag, 1, "") as a tag opens, (tag, -1, "") as it closes and ("", 0, text) for text.
    The last event is ("", 0, "").
    """
    waiting: list[LexborNode | str] = [*reversed([*root.iter(include_text=True)])]
    in_content = int(root.tag != "body")
    while waiting:
        node = waiting.pop()
        if isinstance(node, str):
            in_content -= node in _CONTENT
            yield node, -1, ""
        elif node.is_text_node:
            if text := node.text_content:
                yield "", 0, text
        elif node.is_element_node and not _is_furniture(node, in_content > 0):
            tag = node.tag or ""
            in_content += tag in _CONTENT
            yield tag, 1, ""
            waiting += [tag, *reversed([*node.iter(include_text=True)])]
    yield "", 0, ""


def _is_furniture(node: LexborNode, in_content: bool) -> bool:
    """Whether an element is hidden, or is part of the site around the content, such as a menu."""
    given = node.attributes
    # Inside the content, an id is usually a heading's own words, as in "Navigation".
    names = f"{given.get('class') or ''} {'' if in_content else given.get('id') or ''}"
    return (
        node.tag in _NOT_TEXT
        or (node.tag in _SITE_PARTS and not in_content)
        or ("hidden" in given and given["hidden"] != "until-found")
        or given.get("aria-hidden") == "true"
        or given.get("role") in _FURNITURE_ROLES
        or (node.tag not in _LEVELS and not _FURNITURE_NAMES.isdisjoint(names.lower().split()))
    )
