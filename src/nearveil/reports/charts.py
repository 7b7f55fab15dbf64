"""Bar charts made of HTML. They follow the page's width and colour scheme, as a picture cannot."""

from collections.abc import Sequence
from html import escape
from typing import NamedTuple

from nearveil.reports.pictures import ACCENT, label

_LONGEST_NAME = 80
_MOST_TICKS = 4
CHART_STYLE = f"""
:root {{ --bar: {ACCENT}; --faint: #f1f5f9; --rule: #dbe2ea; --quiet: #4a5568 }}
@media (prefers-color-scheme: dark) {{
  :root {{ --bar: #63b3ed; --faint: #232b38; --rule: #3a4556; --quiet: #a0aec0 }}
}}
.charts {{ display: grid; grid-template-columns: repeat(auto-fit, minmax(min(24rem, 100%), 1fr));
  gap: 1.5rem 2.5rem }}
figure {{ margin: 0; break-inside: avoid; print-color-adjust: exact }}
figcaption {{ font-weight: 600; margin-bottom: .8rem }}
.columns {{ display: grid; grid-template-columns: minmax(2.6rem, max-content) minmax(0, 1fr);
  gap: .2rem .4rem; font-size: .75rem; color: var(--quiet); font-variant-numeric: tabular-nums }}
.columns .y {{ display: flex; flex-direction: column-reverse; justify-content: space-between;
  text-align: right; line-height: 0 }}
.columns .area {{ display: flex; align-items: end; height: 9rem;
  border-bottom: 1px solid var(--quiet);
  background: linear-gradient(var(--rule) 1px, transparent 0);
  background-size: 100% calc(100% / var(--steps)) }}
.columns i {{ flex: 1; background: linear-gradient(var(--bar) 0 0) center / min(78%, 3rem) 100%
  no-repeat }}
.columns .x {{ grid-column: 2; display: flex }}
.columns .x span {{ flex: 1 1 0; min-width: 0; display: flex; justify-content: center;
  white-space: nowrap }}
.bars p {{ display: flex; justify-content: space-between; gap: 1rem; margin: .5rem 0 .15rem;
  font-size: .875rem; font-variant-numeric: tabular-nums }}
.bars bdi {{ overflow-wrap: anywhere }}
.bars span {{ white-space: nowrap }}
.bars i {{ display: block; height: .6rem; min-width: 1px; background: var(--bar) }}
"""


class Point(NamedTuple):
    name: str
    value: float
    figure: str
    """The value as it is written."""


def columns(caption: str, points: Sequence[tuple[str, float]], unit: str = "") -> str:
    """Upright bars from zero, in the order given, with a few of their names beneath."""
    from matplotlib.ticker import MaxNLocator

    is_count = all(isinstance(value, int) for _, value in points)
    locator = MaxNLocator(_MOST_TICKS, steps=[1, 2, 5, 10], integer=is_count)
    ticks = locator.tick_values(0, max(value for _, value in points) or 1)
    heights = "".join(
        f'<i style="height:{value / ticks[-1]:.2%}" '
        f'title="{escape(f"{name}: {_number(value)}{unit}")}"></i>'
        for name, value in points
    )
    stride = -(-len(points) // 5)
    names = "".join(
        f"<span>{escape(name) if at % stride == stride // 2 else ''}</span>"
        for at, (name, _) in enumerate(points)
    )
    scale = "".join(f"<span>{_number(tick)}{escape(unit)}</span>" for tick in ticks)
    chart = (
        f'<div class="columns" role="img" aria-label="{escape(caption)}">'
        f'<div class="y">{scale}</div>'
        f'<div class="area" style="--steps:{len(ticks) - 1}">{heights}</div>'
        f'<div class="x">{names}</div></div>'
    )
    return captioned(caption, chart)


def bars(caption: str, points: Sequence[Point]) -> str:
    """Level bars from zero, each under its name and its figure."""
    most = max(point.value for point in points)
    rows = "".join(
        f"<p><bdi>{escape(label(name, _LONGEST_NAME))}</bdi><span>{escape(figure)}</span></p>"
        f'<i style="width:{value / most:.2%}"></i>'
        for name, value, figure in points
    )
    return captioned(caption, f'<div class="bars">{rows}</div>')


def captioned(caption: str, html: str) -> str:
    return f"<figure><figcaption>{escape(caption)}</figcaption>{html}</figure>"


def _number(value: float) -> str:
    return f"{value:,.6f}".rstrip("0").rstrip(".")
