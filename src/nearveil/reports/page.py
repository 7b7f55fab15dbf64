"""A report as one HTML file, which has no script and makes no request.

A page fits a phone, and follows the reader's light or dark setting. `charts` makes its charts.
"""

from collections.abc import Iterable, Sequence
from html import escape
from importlib.resources import files
from pathlib import Path

from nearveil.core.files import replacing
from nearveil.reports.pictures import label
from nearveil.reports.tables import ResultTable

_LONGEST_CELL = 80
_PHONE_CHARACTERS = 41
"""The number of characters of a table that fit across a screen 375 px wide, in a wide font."""
_NAME_CHARACTERS = 12
"""The least room that is kept for a row's name, which can wrap."""
_POLICY = "default-src 'none'; style-src 'unsafe-inline'"
_CAUTION = (
    "A score is no proof about a person. Use only logs that you may lawfully use for this purpose. "
    "This page names users, so keep it as private as the log."
)


class HtmlPage:
    """A page that is built from the top down. Every method but `markup` escapes its text."""

    def __init__(
        self, title: str, finding: str | Sequence[str], style: str = "", footer: str = _CAUTION
    ) -> None:
        """Start a page with its main finding, in one paragraph or several. `style` is more CSS."""
        self._title, self._style, self._footer = title, style, footer
        paragraphs = [finding] if isinstance(finding, str) else finding
        self._parts = [_tag("h1", title), '<div class="finding">']
        self._parts += [*(_tag("p", text) for text in paragraphs), "</div>"]

    def section(self, heading: str, *paragraphs: str) -> None:
        self._parts += [_tag("h2", heading), *(_tag("p", text) for text in paragraphs)]

    def facts(self, facts: Iterable[tuple[str, str]]) -> None:
        """Add a list of short names, each beside its value."""
        self._parts.append(f"<dl>{_pairs(facts)}</dl>")

    def terms(self, meanings: Iterable[tuple[str, str]]) -> None:
        """Add a list of terms, each with the sentences that explain it."""
        self._parts.append(f'<dl class="terms">{_pairs(meanings)}</dl>')

    def tiles(self, figures: Iterable[tuple[str, str]]) -> None:
        """Add a row of headline figures, each under its name."""
        tiles = "".join(f"<p>{escape(name)}{_tag('b', value)}</p>" for name, value in figures)
        self._parts.append(f'<div class="tiles">{tiles}</div>')

    def charts(self, charts: Iterable[str], *, small: bool = False) -> None:
        """Add charts side by side where there is room: two to a row, or three if `small`."""
        self._parts.append(f'<div class="charts{" small" * small}">{"".join(charts)}</div>')

    def table(self, table: ResultTable) -> None:
        """Add a table. On a phone, a wide one is rearranged so that every column shows."""
        header = "".join(_tag("th", name, 'scope="col"') for name in table.header)
        self._parts += [f"<table {_phone_layout(table)}>", _tag("caption", table.title)]
        self._parts.append(f"<thead><tr>{header}</tr></thead><tbody>")
        for name, *figures in table.rows:
            first = _tag("th", label(name, _LONGEST_CELL), 'scope="row"')
            self._parts.append(f"<tr>{first}{''.join(map(_cell, table.header[1:], figures))}</tr>")
        self._parts.append("</tbody></table>")

    def markup(self, html: str) -> None:
        """Add HTML unchanged. The caller must escape any text in it."""
        self._parts.append(html)

    def save(self, path: Path) -> None:
        """Write the page to `path`, as a file that only its owner can read."""
        style = files("nearveil.reports").joinpath("page.css").read_text("utf-8") + self._style
        lines = [
            '<!doctype html><html lang="en"><head><meta charset="utf-8">',
            f'<meta http-equiv="Content-Security-Policy" content="{_POLICY}">',
            '<meta name="viewport" content="width=device-width, initial-scale=1">',
            f"{_tag('title', self._title)}<style>{style}</style></head><body><main>",
            *self._parts,
            f"</main>{_tag('footer', self._footer)}</body></html>\n",
        ]
        with replacing(path, private=True) as file:
            file.write("\n".join(lines).encode())


def _tag(name: str, text: str, attributes: str = "") -> str:
    return f"<{f'{name} {attributes}'.strip()}>{escape(text)}</{name}>"


def _pairs(pairs: Iterable[tuple[str, str]]) -> str:
    return "".join(_tag("dt", name) + _tag("dd", value) for name, value in pairs)


def _cell(column: str, text: str) -> str:
    """Return a table cell. Anything in brackets after the figure is set in smaller type."""
    figure, bracket, rest = text.partition(" (")
    aside = f" {_tag('small', f'({rest}')}" if bracket else ""
    return f'<td data-name="{escape(column)}">{escape(figure)}{aside}</td>'


def _phone_layout(table: ResultTable) -> str:
    """Return the attributes that choose the plainest of the three layouts that fits a phone."""
    _, *widths = (
        1 + max(map(len, [*name.split(), *(part for cell in cells for part in cell.split(" ("))]))
        for name, *cells in zip(table.header, *table.rows, strict=True)
    )
    if sum(widths) + _NAME_CHARACTERS <= _PHONE_CHARACTERS:
        return 'class="plain"'
    if sum(widths) <= _PHONE_CHARACTERS:
        return f'class="stacked" style="--widths:{" ".join(f"{width}fr" for width in widths)}"'
    return f'class="cards" style="--widest:{max(widths)}ch"'
