"""A week of browsing as a picture: a heat map of its hours beside its top genres."""

from pathlib import Path

import numpy as np
from matplotlib import colormaps
from matplotlib.axes import Axes
from matplotlib.colors import ListedColormap, PowerNorm
from matplotlib.ticker import MaxNLocator

from nearveil.reports.pictures import ACCENT, label, picture
from nearveil.visits.profiles import WEEKDAYS, Week


def draw_week(week: Week, path: Path, *, top: int = 8, dates: str = "") -> None:
    """Save as PNG, SVG or PDF, by the path's ending."""
    genres = dict(list(week.genres.items())[:top])
    with picture(path, 12, max(3.8, 1 + len(genres) / 4)) as figure:
        hours, bars = figure.subplots(1, 2, width_ratios=[3, 1])
        heading = f"{label(week.owner, 60)}: {week.visits:,} visits{dates and ', '}{dates}"
        figure.suptitle(heading, x=0.005, ha="left", fontweight="bold", fontsize=13)
        _draw_hours(hours, week)
        _draw_genres(bars, genres, week.visits)


def _draw_hours(axes: Axes, week: Week) -> None:
    # The palest blue is left out, so that one visit differs from none.
    blues = ListedColormap(colormaps["Blues"](np.linspace(0.15, 1, 256)), bad="#f3f3f3")
    most = max(int(week.hours.max()), 2)
    mesh = axes.pcolormesh(
        np.ma.masked_equal(week.hours, 0),
        cmap=blues,
        norm=PowerNorm(0.5, 0, most),  # One busy hour would otherwise wash out the rest.
        edgecolors="white",
    )
    axes.set_title("Visits by hour")
    axes.set_xlabel(f"Hour of the day ({week.timezone or 'wall clock'})")
    axes.set_xticks(range(0, 25, 3))
    axes.set_yticks(np.arange(7) + 0.5, WEEKDAYS)
    axes.invert_yaxis()
    axes.tick_params(length=0)
    axes.spines[:].set_visible(False)
    ticks = MaxNLocator(5, integer=True)
    axes.figure.colorbar(mesh, ax=axes, pad=0.015, ticks=ticks, format="{x:,.0f}")


def _draw_genres(axes: Axes, genres: dict[str, int], visits: int) -> None:
    bars = axes.barh(range(len(genres)), list(genres.values()), color=ACCENT)
    axes.bar_label(bars, [f"{count / visits:.1%}" for count in genres.values()], padding=3)
    axes.set_title("Top genres")
    axes.set_yticks(range(len(genres)), [label(name, 24) for name in genres])
    axes.set_ylim(max(len(genres), 7) - 0.5, -0.5)
    axes.set_xticks([])
    axes.margins(x=0.25)
    axes.tick_params(length=0)
    axes.spines[:].set_visible(False)
