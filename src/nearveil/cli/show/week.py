"""Prints a week of browsing in a terminal. It uses shades, so it can be read without colour."""

import numpy as np
from rich.console import Console
from rich.table import Table
from rich.text import Text

from nearveil.cli.show.text import printable
from nearveil.visits.profiles import WEEKDAYS, Profiles, Week

_BLOCKS, _ASCII = "·░▒▓█", ".:+*#"
_COLOUR = "cyan"
_BAR_WIDTH = 30
_GENRES_A_USER = 3


def show_week(week: Week, dates: str, top: int) -> None:
    """Print the heat map and the top genres."""
    console = Console(highlight=False)
    shades = _ASCII if console.options.ascii_only else _BLOCKS
    visits = f"{week.visits:,} visit{'s' * (week.visits != 1)}"
    facts = f": {visits}, {dates}, hours in {week.timezone}\n"
    console.print(Text.assemble((printable(week.owner), "bold"), facts))
    for line in _heat_map(week, shades, 3 if console.width >= 76 else 2):
        console.print(line, no_wrap=True)
    table = _table("genre", "")
    most = max(week.genres.values())
    for name, count in list(week.genres.items())[:top]:
        bar = Text(shades[-1] * round(_BAR_WIDTH * count / most), _COLOUR, no_wrap=True)
        table.add_row(_name(name), f"{count:,}", f"{count / week.visits:.1%}", bar)
    console.print("", table)


def show_busiest(profiles: Profiles, top: int) -> None:
    """Print the users with the most visits."""
    table, visits = _table("user", "top genres"), profiles.visits
    for row in np.argsort(-visits, kind="stable")[:top]:
        week = profiles.week(profiles.users[row])
        genres = _name(", ".join(list(week.genres)[:_GENRES_A_USER]))
        share = week.visits / visits.sum()
        table.add_row(_name(week.owner), f"{week.visits:,}", f"{share:.1%}", genres)
    Console(highlight=False).print("", table, "\nSee one person's week with --user NAME.")


def _heat_map(week: Week, shades: str, cell_width: int) -> list[Text]:
    # The bounds of the shades grow as squares, or one busy hour would make all others pale.
    steps = np.linspace(0, 1, len(shades)) ** 2
    bounds = (steps * week.hours.max()).astype(np.int64)
    cells = [Text(shades[0].ljust(cell_width), "dim")]
    cells += [Text(shade * cell_width, _COLOUR) for shade in shades[1:]]
    lines = [Text("    " + "".join(f"{hour:<{3 * cell_width}}" for hour in range(0, 24, 3)))]
    for day, levels in zip(WEEKDAYS, np.searchsorted(bounds, week.hours), strict=True):
        lines.append(Text.assemble(f"{day} ", *(cells[level] for level in levels)))
    legend = Text("\n    visits:")
    for cell, low, high in zip(cells[1:], bounds[:-1] + 1, bounds[1:], strict=True):
        if low <= high:
            counts = f"{low:,}" if low == high else f"{low:,}-{high:,}"
            legend += Text.assemble("  ", cell[:2], f" {counts}")
    return [*lines, legend]


def _table(first: str, last: str) -> Table:
    table = Table(box=None, pad_edge=False)
    table.add_column(first, overflow="fold")
    for name in "visits", "share":
        table.add_column(name, justify="right", no_wrap=True)
    table.add_column(last, overflow="crop")
    return table


def _name(text: str) -> Text:
    return Text(printable(text))
