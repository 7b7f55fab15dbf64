"""A week of browsing as a page or a picture: a heat map of its hours, and its top genres."""

from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from nearveil.reports import charts
from nearveil.reports.page import HtmlPage
from nearveil.reports.pictures import ACCENT, label, picture
from nearveil.visits.profiles import WEEKDAYS, Week

if TYPE_CHECKING:
    from matplotlib.axes import Axes

_INCHES = 4.6
"""The width of a picture. Its 10-point labels are still 11 px high on a screen 375 px wide."""
_GENRES = "Top genres (kinds of site), by share of visits"
_FOOTER = "This page describes people's browsing, so keep it as private as the log."


def draw_week(week: Week, path: Path, *, top: int = 8, dates: str = "") -> None:
    """Save the week as HTML, PNG, SVG or PDF, according to the path's suffix."""
    owner, visits = label(week.owner, 30), f"{week.visits:,} visits{dates and ', '}{dates}"
    hours = f"Total visits by hour ({week.timezone or 'local time'})"
    shares = {name: count / week.visits for name, count in list(week.genres.items())[:top]}
    if path.suffix.lower() == ".html":
        day, hour = divmod(int(week.hours.argmax()), 24)
        busiest = f"The busiest hour of the week is {WEEKDAYS[day]} {hour:02}:00."
        finding = f"This page adds up {visits}, by weekday and hour. {busiest}"
        page = HtmlPage(f"The browsing week of {owner}", finding, footer=_FOOTER)
        points = [charts.Point(name, share, f"{share:.1%}") for name, share in shares.items()]
        heat = charts.hours(hours, WEEKDAYS, week.hours.tolist(), week.hours.max())
        page.charts([heat, charts.bars(_GENRES, points)])
        page.save(path)
        return
    heights = [2.9, 0.5 + len(shares) / 4]
    with picture(path, _INCHES, 0.5 + sum(heights)) as figure:
        figure.suptitle(f"{owner}\n{visits}", x=0.01, ha="left", fontweight="bold", fontsize=11)
        rows = figure.add_gridspec(2, height_ratios=heights)
        panels = figure.add_subfigure(rows[0]), figure.add_subfigure(rows[1])
        for panel, caption in zip(panels, (hours, _GENRES), strict=True):
            panel.suptitle(caption, x=0.01, ha="left", fontsize=11)
        _draw_hours(panels[0].subplots(), week)
        _draw_genres(panels[1].subplots(), shares)


def _draw_hours(axes: "Axes", week: Week) -> None:
    from matplotlib import colormaps
    from matplotlib.colors import ListedColormap, PowerNorm

    # The palest blue is left out, so that one visit looks different from none.
    blues = ListedColormap(colormaps["Blues"](np.linspace(0.15, 1, 256)), bad="#f3f3f3")
    most = max(int(week.hours.max()), 2)
    mesh = axes.pcolormesh(
        np.ma.masked_equal(week.hours, 0),
        cmap=blues,
        norm=PowerNorm(0.5, 0, most),  # One busy hour would otherwise wash out the rest.
        edgecolors="white",
        linewidth=0.5,
    )
    axes.set_xticks(range(0, 24, 6), [f"{hour:02}:00" for hour in range(0, 24, 6)], ha="left")
    axes.set_yticks(np.arange(7) + 0.5, WEEKDAYS)
    axes.invert_yaxis()
    axes.tick_params(length=0)
    axes.spines[:].set_visible(False)
    ticks = [0, most // 4, most]
    axes.figure.colorbar(mesh, location="bottom", ticks=ticks, format="{x:,.0f}", shrink=0.7)


def _draw_genres(axes: "Axes", shares: dict[str, float]) -> None:
    bars = axes.barh(range(len(shares)), list(shares.values()), color=ACCENT)
    axes.bar_label(bars, [f"{share:.1%}" for share in shares.values()], padding=3)
    axes.set_yticks(range(len(shares)), [label(name, 20) for name in shares])
    axes.set_ylim(len(shares) - 0.5, -0.5)
    axes.set_xticks([])
    axes.margins(x=0.25)
    axes.tick_params(length=0)
    axes.spines[:].set_visible(False)
