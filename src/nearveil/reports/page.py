"""One HTML page that needs nothing else: no script, no font, no request of any kind."""

from base64 import b64encode
from collections.abc import Callable, Iterable
from html import escape
from io import BytesIO
from pathlib import Path
from typing import TYPE_CHECKING

from nearveil.core.files import replacing
from nearveil.reports.pictures import ACCENT, label, styled_figure
from nearveil.reports.tables import ResultTable

if TYPE_CHECKING:
    from matplotlib.figure import Figure

# Okabe and Ito's colours after our own, which readers with any colour vision can tell apart.
COLOURS = (ACCENT, "#d55e00", "#009e73", "#e69f00", "#cc79a7")

_LONGEST_CELL = 80
_POLICY = "default-src 'none'; img-src data:; style-src 'unsafe-inline'"
_CAUTION = (
    "A score is no proof about a person. Use only logs that you may lawfully use for this purpose. "
    "This page names users, so keep it as private as the log."
)
_STYLE = f"""
body {{ font: 16px/1.5 system-ui, sans-serif; color: #1a202c; background: #fff;
  max-width: 62rem; margin: 2rem auto; padding: 0 1rem }}
h1 {{ line-height: 1.2 }}
h2 {{ margin-top: 2.5rem; border-bottom: 1px solid #cbd5e0 }}
img {{ width: 100%; height: auto }}
dl {{ display: grid; grid-template-columns: max-content 1fr; gap: .1rem 1.5rem }}
dt, caption {{ font-weight: 600; text-align: left }}
dd {{ margin: 0; overflow-wrap: anywhere }}
table {{ border-collapse: collapse; width: 100%; font-variant-numeric: tabular-nums }}
th, td {{ padding: .25rem .6rem; text-align: right; white-space: nowrap; unicode-bidi: isolate;
  border-bottom: 1px solid #e2e8f0 }}
th {{ font-weight: 500 }}
thead {{ background: #f1f5f9 }}
tr > :first-child {{ text-align: left }}
.wide {{ overflow-x: auto; margin: 1.25rem 0 }}
.finding {{ font-size: 1.15rem; border-left: 4px solid {ACCENT}; padding-left: 1rem }}
footer {{ margin-top: 3rem; color: #4a5568 }}
"""
DARK_STYLE = """
:root { color-scheme: light dark }
@media (prefers-color-scheme: dark) {
  body { color: #e2e8f0; background: #12171f }
  thead { background: #232b38 }
  h2, th, td { border-color: #3a4556 }
  footer { color: #a0aec0 }
}
"""
"""For a page that has no plot with a white ground."""


class HtmlPage:
    """Built from the top down. Everything that it is given stays text, but for `markup`."""

    def __init__(self, title: str, finding: str, style: str = "", footer: str = _CAUTION) -> None:
        self._title, self._style, self._footer = title, _STYLE + style, footer
        self._parts = [_tag("h1", title), _tag("p", finding, 'class="finding"')]

    def section(self, heading: str, explanation: str) -> None:
        self._parts += [_tag("h2", heading), _tag("p", explanation)]

    def facts(self, facts: Iterable[tuple[str, str]]) -> None:
        pairs = (_tag("dt", name) + _tag("dd", value) for name, value in facts)
        self._parts += ["<dl>", *pairs, "</dl>"]

    def table(self, table: ResultTable) -> None:
        header = "".join(_tag("th", name, 'scope="col"') for name in table.header)
        self._parts += ['<div class="wide"><table>', _tag("caption", table.title)]
        self._parts.append(f"<thead><tr>{header}</tr></thead><tbody>")
        for name, *figures in table.rows:
            first = _tag("th", label(name, _LONGEST_CELL), 'scope="row"')
            self._parts.append(f"<tr>{first}{''.join(_tag('td', text) for text in figures)}</tr>")
        self._parts.append("</tbody></table></div>")

    def markup(self, html: str) -> None:
        """Add HTML as it is. Its maker escapes any text in it."""
        self._parts.append(html)

    def plot(self, description: str, height: float, draw: Callable[["Figure"], None]) -> None:
        """Add a plot as wide as the page, which is 10 inches."""
        with styled_figure(10, height) as figure:
            draw(figure)
            figure.savefig(svg := BytesIO(), format="svg")
        source = f"data:image/svg+xml;base64,{b64encode(svg.getvalue()).decode()}"
        self._parts.append(f'<img alt="{escape(description)}" src="{source}">')

    def save(self, path: Path) -> None:
        """Replace `path` with a file that only its owner can read."""
        lines = [
            '<!doctype html><html lang="en"><head><meta charset="utf-8">',
            f'<meta http-equiv="Content-Security-Policy" content="{_POLICY}">',
            '<meta name="viewport" content="width=device-width, initial-scale=1">',
            f"{_tag('title', self._title)}<style>{self._style}</style></head><body><main>",
            *self._parts,
            f"</main>{_tag('footer', self._footer)}</body></html>\n",
        ]
        with replacing(path, private=True) as file:
            file.write("\n".join(lines).encode())


def _tag(name: str, text: str, attributes: str = "") -> str:
    return f"<{f'{name} {attributes}'.strip()}>{escape(text)}</{name}>"
