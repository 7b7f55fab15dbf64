"""Remove HTML, shortcodes and escaped line breaks from the text that is searched."""

import html
import re
from html.entities import html5

import polars as pl

_ENTITY = re.compile(r"&#?\w+;")
# Prose has angle brackets too, as in Vec<String>, but it does not close them or set attributes.
_IS_HTML = re.compile(
    r"</[a-z][\w:-]*\s*>|<(?:[bh]r|p|li)\s*>(?! (?:tag|element))|<!--|<!doctype"
    r"|<[a-z][\w:-]*(?:\s*/|\s+[\w:-]+\s*=[^<>]*)>",
    re.IGNORECASE,
)
_USUAL = (
    "[bh]r|p|li|t[dhr]|d[dlt]|[ou]l|div|span|[abiu]|strong|em|h[1-6]|img|table|tbody|thead|font"
)
_USUAL_TAG = rf"""</?(?:{_USUAL})(?:\s+[\w-]+="[^"]*")*\s*/?>"""
_WHOLE_ENTITY = r"&(?:[a-zA-Z][a-zA-Z0-9]{1,31}|#[0-9]{1,7}|#[xX][0-9a-fA-F]{1,6});"
_BARE_TAG = re.compile(rf"<(?!(?:{_USUAL})\s*>)([a-z][\w:-]*+)[\w:.@&;, -]*+>", re.IGNORECASE)
_END_TAG = re.compile(r"</([\w:-]+)")
_UNSEEN = ["style", "script", "template", "noscript", "svg", "xml"]
_UNCLOSED = re.compile(r"<(?=[a-z][^<>=]*+(?:<|$))", re.IGNORECASE)
_SEEN_TAG = re.compile(rf"</?(?!{'|'.join(_UNSEEN)})[a-z][^<>]*+>", re.IGNORECASE)
_MOST_TAGS = 5_000
# Page builders' shortcodes, as in [row width="2"]...[/row], and directives such as {{media url=a}}.
_WITH_SETTINGS = r"\[[a-z][\w-]* +[\w-]+=[^\[\]]*\]|\{\{[a-z]+ +[\w-]+=[^{}]*\}\}"
_CLOSING = r"\[/([a-z][\w-]*)\]"
_SHORTCODE = f"{_WITH_SETTINGS}|{_CLOSING}"
_ANY_SHORTCODE = re.compile(rf"{_WITH_SETTINGS}|\[/?([a-z][\w-]*)\]")
_GAP = r"\s{2,}|[\s\x1c-\x1f&&[^ ]]"
_ESCAPED_BREAK = r"(?:\\[rnt])+"
# A path, a formula or a program keeps them. A break is \n or \r\n, so \rho and \theta are words.
_OWN_BACKSLASH = r"\\[^rnt,]|\\[rt][a-z]|\b[A-Z]:\\|\n"
_UNTIDY = r"[\\<&\[{]|[\s\x1c-\x1f&&[^ ]]|  |^ | $"


def plain_words(cells: pl.Series) -> pl.Series:
    """Return each cell's words with one space between them, or null if it has none."""
    if len(rows := cells.str.contains(_UNTIDY).arg_true()):
        cells = cells.clone().scatter(rows, _tidied(cells.gather(rows)))
    return cells.replace("", None)


def _tidied(cells: pl.Series) -> pl.Series:
    if cells.str.contains("\\", literal=True).any():
        unescaped = cells.str.replace_all(_ESCAPED_BREAK, " ")
        cells = cells.zip_with(cells.str.contains(_OWN_BACKSLASH).fill_null(True), unescaped)
    if len(rows := cells.str.contains(_SHORTCODE).arg_true()):
        bare = pl.Series([*map(_without_shortcodes, cells.gather(rows))], dtype=pl.String)
        cells = cells.clone().scatter(rows, bare)
    if len(rows := cells.str.contains(r"<|&#?\w+;").arg_true()):
        cells = cells.clone().scatter(rows, _all_without_markup(cells.gather(rows)))
    return cells.str.replace_all(_GAP, " ").str.strip_chars()


def _without_shortcodes(text: str) -> str:
    """Remove shortcodes. Brackets with no closing tag or settings, as in [sic], are prose."""
    closed = {name for name in re.findall(_CLOSING, text) if f"[{name}" in text}
    return _ANY_SHORTCODE.sub(
        lambda code: " " if not code[1] or code[1] in closed or "_" in code[1] else code[0], text
    )


def _all_without_markup(cells: pl.Series) -> pl.Series:
    """Remove HTML. A cell with only common tags skips the parser, which is much slower."""
    bare = cells.str.replace_all(_USUAL_TAG, " ")
    entities = _known_entities(bare)
    others = bare.str.replace_many(dict.fromkeys(entities, "")).str.contains(r"<|&[#\w]")
    rows = (others | ~cells.str.contains("</", literal=True)).arg_true()
    hard = cells.gather(rows).to_list()
    known = {text: _without_markup(text) for text in {*hard}}
    parsed = pl.Series([known[text] for text in hard], dtype=pl.String)
    return bare.str.replace_many(entities).scatter(rows, parsed)


def _known_entities(cells: pl.Series) -> dict[str, str]:
    """Map each valid entity in the cells, such as &rsquo;, to its text."""
    found = cells.str.extract_all(_WHOLE_ENTITY).explode().drop_nulls().unique()
    valid = (one for one in ("&amp;", *found) if one[1] == "#" or one[1:] in html5)
    return {entity: text for entity in valid if (text := html.unescape(entity))}


def _without_markup(text: str) -> str:
    if not _IS_HTML.search(text):
        # Feeds escape their HTML even inside CDATA.
        text = _ENTITY.sub(lambda entity: html.unescape(entity[0]), text)
        if not _IS_HTML.search(text):
            return text
    from selectolax.lexbor import LexborHTMLParser

    # A parser would take the String of Vec<String> for an element.
    ended = {*map(str.lower, _END_TAG.findall(text))}
    text = _BARE_TAG.sub(
        lambda tag: tag[0] if tag[1].lower() in ended else f"&lt;{tag[0][1:]}", text
    )
    text = _UNCLOSED.sub("&lt;", text)  # It would also take all that follows x<y for a tag.
    if text.count("<") > _MOST_TAGS:  # Its time grows with the square of their depth.
        text = _SEEN_TAG.sub(" ", text)
    page = LexborHTMLParser(text)
    page.strip_tags(_UNSEEN)
    return page.text(separator=" ")
