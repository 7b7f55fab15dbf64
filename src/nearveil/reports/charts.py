"""Charts for an `HtmlPage`. Each function returns HTML.

Labels are ordinary text on the page, so they keep their size on a phone. In a picture they would
shrink with it.
"""

import math
from collections.abc import Iterable, Sequence
from html import escape
from typing import NamedTuple

from nearveil.reports.pictures import label

PERCENTS = ("0%", "25%", "50%", "75%", "100%")

_LONGEST_NAME = 80
_MOST_STEPS = 4
_MOST_NAMES = 5


class Point(NamedTuple):
    """One bar of `bars`."""

    name: str
    value: float
    figure: str
    """The text that is shown for the value, such as "12.50 USD"."""
    interval: tuple[float, float] | None = None
    """The two ends of a whisker that is drawn over the bar."""
    colour: int | None = 0
    """One of the page's five colours, from 0 to 4, or None for grey."""


class Line(NamedTuple):
    """One line of `lines`. Its coordinates run from 0 to 1."""

    name: str
    points: Sequence[tuple[float, float]]
    colour: int | None = None
    """One of the page's five colours, from 0 to 4, or None for grey."""
    dashed: bool = False
    dots: Sequence[tuple[float, float]] = ()
    band: Sequence[tuple[float, float]] = ()
    """The outline of a shaded area, such as a confidence interval."""


def columns(caption: str, points: Sequence[tuple[str, float]], unit: str = "") -> str:
    """Return upright bars that start at zero, in the order given, with a few names beneath."""
    is_count = all(isinstance(value, int) for _, value in points)
    ticks = _ticks(max(value for _, value in points) or 1, is_count)
    heights = "".join(
        f'<i style="height:{value / ticks[-1]:.2%}" '
        f'title="{escape(f"{name}: {_number(value)}{unit}")}"></i>'
        for name, value in points
    )
    stride = math.ceil(len(points) / _MOST_NAMES)
    names = (name if at % stride == stride // 2 else "" for at, (name, _) in enumerate(points))
    return _figure(
        caption,
        f'<div class="plot columns" role="img" aria-label="{escape(caption)}">'
        f"{_axis('y', (_number(tick) + unit for tick in ticks))}"
        f'<div class="area" style="--steps:{len(ticks) - 1}">{heights}</div>'
        f"{_axis('x', names)}</div>",
    )


def bars(caption: str, points: Sequence[Point], full: float | None = None) -> str:
    """Return horizontal bars that start at zero, each under its name and its figure.

    A bar of the value `full` spans the chart. By default that is the largest value.
    """
    full = full or max(point.value for point in points)
    rows = []
    for name, value, figure, interval, colour in points:
        whisker = ""
        if interval:
            low, high = (end / full for end in interval)
            whisker = f'<b style="left:{low:.2%};width:{high - low:.2%}"></b>'
        rows.append(
            f"<p><bdi>{escape(label(name, _LONGEST_NAME))}</bdi><span>{escape(figure)}</span></p>"
            f'<div {_coloured(colour)}><i style="width:{value / full:.2%}"></i>{whisker}</div>'
        )
    return _figure(caption, f'<div class="bars">{"".join(rows)}</div>')


def lines(
    caption: str, series: Sequence[Line], names: Sequence[str], *, x_title: str, y_title: str
) -> str:
    """Return a line chart from 0% to 100%, with `names` spread evenly along its x axis."""
    shapes = "".join(
        f"<g {_coloured(line.colour)}>"
        f'<path class="band" d="{_path(line.band)}"/>'
        f'<path class="{"dashed" * line.dashed}" d="{_path(line.points)}"/>'
        f'<path class="dots" d="{"".join(_path([dot, dot]) for dot in line.dots)}"/></g>'
        for line in reversed(series)
    )
    key = "".join(
        f'<span><svg {_coloured(line.colour)}><path class="{"dashed" * line.dashed}" '
        f'd="M0 6H29"/></svg>{escape(line.name)}</span>'
        for line in series
    )
    return _figure(
        caption,
        f'<div class="plot lines" role="img" aria-label="{escape(caption)}">'
        f'<p class="title">{escape(y_title)}</p>'
        f"{_axis('y', PERCENTS)}"
        '<svg class="area" style="--steps:4" viewBox="0 0 1000 1000" preserveAspectRatio="none">'
        f'{shapes}</svg>{_axis("x", names)}<p class="title">{escape(x_title)}</p></div>'
        f'<p class="key">{key}</p>',
    )


def hours(
    caption: str,
    days: Sequence[str],
    visits: Sequence[Sequence[float]],
    most: float,
    marked: Sequence[Sequence[bool]] | None = None,
) -> str:
    """Return a heat map with a row of 24 hours for each day, and its key.

    An hour with `most` visits has the strongest colour. Hours that are `marked` are orange.
    """
    cells = ["<span></span>", *(f"<b>{hour:02}:00</b>" for hour in range(0, 24, 6))]
    for row, day in enumerate(map(escape, days)):
        cells.append(f"<span>{day}</span>")
        for hour, count in enumerate(visits[row]):
            shade = _shade(count / most, marked is not None and marked[row][hour])
            title = f"{day} {hour:02}:00, {math.ceil(count):,} visits"
            cells.append(f'<i {shade} title="{title}"></i>' if count else "<i></i>")
    kinds = [False] if marked is None else [False, True]
    key = ""
    for count in sorted({1, math.ceil(most / 4), math.ceil(most)}):
        squares = "".join(f"<i {_shade(min(1, count / most), kind)}></i>" for kind in kinds)
        key += f"<span>{squares}{count:,}</span>"
    return _figure(
        caption,
        f'<div class="hours" role="img" aria-label="{escape(caption)}">{"".join(cells)}</div>'
        f'<p class="key"><span>Visits in an hour:</span>{key}</p>',
    )


def _figure(caption: str, html: str) -> str:
    return f"<figure><figcaption>{escape(caption)}</figcaption>{html}</figure>"


def _axis(direction: str, names: Iterable[str]) -> str:
    return f'<div class="{direction}">{"".join(f"<span>{escape(n)}</span>" for n in names)}</div>'


def _coloured(colour: int | None) -> str:
    return f'style="--colour:var(--{"quiet" if colour is None else f"colour{colour}"})"'


def _shade(share: float, is_marked: bool) -> str:
    # Without the square root, one busy hour would wash out the rest.
    return f'class="shade{" marked" * is_marked}" style="--depth:{0.2 + 0.8 * share**0.5:.0%}"'


def _path(points: Sequence[tuple[float, float]]) -> str:
    steps = "L".join(f"{1000 * x:.0f} {1000 - 1000 * y:.0f}" for x, y in points)
    return steps and f"M{steps}"


def _ticks(most: float, is_count: bool) -> list[float]:
    """Return round numbers, evenly spaced, from zero to `most` or just past it."""
    least = max(most / _MOST_STEPS, is_count)
    power = 10.0 ** math.floor(math.log10(least))
    step = next(power * digit for digit in (1, 2, 5, 10) if power * digit >= least)
    return [step * number for number in range(math.ceil(round(most / step, 9)) + 1)]


def _number(value: float) -> str:
    return f"{value:,.6f}".rstrip("0").rstrip(".")
